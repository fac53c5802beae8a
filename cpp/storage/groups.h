// Sets of samples and their means. Sums are in fixed point, so a mean depends only on the set of members, not
// on the order of insertions and removals.
#pragma once

#include <unordered_map>
#include <vector>

#include "storage/samples.h"

namespace gaitsdk {

class Groups {
 public:
  explicit Groups(const Samples& samples) : samples_(samples) {}

  Slot slot_count() const { return static_cast<Slot>(members_.size()); }
  size_t size() const { return members_.size() - free_.size(); }
  // In order of sample id.
  const std::vector<Slot>& operator[](Slot group) const { return members_[group]; }
  void write_mean(Slot group, float* out) const;

  Slot create_group();
  // Frees an empty group for reuse.
  void release_group(Slot group);
  void add(Slot group, Slot sample);
  void remove(Slot group, Slot sample);

 private:
  using Sum = std::vector<int64_t>;
  // The sums of smaller groups are computed on demand, which saves most of the memory.
  static constexpr size_t kMinCachedSumSize = 16;

  void accumulate_sample(Slot sample, float sign, Sum& sum) const;
  void write_sum(Slot group, Sum& sum) const;
  std::vector<Slot>::iterator find_position(Slot group, Slot sample);

  const Samples& samples_;
  std::vector<std::vector<Slot>> members_;
  std::unordered_map<Slot, Sum> sums_;
  std::vector<Slot> free_;
};

}  // namespace gaitsdk
