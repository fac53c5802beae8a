// Nearest-neighbour search over a RowSource. It chooses between the flat and the clustered index, and refits
// them as the rows change.
#pragma once

#include <memory>

#include "index/clustered_index.h"
#include "index/flat_index.h"
#include "storage/binary_io.h"

namespace gaitsdk {

class VectorIndex {
 public:
  VectorIndex(const RowSource& source, const IndexLimits& limits);

  // "scan", "clusters" or "graph".
  const char* get_method() const { return flat_ ? "scan" : clustered_->has_graph() ? "graph" : "clusters"; }
  // Writes min(k, row count) slots with their cosines, best first.
  void search(const float* normalized, size_t k, SearchEffort effort, std::vector<ScoredItem>& out) const;

  // Does nothing if the row is not in the index.
  void erase_row(Slot slot);
  // Ends a batch of changes. `added` are the source's rows that are not in the index.
  void flush_updates(const std::vector<Slot>& added);

  void rebuild();
  // Writes only the keys of each cluster. Centroids and projections derive from the rows, so they would
  // outlive an erasure.
  void save(BinaryWriter& writer) const;
  // Indexes all rows, reusing the saved clusters.
  void restore(BinaryReader& reader);

 private:
  void migrate_rows(size_t count);
  void install_index(std::unique_ptr<FlatIndex> flat, std::unique_ptr<ClusteredIndex> clustered);

  const RowSource& source_;
  IndexLimits limits_;
  // Exactly one of these exists.
  std::unique_ptr<FlatIndex> flat_;
  std::unique_ptr<ClusteredIndex> clustered_;
  // After the projection is refitted, rows move out of the previous index a few at a time.
  std::unique_ptr<ClusteredIndex> previous_;
  Slot next_migrated_slot_ = 0;
  size_t size_at_fit_ = 0, inserted_count_ = 0, outlier_count_at_fit_ = 0;
};

}  // namespace gaitsdk
