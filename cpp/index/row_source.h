// The float vectors that an index covers: either the samples or the identity means.
#pragma once

#include <vector>

#include "storage/samples.h"

namespace gaitsdk {

// `values` times `inverse_norm` has unit length.
struct RowView {
  const float* values;
  float inverse_norm;
};

class RowSource {
 public:
  virtual ~RowSource() = default;

  virtual size_t dimension() const = 0;
  virtual size_t size() const = 0;
  virtual std::vector<Slot> list_slots() const = 0;
  virtual RowView get_row(Slot slot) const = 0;
  virtual void prefetch_row(Slot slot) const = 0;
  virtual void write_cosines(const float* normalized, const Slot* slots, size_t count, float* out) const = 0;
  // A key identifies a row across processes, and breaks ties between equal cosines.
  virtual int64_t get_key(Slot slot) const = 0;
  // Returns kNoSlot if no row has that key.
  virtual Slot find_slot(int64_t key) const = 0;
};

}  // namespace gaitsdk
