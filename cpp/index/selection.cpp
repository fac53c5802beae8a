#include "index/selection.h"

#include <functional>

namespace gaitsdk {
namespace {

// Ranking by counting is quadratic, and faster than sorting up to this count.
constexpr size_t kMaxCountedRanks = 160;

}  // namespace

float ScoreArray::find_threshold(size_t count) const {
  constexpr float kMaxGap = 4;
  constexpr int kMaxSteps = 20;
  if (count >= size()) return kWorstScore;
  const float best = get_kernels().max(data(), padded_size());
  // Bisection of the gap below the best score, which starts by finding its order of magnitude.
  float too_small = 0, sufficient = kMaxGap, threshold = kWorstScore;
  for (int step = 0; step < kMaxSteps; ++step) {
    const float gap = too_small == 0 ? sufficient / 4 : (too_small + sufficient) / 2;
    const size_t greater_count = count_greater(best - gap);
    if (greater_count < count) {
      too_small = gap;
    } else {
      sufficient = gap;
      threshold = best - gap;
      if (greater_count <= count + count / 4 + 1) break;
    }
  }
  return threshold;
}

void ScoreArray::select_range(float low, float high, ScratchArray<uint32_t>& out) const {
  const size_t first = out.size();
  out.truncate(first + get_kernels().select_range(data(), padded_size(), low, high, 0, out.extend(size())));
}

void Reranker::reset(const RowSource& source, const float* normalized, size_t k) {
  source_ = &source;
  normalized_ = normalized;
  k_ = k;
  min_cosine_ = kWorstScore;
  slots_.truncate(0);
  cosines_.truncate(0);
}

const float* Reranker::add_candidates(const Slot* slots, size_t count) {
  std::copy_n(slots, count, slots_.extend(count));
  float* cosines = cosines_.extend(count);
  source_->write_cosines(normalized_, slots, count, cosines);
  return cosines;
}

// Drops the candidates below `min_cosine_` first. Returns null if too many remain.
const uint32_t* Reranker::compute_ranks() {
  size_t count = 0;
  for (size_t i = 0, end = slots_.size(); i < end; ++i) {
    slots_[count] = slots_[i];
    cosines_[count] = cosines_[i];
    count += cosines_[i] >= min_cosine_;
  }
  slots_.truncate(count);
  cosines_.truncate(count);
  if (count > kMaxCountedRanks) return nullptr;
  cosines_.write_padding();
  ranks_.truncate(0);
  get_kernels().compute_ranks(cosines_.data(), cosines_.padded_size(), count, ranks_.extend(count));
  return ranks_.data();
}

float Reranker::find_kth_cosine() {
  if (slots_.size() < k_) return kWorstScore;
  if (const uint32_t* ranks = compute_ranks()) {
    float cosine = kBestScore;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const float choices[2] = {kBestScore, cosines_[i]};
      cosine = std::min(cosine, choices[ranks[i] < k_]);
    }
    return min_cosine_ = cosine;
  }
  std::vector<float> cosines(cosines_.data(), cosines_.data() + cosines_.size());
  const auto kth = cosines.begin() + static_cast<ptrdiff_t>(k_ - 1);
  std::nth_element(cosines.begin(), kth, cosines.end(), std::greater<>());
  return min_cosine_ = *kth;
}

void Reranker::write_results(std::vector<ScoredItem>& out) {
  const uint32_t* ranks = compute_ranks();
  const size_t count = slots_.size(), result_count = std::min(k_, count);
  out.resize(count);
  // Ranks are a permutation unless cosines are tied, which lowers their sum.
  size_t rank_sum = 0;
  for (size_t i = 0; ranks && i < count; ++i) {
    out[ranks[i]] = {cosines_[i], slots_[i]};
    rank_sum += ranks[i];
  }
  if (2 * rank_sum + count != count * count) {
    for (size_t i = 0; i < count; ++i) out[i] = {cosines_[i], slots_[i]};
    std::partial_sort(out.begin(), out.begin() + static_cast<ptrdiff_t>(result_count), out.end(),
                      [this](const ScoredItem& a, const ScoredItem& b) {
                        return a.score != b.score ? a.score > b.score
                                                  : source_->get_key(a.item) < source_->get_key(b.item);
                      });
  }
  out.resize(result_count);
}

}  // namespace gaitsdk
