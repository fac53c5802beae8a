// The samples, unnormalized. A sample keeps its slot until it is removed; then the slot is reused.
#pragma once

#include <cstdint>
#include <vector>

#include "storage/aligned_matrix.h"
#include "storage/id_map.h"

namespace gaitsdk {

// The id and the slot of the pseudo-identity that holds the unsure samples.
constexpr Slot kUnassigned = 0;

struct Sample {
  float inverse_norm = 0;
  Slot identity = kNoSlot;
  // Equal for samples of one recording; zero if unknown.
  int64_t recording = 0;
  // Equal for samples of one source; zero if unknown.
  int64_t source = 0;
  int64_t id = 0;
  double time = 0;
  bool by_user = false;

  bool is_stored() const { return identity != kNoSlot; }
  bool is_assigned() const { return is_stored() && identity != kUnassigned; }
};

// Returns 1 / norm, or 0 if a value is not finite or the norm is outside [1e-18, 1e18].
float compute_inverse_norm(const float* values, size_t dimension);

// Hashes an id, for subsamples that depend on neither slot numbers nor insertion order.
uint64_t hash_id(int64_t id);

class Samples {
 public:
  explicit Samples(size_t dimension);

  size_t dimension() const { return dimension_; }
  // The padded length of every float vector.
  size_t width() const { return values_.width(); }
  size_t size() const { return slot_by_id_.size(); }
  Slot slot_count() const { return static_cast<Slot>(records_.rows()); }

  const Sample& operator[](Slot slot) const { return *records_[slot]; }
  Sample& operator[](Slot slot) { return *records_[slot]; }
  const float* values(Slot slot) const { return values_[slot]; }
  void write_normalized(Slot slot, float* out) const;
  void write_cosines(const float* normalized, const Slot* slots, size_t count, float* out) const;
  // Returns kNoSlot if `id` does not exist.
  Slot find(int64_t id) const { return slot_by_id_.find(id); }

  void reserve_additional(size_t additional_count);
  Slot add(const float* values, const Sample& sample);
  void remove(Slot slot);

 private:
  size_t dimension_;
  AlignedMatrix<float> values_;
  AlignedMatrix<Sample> records_{1};
  std::vector<Slot> free_;
  IdMap slot_by_id_;
};

}  // namespace gaitsdk
