#include "storage/samples.h"

#include <cmath>

#include "simd/dispatch.h"

namespace gaitsdk {

float compute_inverse_norm(const float* values, size_t dimension) {
  // Doubles neither overflow nor depend on the SIMD variant.
  constexpr size_t kLanes = 8;
  double lanes[kLanes] = {}, squared = 0;
  size_t offset = 0;
  for (; offset + kLanes <= dimension; offset += kLanes)
    for (size_t i = 0; i < kLanes; ++i) lanes[i] += double{values[offset + i]} * values[offset + i];
  for (; offset < dimension; ++offset) squared += double{values[offset]} * values[offset];
  for (double lane : lanes) squared += lane;
  return squared >= 1e-36 && squared <= 1e36 ? static_cast<float>(1 / std::sqrt(squared)) : 0;
}

uint64_t hash_id(int64_t id) {
  uint64_t bits = static_cast<uint64_t>(id);
  for (int round = 0; round < 3; ++round) {
    bits *= 0x9E3779B97F4A7C15;
    bits ^= bits >> 31;
  }
  return bits;
}

Samples::Samples(size_t dimension) : dimension_(dimension), values_(round_up(dimension, kFloatBlock)) {}

void Samples::write_normalized(Slot slot, float* out) const {
  const float* stored = values_[slot];
  const float factor = records_[slot]->inverse_norm;
  for (size_t i = 0, end = width(); i < end; ++i) out[i] = stored[i] * factor;
}

void Samples::write_cosines(const float* normalized, const Slot* slots, size_t count, float* out) const {
  constexpr size_t kChunk = 32;
  for (size_t first = 0; first < count; first += kChunk) {
    const size_t size = std::min(kChunk, count - first);
    const float* rows[kChunk];
    for (size_t i = 0; i < size; ++i) {
      rows[i] = values_[slots[first + i]];
      prefetch(records_[slots[first + i]]);
      prefetch(rows[i]);
    }
    get_kernels().compute_dots(normalized, rows, size, width(), out + first);
    for (size_t i = first; i < first + size; ++i) out[i] *= records_[slots[i]]->inverse_norm;
  }
}

void Samples::reserve_additional(size_t additional_count) {
  if (additional_count <= size()) return;
  values_.reserve(size() + additional_count);
  records_.reserve(size() + additional_count);
}

Slot Samples::add(const float* values, const Sample& sample) {
  if (free_.empty()) {
    values_.grow(records_.rows() + 1);
    records_.grow(records_.rows() + 1);
    free_.push_back(slot_count() - 1);
  }
  const Slot slot = free_.back();
  slot_by_id_.insert(sample.id, slot);
  free_.pop_back();
  std::copy_n(values, dimension_, values_[slot]);
  *records_[slot] = sample;
  return slot;
}

void Samples::remove(Slot slot) {
  free_.push_back(slot);
  slot_by_id_.erase(records_[slot]->id);
  *records_[slot] = {};
  values_.clear(slot);
}

}  // namespace gaitsdk
