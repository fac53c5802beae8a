// Maintenance of the inverted file. Its search is in clustered_search.cpp.
#include "index/clustered_index.h"

#include <cmath>
#include <utility>

#include "index/kmeans.h"

namespace gaitsdk {
namespace {

// The upper limit bounds the time of a split, which runs inside a write.
constexpr size_t kMinTargetSize = 80, kMaxTargetSize = 512;
constexpr size_t kTrainingRowsPerCluster = 32, kRowsPerBatch = 256, kGraphNodesPerWrite = 4;

}  // namespace

ClusteredIndex::ClusteredIndex(const RowSource& source, const std::vector<Slot>& slots,
                               const IndexLimits& limits)
    : source_(source),
      limits_(limits),
      projection_(source, slots),
      centroids_(projection_.dimension(), limits.max_scanned_clusters),
      codes_(projection_.dimension()) {}

// About sqrt(rows) / 4 balances the scan of the centroids against that of the rows.
size_t ClusteredIndex::get_target_cluster_size() const {
  const auto balanced_size = static_cast<size_t>(std::sqrt(static_cast<double>(source_.size())) / 4);
  // Lowered limits give small clusters, so that small galleries have several.
  return std::clamp(balanced_size, std::clamp<size_t>(limits_.max_scanned_samples / 8, 4, kMinTargetSize),
                    kMaxTargetSize);
}

std::vector<Slot> ClusteredIndex::list_members(Slot cluster) const {
  std::vector<Slot> members(clusters_[cluster].size);
  for (size_t i = 0; i < members.size(); ++i)
    members[i] = slot_by_position_[clusters_[cluster].blocks[i / kBlockRows] * kBlockRows + i % kBlockRows];
  return members;
}

SlotLists ClusteredIndex::list_clusters() const {
  SlotLists lists;
  for (Slot cluster = 0; cluster < clusters_.size(); ++cluster)
    if (clusters_[cluster].size) lists.push_back(list_members(cluster));
  return lists;
}

SlotLists ClusteredIndex::partition_rows(const std::vector<Slot>& slots) const {
  const size_t target_size = get_target_cluster_size(),
               cluster_count = (slots.size() + target_size - 1) / target_size;
  std::vector<Slot> training(std::min(slots.size(), cluster_count * kTrainingRowsPerCluster));
  for (size_t i = 0; i < training.size(); ++i) training[i] = slots[i * slots.size() / training.size()];
  const AlignedMatrix<float> means =
      fit_centroids(projection_.project_rows(source_, training.data(), training.size()),
                    projection_.dimension(), cluster_count);
  Centroids centroids(projection_.dimension(), limits_.max_scanned_clusters);
  for (size_t i = 0; i < means.rows(); ++i) centroids.add_centroid(means[i]);
  centroids.extend_graph(means.rows());

  SlotLists lists(means.rows());
  for (size_t first = 0; first < slots.size(); first += kRowsPerBatch) {
    const AlignedMatrix<float> rows =
        projection_.project_rows(source_, &slots[first], std::min(kRowsPerBatch, slots.size() - first));
    for (size_t i = 0; i < rows.rows(); ++i)
      lists[centroids.find_nearest(rows[i])].push_back(slots[first + i]);
  }
  return lists;
}

void ClusteredIndex::insert_clusters(const SlotLists& clusters) {
  // Only near-duplicates make a cluster this large, so it is divided arbitrarily.
  const size_t max_size = 6 * get_target_cluster_size();
  for (const std::vector<Slot>& members : clusters)
    for (size_t first = 0; first < members.size(); first += max_size) {
      const AlignedMatrix<float> rows =
          projection_.project_rows(source_, &members[first], std::min(max_size, members.size() - first));
      const Slot cluster = create_cluster(compute_means(rows, std::vector<Slot>(rows.rows()), 1)[0]);
      for (size_t i = 0; i < rows.rows(); ++i) append_row(cluster, members[first + i], rows[i]);
    }
  centroids_.extend_graph(clusters_.size());
}

Slot ClusteredIndex::create_cluster(const float* centroid) {
  const Slot cluster = centroids_.add_centroid(centroid);
  if (cluster == clusters_.size()) clusters_.emplace_back();
  return cluster;
}

void ClusteredIndex::append_row(Slot cluster, Slot slot, const float* projected) {
  Cluster& record = clusters_[cluster];
  if (record.size % kBlockRows == 0) {
    if (free_blocks_.empty()) {
      codes_.append_block();
      cluster_by_block_.resize(codes_.block_count());
      slot_by_position_.resize(codes_.block_count() * kBlockRows);
      free_blocks_.push_back(static_cast<uint32_t>(codes_.block_count() - 1));
    }
    record.blocks.push_back(free_blocks_.back());
    free_blocks_.pop_back();
    cluster_by_block_[record.blocks.back()] = cluster;
  }
  const auto position = static_cast<uint32_t>(record.blocks.back() * kBlockRows + record.size++ % kBlockRows);
  codes_.encode_row(position, projected, centroids_[cluster]);
  if (slot >= position_by_slot_.size()) position_by_slot_.resize(size_t{slot} + 1, kNoSlot);
  position_by_slot_[slot] = position;
  slot_by_position_[position] = slot;
  ++size_;
}

void ClusteredIndex::insert_row(Slot slot) {
  const AlignedMatrix<float> rows = projection_.project_rows(source_, &slot, 1);
  outlier_count_ += projection_.is_outlier(rows[0]);
  const Slot cluster = centroids_.size() ? centroids_.find_nearest(rows[0]) : create_cluster(rows[0]);
  append_row(cluster, slot, rows[0]);
  if (clusters_[cluster].size > 2 * get_target_cluster_size()) rebuild_cluster(cluster);
}

void ClusteredIndex::erase_row(Slot slot) {
  if (!contains(slot)) return;
  const uint32_t position = position_by_slot_[slot];
  const Slot cluster = cluster_by_block_[position / kBlockRows];
  Cluster& record = clusters_[cluster];
  const auto last = static_cast<uint32_t>(record.blocks.back() * kBlockRows + --record.size % kBlockRows);
  codes_.move_row(last, position);
  position_by_slot_[slot_by_position_[position] = slot_by_position_[last]] = position;
  position_by_slot_[slot] = kNoSlot;
  --size_;
  if (record.size % kBlockRows == 0) {
    free_blocks_.push_back(record.blocks.back());
    record.blocks.pop_back();
  }
  if (++record.erased_count > 2 * record.size) shrunk_clusters_.push_back(cluster);
}

void ClusteredIndex::flush_updates() {
  for (Slot cluster : std::exchange(shrunk_clusters_, {}))
    if (clusters_[cluster].erased_count > 2 * clusters_[cluster].size) rebuild_cluster(cluster);
  centroids_.extend_graph(kGraphNodesPerWrite);
}

// Replaces the cluster's centroid by none, one or two, depending on its size, and reassigns its rows.
void ClusteredIndex::rebuild_cluster(Slot cluster) {
  const std::vector<Slot> members = list_members(cluster);
  const size_t count = members.size(), target_size = get_target_cluster_size();
  const AlignedMatrix<float> rows = projection_.project_rows(source_, members.data(), count);
  const size_t shrunk_count = shrunk_clusters_.size();
  std::for_each(members.rbegin(), members.rend(), [this](Slot slot) { erase_row(slot); });
  shrunk_clusters_.resize(shrunk_count);
  clusters_[cluster] = {};
  centroids_.erase_centroid(cluster);
  if (count == 0) return;

  if (4 * count >= target_size || centroids_.size() == 0) {
    const AlignedMatrix<float> means =
        fit_centroids(rows, projection_.dimension(), count > 2 * target_size ? 2 : 1);
    for (size_t i = 0; i < means.rows(); ++i) create_cluster(means[i]);
  }
  std::vector<Slot> labels(count);
  for (size_t i = 0; i < count; ++i) labels[i] = centroids_.find_nearest(rows[i]);
  // Near-duplicates share their nearest centroid. Half of them get a copy of it, or else the next insertion
  // would split the cluster again.
  std::vector<Slot> sorted_labels = labels;
  std::sort(sorted_labels.begin(), sorted_labels.end());
  const Slot majority = sorted_labels[count / 2];
  if (count > 2 * target_size && sorted_labels[count / 16] == sorted_labels[count - 1 - count / 16]) {
    const std::vector<float> centroid(centroids_[majority], centroids_[majority] + rows.width());
    const Slot copy = create_cluster(centroid.data());
    for (size_t i = 0; i < count; i += 2)
      if (labels[i] == majority) labels[i] = copy;
  }
  for (size_t i = 0; i < count; ++i) append_row(labels[i], members[i], rows[i]);
}

}  // namespace gaitsdk
