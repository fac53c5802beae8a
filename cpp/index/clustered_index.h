// Approximate search of many rows: an inverted file of 4-bit codes with exact re-ranking. Clusters are split,
// recentred and dissolved one at a time as rows change, so no write retrains the whole index.
#pragma once

#include "index/centroids.h"
#include "index/limits.h"
#include "index/nibble_codes.h"
#include "index/projection.h"

namespace gaitsdk {

// The stopping rules of a search.
struct SearchEffort {
  // The scan stops when at most this fraction of the best blocks is in the last half of the scanned clusters.
  float max_recent_fraction;
  // The same, once one block scores far above all others.
  float max_recent_fraction_with_match;
  // Rows are re-ranked down to this many standard deviations of the estimation error below the k-th cosine.
  float error_deviations;
};

using SlotLists = std::vector<std::vector<Slot>>;

class ClusteredIndex {
 public:
  // Fits the projection to `slots`, and inserts none of them.
  ClusteredIndex(const RowSource& source, const std::vector<Slot>& slots, const IndexLimits& limits);

  size_t size() const { return size_; }
  bool contains(Slot slot) const {
    return slot < position_by_slot_.size() && position_by_slot_[slot] != kNoSlot;
  }
  bool has_graph() const { return centroids_.has_graph(); }
  // The number of rows passed to `insert_row` that the projection represents poorly.
  size_t outlier_count() const { return outlier_count_; }
  SlotLists list_clusters() const;

  // Partitions rows for `insert_clusters`.
  SlotLists partition_rows(const std::vector<Slot>& slots) const;
  void insert_clusters(const SlotLists& clusters);
  void insert_row(Slot slot);
  // Does nothing if the row is not in the index. It does not read the source.
  void erase_row(Slot slot);
  // Ends a batch of changes. Every indexed row must exist in the source.
  void flush_updates();

  void search(const float* normalized, SearchEffort effort, Reranker& reranker) const;

 private:
  struct Cluster {
    std::vector<uint32_t> blocks;
    uint32_t size = 0, erased_count = 0;
  };
  struct Workspace;

  size_t get_target_cluster_size() const;
  std::vector<Slot> list_members(Slot cluster) const;
  Slot create_cluster(const float* centroid);
  void append_row(Slot cluster, Slot slot, const float* projected);
  void rebuild_cluster(Slot cluster);
  void scan_batch(const ScratchArray<Slot>& batch, Workspace& work) const;
  void scan_clusters(size_t k, SearchEffort effort, Workspace& work) const;
  void rerank_rows(float error_deviations, Workspace& work, Reranker& reranker) const;

  const RowSource& source_;
  IndexLimits limits_;
  Projection projection_;
  Centroids centroids_;
  NibbleCodes codes_;
  std::vector<Cluster> clusters_;
  // A position is a row of `codes_`.
  std::vector<Slot> slot_by_position_, cluster_by_block_, shrunk_clusters_;
  std::vector<uint32_t> position_by_slot_, free_blocks_;
  size_t size_ = 0, outlier_count_ = 0;
};

}  // namespace gaitsdk
