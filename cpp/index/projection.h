// A map from normalized vectors to fewer dimensions, fitted to the indexed rows.
//
// The output is the coordinates of (vector - centre) in the principal subspace, followed by the norm of the
// residual. That never increases a distance, so projected distances are lower bounds on true ones. If no
// small subspace holds nearly all the variance, the output is (vector - centre).
#pragma once

#include "index/row_source.h"

namespace gaitsdk {

class Projection {
 public:
  Projection(const RowSource& source, const std::vector<Slot>& slots);

  // The number of output values, and their count with zero padding.
  size_t dimension() const { return dimension_; }
  size_t width() const { return width_; }
  bool reduces_dimension() const { return !basis_rows_.empty(); }

  void project_row(RowView row, float* out) const;
  AlignedMatrix<float> project_rows(const RowSource& source, const Slot* slots, size_t count) const;
  // Whether a projected row lies much further from the subspace than the rows of the fit.
  bool is_outlier(const float* projected) const {
    return reduces_dimension() && projected[dimension_ - 1] > max_residual_norm_;
  }

 private:
  void fit_subspace(const AlignedMatrix<float>& centred);

  size_t dimension_, width_;
  std::vector<float> centre_;
  AlignedMatrix<float> basis_;
  std::vector<const float*> basis_rows_;
  float max_residual_norm_ = 0;
};

}  // namespace gaitsdk
