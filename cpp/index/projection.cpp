#include "index/projection.h"

#include <cmath>

#include "simd/dispatch.h"

namespace gaitsdk {
namespace {

// Scanning fewer rows than this costs less than projecting the query.
constexpr size_t kMinRowCount = 512;
// These bound the time of a fit, which runs inside a write.
constexpr size_t kMaxFittedRows = 1024, kMinFittedRows = 128, kMaxFittedValues = 1 << 18;
constexpr size_t kMaxOutputDimension = 128, kIterationCount = 3;
// The smallest subspace whose residual is the target fraction of the local variance is used. If there is
// none, the largest is used, unless its residual exceeds the maximum fraction.
constexpr float kTargetResidualFraction = 0.025f, kMaxResidualFraction = 0.08f;

std::vector<const float*> get_row_pointers(const AlignedMatrix<float>& matrix, size_t count) {
  std::vector<const float*> rows(count);
  for (size_t i = 0; i < count; ++i) rows[i] = matrix[i];
  return rows;
}

void fill_random(float* values, size_t count, size_t seed) {
  for (size_t i = 0; i < count; ++i)
    values[i] =
        static_cast<float>(hash_id(static_cast<int64_t>((seed << 16) + i + 1)) >> 40) / 0x1p24f - 0.5f;
}

// Gram-Schmidt. A row that depends on the previous ones is replaced by a random direction.
void orthonormalize_rows(AlignedMatrix<float>& matrix, size_t dimension) {
  const size_t width = matrix.width();
  const auto rows = get_row_pointers(matrix, matrix.rows());
  std::vector<float> weights(rows.size());
  for (size_t i = 0, seed = 0; i < rows.size();) {
    float* row = matrix[i];
    const float squared_before = dot(row, row, width);
    // The second pass removes the rounding error of the first.
    for (int pass = 0; pass < 2; ++pass) {
      get_kernels().compute_dots(row, rows.data(), i, width, weights.data());
      for (size_t j = 0; j < i; ++j) weights[j] = -weights[j];
      get_kernels().add_weighted_rows(weights.data(), rows.data(), i, width, row);
    }
    const float squared_norm = dot(row, row, width);
    if (squared_norm > 1e-10f * squared_before + 1e-24f) {
      const float factor = 1 / std::sqrt(squared_norm);
      for (size_t j = 0; j < width; ++j) row[j] *= factor;
      ++i;
    } else {
      fill_random(row, dimension, rows.size() + ++seed);
    }
  }
}

AlignedMatrix<float> draw_orthonormal_rows(size_t count, size_t dimension) {
  AlignedMatrix<float> matrix(round_up(dimension, kFloatBlock), count);
  for (size_t i = 0; i < count; ++i) fill_random(matrix[i], dimension, i);
  orthonormalize_rows(matrix, dimension);
  return matrix;
}

// Subspace iteration. Every prefix of the result approximates the principal subspace of its size.
AlignedMatrix<float> find_principal_directions(const std::vector<const float*>& rows, size_t count,
                                               size_t dimension) {
  constexpr size_t kPanelRows = 32;
  AlignedMatrix<float> directions = draw_orthonormal_rows(count, dimension);
  const size_t width = directions.width();
  for (size_t iteration = 0; iteration < kIterationCount; ++iteration) {
    AlignedMatrix<float> products(width, count);
    for (size_t first = 0; first < rows.size(); first += kPanelRows) {
      const size_t panel_rows = std::min(kPanelRows, rows.size() - first);
      for (size_t i = 0; i < count; ++i) {
        float weights[kPanelRows];
        get_kernels().compute_dots(directions[i], &rows[first], panel_rows, width, weights);
        get_kernels().add_weighted_rows(weights, &rows[first], panel_rows, width, products[i]);
      }
    }
    orthonormalize_rows(products, dimension);
    directions = std::move(products);
  }
  return directions;
}

// Returns half the median squared distance from a query to its kNeighbourRank-th nearest row. Unlike the
// total variance, it ignores offsets between distant groups of rows, such as those of two cameras.
float estimate_local_variance(const std::vector<const float*>& rows, const std::vector<const float*>& queries,
                              size_t width) {
  constexpr size_t kQueryCount = 31, kNeighbourRank = 8;
  std::vector<float> biases, scores(rows.size()), variances;
  for (const float* row : rows) biases.push_back(dot(row, row, width) / 2);
  for (size_t i = 0; i < kQueryCount; ++i) {
    const float* query = queries[i * queries.size() / kQueryCount];
    get_kernels().compute_dots(query, rows.data(), rows.size(), width, scores.data());
    for (size_t j = 0; j < rows.size(); ++j) scores[j] = biases[j] - scores[j];
    std::nth_element(scores.begin(), scores.begin() + kNeighbourRank, scores.end());
    variances.push_back(scores[kNeighbourRank] + dot(query, query, width) / 2);
  }
  std::nth_element(variances.begin(), variances.begin() + kQueryCount / 2, variances.end());
  return variances[kQueryCount / 2];
}

}  // namespace

Projection::Projection(const RowSource& source, const std::vector<Slot>& slots)
    : dimension_(source.dimension()),
      width_(round_up(dimension_, kFloatBlock)),
      centre_(width_),
      basis_(width_) {
  const size_t count =
      std::min(slots.size(), std::clamp(kMaxFittedValues / width_, kMinFittedRows, kMaxFittedRows));
  std::vector<Slot> fitted(count);
  for (size_t i = 0; i < count; ++i) {
    fitted[i] = slots[i * slots.size() / count];
    const RowView row = source.get_row(fitted[i]);
    const float weight = row.inverse_norm / static_cast<float>(count);
    get_kernels().add_weighted_rows(&weight, &row.values, 1, width_, centre_.data());
  }
  if (slots.size() >= kMinRowCount) fit_subspace(project_rows(source, fitted.data(), count));
}

void Projection::fit_subspace(const AlignedMatrix<float>& centred) {
  // Every fourth row is held out, since the fitted rows have an optimistically small residual.
  std::vector<const float*> training, held_out;
  for (size_t i = 0; i < centred.rows(); ++i) (i % 4 ? training : held_out).push_back(centred[i]);
  const size_t max_dimension = std::min({dimension_ * 5 / 8, kMaxOutputDimension, training.size() / 2}) /
                               kColumnDimensions * kColumnDimensions;
  if (max_dimension == 0) return;
  const AlignedMatrix<float> directions = find_principal_directions(training, max_dimension - 1, dimension_);

  // Both are sums over the held-out rows.
  const float variance =
      estimate_local_variance(training, held_out, width_) * static_cast<float>(held_out.size());
  float residual = 0;
  for (const float* row : held_out) residual += dot(row, row, width_);
  std::vector<float> coordinates(held_out.size());
  size_t rank = 0;
  while (rank < directions.rows() &&
         (residual > kTargetResidualFraction * variance || (rank + 1) % kColumnDimensions)) {
    get_kernels().compute_dots(directions[rank++], held_out.data(), held_out.size(), width_,
                               coordinates.data());
    for (float coordinate : coordinates) residual -= coordinate * coordinate;
  }
  if (variance <= 0 || residual > kMaxResidualFraction * variance) return;

  // A random rotation equalizes the coordinates' variances, which minimizes their quantization error.
  const AlignedMatrix<float> rotation = draw_orthonormal_rows(rank, rank);
  const auto direction_rows = get_row_pointers(directions, rank);
  basis_.grow(rank);
  for (size_t i = 0; i < rank; ++i)
    get_kernels().add_weighted_rows(rotation[i], direction_rows.data(), rank, width_, basis_[i]);
  basis_rows_ = get_row_pointers(basis_, rank);
  max_residual_norm_ = std::sqrt((3 * std::max(residual, 0.f) + kMaxResidualFraction * variance) /
                                 static_cast<float>(held_out.size()));
  dimension_ = rank + 1;
  width_ = round_up(dimension_, kFloatBlock);
}

void Projection::project_row(RowView row, float* out) const {
  const size_t input_width = centre_.size(), rank = basis_rows_.size();
  thread_local AlignedMatrix<float> buffer(1);
  buffer.grow(input_width);
  float* __restrict centred = rank ? buffer[0] : out;
  const float* centre = centre_.data();
  for (size_t i = 0; i < input_width; ++i) centred[i] = row.values[i] * row.inverse_norm - centre[i];
  if (rank == 0) return;
  std::fill(out + width_ - kFloatBlock, out + width_, 0.f);
  get_kernels().compute_dots(centred, basis_rows_.data(), rank, input_width, out);
  out[rank] = std::sqrt(std::max(dot(centred, centred, input_width) - dot(out, out, width_), 0.f));
}

AlignedMatrix<float> Projection::project_rows(const RowSource& source, const Slot* slots,
                                              size_t count) const {
  constexpr size_t kLookahead = 3;
  AlignedMatrix<float> projected(width_, count);
  for (size_t i = 0; i < count; ++i) {
    if (i + kLookahead < count) source.prefetch_row(slots[i + kLookahead]);
    project_row(source.get_row(slots[i]), projected[i]);
  }
  return projected;
}

}  // namespace gaitsdk
