// The identity of each sample, and the mean of each identity. An identity exists while it has a sample.
#pragma once

#include <unordered_map>
#include <vector>

#include "storage/groups.h"

namespace gaitsdk {

struct Identity {
  int64_t id = 0;
  // Squared norm of the mean of the identity's normalized samples.
  float squared_norm = 0;
  uint32_t labelled = 0;
  uint32_t list_index = 0;
};

class Identities {
 public:
  explicit Identities(Samples& samples);

  // All identity slots except kUnassigned, in unspecified order.
  const std::vector<Slot>& active_slots() const { return active_; }
  Slot slot_count() const { return groups_.slot_count(); }
  const Identity& operator[](Slot identity) const { return records_[identity]; }
  const std::vector<Slot>& members(Slot identity) const { return groups_[identity]; }
  // The samples that the mean is computed from: all, or a bounded number of recent ones if some are old.
  const std::vector<Slot>& recent_members(Slot identity) const;
  const float* mean(Slot identity) const { return means_[identity]; }
  size_t assigned_sample_count() const { return assigned_count_; }
  size_t labelled_sample_count() const { return labelled_count_; }
  // Returns kNoSlot if `id` does not exist.
  Slot find(int64_t id) const { return slot_by_id_.find(id); }

  void assign_sample(Slot sample, int64_t identity_id);
  void unassign_sample(Slot sample);
  // Updates the means after `assign_sample` and `unassign_sample`. Returns the changed identity slots.
  std::vector<Slot> flush_updates();

 private:
  void update_mean(Slot identity);

  Samples& samples_;
  Groups groups_;
  AlignedMatrix<float> means_;
  std::vector<Identity> records_;
  std::vector<Slot> active_, changed_;
  IdMap slot_by_id_;
  // Only for identities that have old samples.
  std::unordered_map<Slot, std::vector<Slot>> recent_members_;
  size_t assigned_count_ = 0, labelled_count_ = 0;
};

}  // namespace gaitsdk
