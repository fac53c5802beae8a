// Search of the inverted file. Both stopping rules use only what the query has observed, so they need no
// calibration and adapt to the data.
#include <cmath>

#include "index/clustered_index.h"

namespace gaitsdk {
namespace {

// Each later batch of clusters is this fraction of those already scanned.
constexpr size_t kInitialClusterCount = 6;
constexpr float kBatchGrowth = 0.4f;
// The stopping rule counts the leaders, which are the blocks with the highest maxima. A larger index affords
// more of them, which makes the rule less noisy.
constexpr size_t kMinLeaderCount = 16, kMaxLeaderCount = 64, kBlocksPerLeader = 40;
// Bounds the second round of re-ranking, which near-duplicates could extend to every row.
constexpr size_t kMaxRerankFactor = 32;

// A larger index has more clusters beyond those scanned, and more of the nearest rows in them. This factor on
// the stopping fractions keeps the recall about constant; it was measured up to a million rows.
float compute_fraction_scale(size_t row_count) {
  constexpr float kMaxUnscaledRows = 1 << 17, kDecreasePerDoubling = 0.1f, kMinScale = 0.5f;
  return std::clamp(1 - kDecreasePerDoubling * std::log2(static_cast<float>(row_count) / kMaxUnscaledRows),
                    kMinScale, 1.f);
}

// Whether only one score is in the top 60% of the range above `threshold`.
bool has_isolated_maximum(const ScoreArray& scores, float threshold) {
  const float best = get_kernels().max(scores.data(), scores.padded_size());
  return scores.count_greater(best - 0.6f * (best - threshold)) == 1;
}

}  // namespace

struct ClusteredIndex::Workspace {
  AlignedMatrix<float> projected{1};
  NibbleQuery query;
  CentroidSearch centroid_search;
  std::vector<const float*> centroid_rows;
  // One entry for each scanned block, and kBlockRows scores.
  ScratchArray<uint32_t> blocks;
  ScoreArray maxima;
  ScratchArray<float> scores, offsets, products;
  // The rows selected for re-ranking.
  ScratchArray<uint32_t> selected_blocks, selected_rows;
  ScoreArray estimates;
  ScratchArray<Slot> slots;
};

void ClusteredIndex::scan_batch(const ScratchArray<Slot>& batch, Workspace& work) const {
  work.centroid_rows.resize(batch.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    work.centroid_rows[i] = centroids_[batch[i]];
    prefetch(clusters_[batch[i]].blocks.data());
  }
  work.products.truncate(0);
  get_kernels().compute_dots(work.projected[0], work.centroid_rows.data(), batch.size(), projection_.width(),
                             work.products.extend(batch.size()));
  const size_t first = work.blocks.size();
  size_t count = 0;
  for (size_t i = 0; i < batch.size(); ++i) count += clusters_[batch[i]].blocks.size();
  work.offsets.truncate(0);
  float* offsets = work.offsets.extend(count);
  uint32_t* blocks = work.blocks.extend(count);
  for (size_t i = 0; i < batch.size(); ++i) {
    const float offset = work.products[i] + centroids_.get_bias(batch[i]);
    for (uint32_t block : clusters_[batch[i]].blocks) {
      *blocks++ = block;
      *offsets++ = offset;
    }
  }
  codes_.score_blocks(work.query, work.blocks.data() + first, work.offsets.data(), count,
                      work.scores.extend(count * kBlockRows), work.maxima.extend(count));
  work.maxima.write_padding();
}

// Scans growing batches of clusters, until the last two contribute few of the leaders.
void ClusteredIndex::scan_clusters(size_t k, SearchEffort effort, Workspace& work) const {
  const size_t leader_count =
      std::max(k, std::clamp(codes_.block_count() / kBlocksPerLeader, kMinLeaderCount, kMaxLeaderCount));
  work.blocks.truncate(0);
  work.scores.truncate(0);
  work.maxima.truncate(0);
  work.centroid_search.reset(centroids_, work.projected[0]);
  const float fraction_scale = compute_fraction_scale(size_);
  float threshold = kWorstScore;
  for (size_t cluster_count = 0, batch_size = kInitialClusterCount, recent_start = 0;;) {
    const ScratchArray<Slot>& batch = work.centroid_search.fetch_next(batch_size);
    if (batch.size() == 0) return;
    const size_t batch_start = work.maxima.size();
    scan_batch(batch, work);
    if (recent_start > 0) {
      size_t total_count = work.maxima.count_greater(threshold);
      if (total_count > leader_count + leader_count / 2) {
        threshold = work.maxima.find_threshold(leader_count);
        total_count = work.maxima.count_greater(threshold);
      }
      const size_t recent_count = get_kernels().count_greater(
          &work.maxima[recent_start], round_up(work.maxima.size() - recent_start, kFloatBlock), threshold);
      if (total_count >= leader_count) {
        const float fraction =
            static_cast<float>(recent_count) / static_cast<float>(total_count) / fraction_scale;
        if (fraction <= effort.max_recent_fraction) return;
        if (fraction <= effort.max_recent_fraction_with_match && has_isolated_maximum(work.maxima, threshold))
          return;
      }
    }
    recent_start = batch_start;
    cluster_count += batch.size();
    batch_size = static_cast<size_t>(kBatchGrowth * static_cast<float>(cluster_count)) + 1;
  }
}

void ClusteredIndex::rerank_rows(float error_deviations, Workspace& work, Reranker& reranker) const {
  // Re-ranks about `max_count` of the best rows with scores in (low, high], and returns the threshold used.
  const auto rerank_range = [&](float low, float high, size_t max_count) {
    work.selected_blocks.truncate(0);
    work.maxima.select_range(low, kBestScore, work.selected_blocks);
    work.selected_rows.truncate(0);
    uint32_t* rows = work.selected_rows.extend(work.selected_blocks.size() * kBlockRows);
    size_t count = 0;
    for (size_t i = 0; i < work.selected_blocks.size(); ++i) {
      const auto first = static_cast<uint32_t>(work.selected_blocks[i] * kBlockRows);
      prefetch(&slot_by_position_[work.blocks[work.selected_blocks[i]] * kBlockRows],
               kBlockRows * sizeof(Slot));
      count += get_kernels().select_range(&work.scores[first], kBlockRows, low, high, first, rows + count);
    }
    work.estimates.truncate(0);
    float* estimates = work.estimates.extend(count);
    for (size_t i = 0; i < count; ++i) estimates[i] = work.scores[rows[i]];
    work.estimates.write_padding();
    const float threshold =
        count > max_count + max_count / 2 ? std::max(low, work.estimates.find_threshold(max_count)) : low;
    work.slots.truncate(0);
    Slot* slots = work.slots.extend(count);
    size_t kept_count = 0;
    for (size_t i = 0; i < count; ++i) {
      slots[kept_count] =
          slot_by_position_[work.blocks[rows[i] / kBlockRows] * kBlockRows + rows[i] % kBlockRows];
      estimates[kept_count] = estimates[i];
      kept_count += estimates[i] > threshold;
    }
    work.slots.truncate(kept_count);
    return std::make_pair(threshold, reranker.add_candidates(slots, kept_count));
  };

  // The first round also samples the estimation error, so it has a minimum size.
  const size_t k = reranker.k(), first_count = std::max<size_t>(k, 12);
  const auto [threshold, cosines] =
      rerank_range(work.maxima.find_threshold(first_count), kBestScore, first_count);
  if (error_deviations == 0 || threshold == kWorstScore) return;
  const size_t count = work.slots.size();
  float mean = 0, variance = 0;
  for (size_t i = 0; i < count; ++i) mean += (work.estimates[i] = cosines[i] - work.estimates[i]);
  mean /= static_cast<float>(count);
  for (size_t i = 0; i < count; ++i) variance += (work.estimates[i] - mean) * (work.estimates[i] - mean);
  const float min_score =
      reranker.find_kth_cosine() - mean - error_deviations * std::sqrt(variance / static_cast<float>(count));
  if (min_score < threshold) rerank_range(min_score, threshold, kMaxRerankFactor * first_count);
}

void ClusteredIndex::search(const float* normalized, SearchEffort effort, Reranker& reranker) const {
  if (size_ == 0) return;
  thread_local Workspace work;
  work.projected.grow(projection_.width());
  projection_.project_row({normalized, 1}, work.projected[0]);
  work.query.assign(work.projected[0], projection_.dimension());
  scan_clusters(reranker.k(), effort, work);
  rerank_rows(effort.error_deviations, work, reranker);
}

}  // namespace gaitsdk
