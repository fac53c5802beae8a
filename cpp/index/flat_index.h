// Exact search of few rows. A scan of 8-bit projected vectors gives a lower bound on each distance, and the
// rows that the bound cannot rule out are re-ranked.
#pragma once

#include "index/byte_codes.h"
#include "index/projection.h"
#include "index/selection.h"

namespace gaitsdk {

class FlatIndex {
 public:
  FlatIndex(const RowSource& source, const std::vector<Slot>& slots);

  void insert_row(Slot slot);
  // Does nothing if the row is not in the index.
  void erase_row(Slot slot);
  void search(const float* normalized, Reranker& reranker) const;

 private:
  // The result is valid until the thread's next call.
  const float* project_row(RowView row) const;

  const RowSource& source_;
  Projection projection_;
  ByteCodes codes_;
  std::vector<Slot> slots_, row_by_slot_;
  float max_error_ = 0;
};

}  // namespace gaitsdk
