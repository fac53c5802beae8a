// Nearest-neighbour search for samples and identities. Unsure samples are not indexed.
#pragma once

#include <memory>
#include <vector>

#include "index/vector_index.h"
#include "storage/identities.h"

namespace gaitsdk {

// Sorted slots of the identities to exclude.
using ExcludedSlots = std::vector<Slot>;

inline bool is_excluded(const ExcludedSlots& excluded, Slot identity) {
  return !excluded.empty() && std::binary_search(excluded.begin(), excluded.end(), identity);
}

class Index {
 public:
  Index(const Samples& samples, const Identities& identities, const IndexLimits& limits);

  const IndexLimits& limits() const { return limits_; }
  // How samples are searched: "scan", "clusters" or "graph".
  const char* get_method() const { return sample_index_.get_method(); }

  // Up to `k` samples with their cosines, best first.
  void find_nearest_samples(const float* normalized, size_t k, const ExcludedSlots& excluded,
                            std::vector<ScoredItem>& out) const;
  // Returns all identities of a small gallery, or the `requested` with the nearest means of a large one.
  void find_shortlist(const float* normalized, size_t requested, const ExcludedSlots& excluded,
                      std::vector<Slot>& out) const;

  void erase(Slot sample) { sample_index_.erase_row(sample); }
  // Ends a batch of changes, which assigned `added_samples` and changed or removed `changed_identities`.
  void flush_updates(const std::vector<Slot>& added_samples, std::vector<Slot> changed_identities);

  // Rebuilds the index from all assigned samples.
  void rebuild();
  void save(BinaryWriter& writer) const;
  // Indexes all assigned samples, reusing the saved clusters.
  void restore(BinaryReader& reader);

 private:
  const Samples& samples_;
  const Identities& identities_;
  IndexLimits limits_;
  std::unique_ptr<RowSource> sample_rows_, mean_rows_;
  VectorIndex sample_index_, mean_index_;
};

}  // namespace gaitsdk
