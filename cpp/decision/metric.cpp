#include "decision/metric.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "simd/dispatch.h"

namespace gaitsdk {
namespace {

// Above this dimension the metric is low-rank, because a dense one is too slow to fit and to apply.
constexpr size_t kMaxDenseDimension = 512;
// The covariance is the identity matrix plus each scatter matrix over its mean squared length, times these
// weights. It starts as the cosine metric, and the weight of the data grows with the sample count.
constexpr float kWithinWeight = 2, kTotalWeight = 0.8f, kSourceWeight = 16;
// The background's variances count as this many degrees of freedom.
constexpr float kPriorDegreesOfFreedom = 8;

std::vector<const float*> get_row_pointers(const AlignedMatrix<float>& matrix) {
  std::vector<const float*> rows(matrix.rows());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = matrix[i];
  return rows;
}

void scale_values(float* values, size_t count, float factor) {
  for (size_t i = 0; i < count; ++i) values[i] *= factor;
}

// Returns the lower triangle of left * right'.
AlignedMatrix<float> multiply_lower(const AlignedMatrix<float>& left, const AlignedMatrix<float>& right) {
  const auto rows = get_row_pointers(right);
  AlignedMatrix<float> products(round_up(rows.size(), kFloatBlock), rows.size());
  // Blocked so that one panel of rows stays in the L1 cache.
  const size_t panel_size = std::max<size_t>(4, 6144 / left.width() / 4 * 4);
  for (size_t first = 0; first < rows.size(); first += panel_size)
    for (size_t i = first; i < rows.size(); ++i)
      get_kernels().compute_dots(left[i], &rows[first], std::min(panel_size, i + 1 - first), left.width(),
                                 products[i] + first);
  return products;
}

// Replaces `right` by inverse(L) * right, where L L' = I + products.
void solve_cholesky(const AlignedMatrix<float>& products, AlignedMatrix<float>& right) {
  const size_t size = products.rows();
  AlignedMatrix<float> lower(products.width(), size);
  const auto lower_rows = get_row_pointers(lower), solved = get_row_pointers(right);
  std::vector<float> buffer(size);
  for (size_t j = 0; j < size; ++j) {
    get_kernels().compute_dots(lower[j], &lower_rows[j], size - j, round_up(j, kFloatBlock), buffer.data());
    const float inverse_pivot = 1 / std::sqrt(1 + std::max(products[j][j] - buffer[0], 0.f));
    for (size_t i = j + 1; i < size; ++i) lower[i][j] = (products[i][j] - buffer[i - j]) * inverse_pivot;
    for (size_t i = 0; i < j; ++i) buffer[i] = -lower[j][i];
    get_kernels().add_weighted_rows(buffer.data(), solved.data(), j, right.width(), right[j]);
    scale_values(right[j], right.width(), inverse_pivot);
  }
}

// Turns an identity's rows into their mean, in the first, and orthonormal (Helmert) contrasts in the others.
void split_mean_from_contrasts(float* rows, size_t count, size_t width) {
  for (size_t k = 1; k < count; ++k) {
    float* row = rows + k * width;
    const float fraction = 1 / static_cast<float>(k + 1), weight = std::sqrt(1 - fraction);
    for (size_t i = 0; i < width; ++i) {
      const float step = row[i] - rows[i];
      rows[i] += fraction * step;
      row[i] = weight * step;
    }
  }
}

// Appends a row for each source: its mean's offset from the overall mean, which is nuisance variation.
void append_source_rows(const Samples& samples, const Subsample& subsample, float scale, Scatter& scatter) {
  struct SourceSum {
    std::vector<float> sum;
    float sample_count = 0, group_count = 0;
    size_t last_group = SIZE_MAX;
  };
  const size_t width = samples.width();
  std::map<int64_t, SourceSum> sources;
  for (size_t group = 0; group < subsample.size(); ++group) {
    for (Slot sample : subsample[group]) {
      SourceSum& source = sources[samples[sample].source];
      source.sum.resize(width);
      const float* values = samples.values(sample);
      get_kernels().add_weighted_rows(&samples[sample].inverse_norm, &values, 1, width, source.sum.data());
      source.sample_count += 1;
      source.group_count += source.last_group != group;
      source.last_group = group;
    }
  }
  for (const auto& [key, source] : sources) {
    scatter.source_group_counts[key] = source.group_count;
    // The mean of one identity says nothing about its source.
    if (sources.size() < 2 || source.group_count < 2) continue;
    const size_t row = scatter.rows.rows();
    scatter.rows.grow(row + 1);
    const float weight =
        std::sqrt(scale * kSourceWeight * source.sample_count * (1 - 1 / source.group_count));
    for (size_t i = 0; i < width; ++i)
      scatter.rows[row][i] = weight * (source.sum[i] / source.sample_count - scatter.mean[i]);
  }
}

// The mean of a few identities is mostly their own traits, so it is shrunk (James-Stein) towards the prior's
// centre, or else the origin. `variance_of_means` is that of the groups' means.
void estimate_centre(float variance_of_means, float group_count, const Metric* prior, Scatter& scatter) {
  if (prior) std::copy_n(prior->centre(), scatter.centre.size(), scatter.centre.begin());
  float offset = 1e-12f;
  for (size_t i = 0; i < scatter.mean.size(); ++i)
    offset += (scatter.mean[i] - scatter.centre[i]) * (scatter.mean[i] - scatter.centre[i]);
  float weight = group_count > 1 ? 1 - variance_of_means / (group_count - 1) / offset : 0;
  if (prior) {
    scatter.statistics.centre_shift = offset * group_count / (prior->statistics().total_variance + 1e-12f);
    weight = std::min(weight, 1 - 1.5f / scatter.statistics.centre_shift);
  }
  for (size_t i = 0; i < scatter.mean.size(); ++i)
    scatter.centre[i] += std::max(weight, 0.f) * (scatter.mean[i] - scatter.centre[i]);
}

bool is_one_sided(const std::vector<float>& mean, size_t dimension) {
  const auto positive = std::count_if(mean.begin(), mean.end(), [](float value) { return value > 0; });
  const auto negative = std::count_if(mean.begin(), mean.end(), [](float value) { return value < 0; });
  return dimension >= 16 && 8 * static_cast<size_t>(std::min(positive, negative)) < dimension;
}

}  // namespace

size_t Metric::get_sample_budget(size_t dimension) {
  if (dimension <= kMaxDenseDimension) return 2048;
  return std::clamp<size_t>((size_t{1} << 19) / dimension, 96, kMaxDenseDimension);
}

Scatter Metric::compute_scatter(const Samples& samples, const Subsample& subsample, const Metric* prior,
                                float max_weight) {
  const size_t width = samples.width();
  Scatter scatter(width);
  EmbeddingStatistics& statistics = scatter.statistics;
  AlignedMatrix<float>& rows = scatter.rows;
  size_t row_count = 0;
  for (const auto& group : subsample) row_count += group.size();
  if (row_count == 0) {
    if (prior) {
      scatter.mean = scatter.centre = prior->scatter_.centre;
      statistics.pooled_variance = prior->statistics().pooled_variance;
    }
    return scatter;
  }
  rows.grow(row_count);

  // `sizes` has the number of samples in each mean, and zero for a contrast.
  std::vector<float> sizes(row_count), squared_norms(row_count), fractions(row_count);
  const auto group_count = static_cast<float>(subsample.size()), sample_count = static_cast<float>(row_count);
  size_t first = 0;
  for (const auto& group : subsample) {
    for (size_t i = 0; i < group.size(); ++i) samples.write_normalized(group[i], rows[first + i]);
    split_mean_from_contrasts(rows[first], group.size(), width);
    sizes[first] = static_cast<float>(group.size());
    fractions[first] = 1 / group_count;
    first += group.size();
  }
  get_kernels().add_weighted_rows(fractions.data(), get_row_pointers(rows).data(), row_count, width,
                                  scatter.mean.data());

  float within_sum = 0, between_sum = 0, variance_of_means = 0;
  for (size_t row = 0; row < row_count; ++row) {
    if (sizes[row] > 0)
      for (size_t i = 0; i < width; ++i) rows[row][i] -= scatter.mean[i];
    squared_norms[row] = dot(rows[row], rows[row], width);
    if (sizes[row] == 0) within_sum += squared_norms[row];
    between_sum += sizes[row] * squared_norms[row];
    variance_of_means += fractions[row] * squared_norms[row];
  }
  const float degrees = statistics.within_degrees_of_freedom = sample_count - group_count;
  statistics.within_variance = within_sum / std::max(degrees, 1.f);
  statistics.total_variance = (within_sum + between_sum) / std::max(sample_count - 1, 1.f);
  statistics.is_one_sided = is_one_sided(scatter.mean, samples.dimension());
  estimate_centre(variance_of_means, group_count, prior, scatter);

  float total = statistics.total_variance;
  statistics.pooled_variance = degrees > 0 ? statistics.within_variance : total > 0 ? total : 1;
  if (prior) {
    const EmbeddingStatistics& known = prior->statistics();
    total = ((group_count - 1) * total + kPriorDegreesOfFreedom * known.total_variance) /
            (group_count - 1 + kPriorDegreesOfFreedom);
    statistics.pooled_variance =
        (within_sum + kPriorDegreesOfFreedom * known.pooled_variance) / (degrees + kPriorDegreesOfFreedom);
  }
  total = std::max(total, 1e-6f);
  const float typical_contrast = std::max(statistics.pooled_variance, 0.01f * total);
  const float scale = std::min(1.f, max_weight / sample_count);
  for (size_t row = 0; row < row_count; ++row) {
    // Dividing partly by a contrast's squared norm limits the influence of outliers and wrong labels.
    const float weight =
        sizes[row] > 0 ? kTotalWeight * sizes[row] / total
                       : kTotalWeight / total + 2 * kWithinWeight / (typical_contrast + squared_norms[row]);
    scale_values(rows[row], width, std::sqrt(scale * weight));
  }
  append_source_rows(samples, subsample, scale / total, scatter);
  return scatter;
}

Metric::Metric(Scatter scatter, size_t dimension, std::shared_ptr<const Metric> prior, bool keep_rows)
    : scatter_(std::move(scatter)), prior_(std::move(prior)), basis_(scatter_.mean.size()) {
  if (scatter_.rows.rows() > 0) factorize(dimension);
  if (!keep_rows) scatter_.rows = AlignedMatrix<float>(basis_.width());
}

void Metric::factorize(size_t dimension) {
  const AlignedMatrix<float>& rows = scatter_.rows;
  is_low_rank_ = rows.rows() < dimension;
  AlignedMatrix<float> products(1);
  if (is_low_rank_) {
    // Woodbury: inverse(inverse(P) + A'A) = P - P A' inverse(I + A P A') A P.
    basis_.grow(rows.rows());
    for (size_t row = 0; row < rows.rows(); ++row)
      prior_ ? void(prior_->apply(rows[row], basis_[row]))
             : void(std::copy_n(rows[row], rows.width(), basis_[row]));
    products = multiply_lower(rows, basis_);
  } else {
    auto all_rows = get_row_pointers(rows);
    for (size_t row = 0; prior_ && row < prior_->scatter_.rows.rows(); ++row)
      all_rows.push_back(prior_->scatter_.rows[row]);
    AlignedMatrix<float> transposed(round_up(all_rows.size(), kFloatBlock), dimension);
    for (size_t first = 0; first < all_rows.size(); first += kFloatBlock)
      for (size_t i = 0; i < dimension; ++i)
        for (size_t row = first; row < std::min(all_rows.size(), first + kFloatBlock); ++row)
          transposed[i][row] = all_rows[row][i];
    products = multiply_lower(transposed, transposed);
    basis_.grow(dimension);
    for (size_t i = 0; i < dimension; ++i) basis_[i][i] = 1;
  }

  float trace = 0, squares = 0;
  for (size_t i = 0; i < products.rows(); ++i) {
    trace += products[i][i];
    squares += 2 * dot(products[i], products[i], products.width()) - products[i][i] * products[i][i];
  }
  scatter_.statistics.effective_dimension = squares > 0 ? std::max(trace * trace / squares, 1.f) : 1;
  solve_cholesky(products, basis_);
  basis_rows_ = get_row_pointers(basis_);
}

float Metric::count_source_groups(int64_t source) const {
  const auto found = scatter_.source_group_counts.find(source);
  return found == scatter_.source_group_counts.end() ? 0 : found->second;
}

float Metric::apply(const float* offset, float* dual) const {
  const size_t width = basis_.width(), rank = basis_rows_.size();
  float squared_length = 0;
  if (!is_low_rank_) {
    if (dual) std::fill_n(dual, width, 0.f);
  } else if (prior_) {
    squared_length = prior_->apply(offset, dual);
  } else {
    squared_length = dot(offset, offset, width);
    if (dual) std::copy_n(offset, width, dual);
  }
  // A panel at a time, so that the second pass finds it in cache. The dense basis is triangular.
  constexpr size_t kPanelSize = 32;
  for (size_t first = 0; first < rank; first += kPanelSize) {
    const size_t count = std::min(kPanelSize, rank - first);
    const size_t length = is_low_rank_ ? width : round_up(first + count, kFloatBlock);
    alignas(64) float projection[kPanelSize] = {};
    get_kernels().compute_dots(offset, &basis_rows_[first], count, length, projection);
    squared_length += (is_low_rank_ ? -1.f : 1.f) * dot(projection, projection, kPanelSize);
    if (!dual) continue;
    if (is_low_rank_) scale_values(projection, count, -1);
    get_kernels().add_weighted_rows(projection, &basis_rows_[first], count, length, dual);
  }
  return squared_length;
}

float Metric::compute_squared_length(const float* vector, float factor, float* dual) const {
  thread_local AlignedMatrix<float> buffer(1);
  const size_t width = basis_.width();
  buffer.grow(width);
  float* offset = buffer[0];
  for (size_t i = 0; i < width; ++i) offset[i] = factor * vector[i] - scatter_.centre[i];
  return std::max(apply(offset, dual), 1e-12f);
}

void Metric::save(BinaryWriter& writer) const {
  writer.write(scatter_.statistics);
  writer.write(mean(), basis_.width());
  writer.write(centre(), basis_.width());
  writer.write<uint8_t>(is_low_rank_);
  writer.write<uint64_t>(basis_.rows());
  writer.write(basis_[0], basis_.rows() * basis_.width());
  writer.write<uint64_t>(scatter_.source_group_counts.size());
  for (const auto& [source, group_count] : scatter_.source_group_counts) {
    writer.write(source);
    writer.write(group_count);
  }
}

Metric::Metric(size_t width, BinaryReader& reader, std::shared_ptr<const Metric> prior)
    : scatter_(width), prior_(std::move(prior)), basis_(width) {
  scatter_.statistics = reader.read<EmbeddingStatistics>();
  reader.read(scatter_.mean.data(), width);
  reader.read(scatter_.centre.data(), width);
  is_low_rank_ = reader.read<uint8_t>();
  const auto rank = reader.read<uint64_t>();
  check_cache(rank <= std::min(width, 2 * kMaxDenseDimension));
  basis_.grow(rank);
  reader.read(basis_[0], rank * width);
  basis_rows_ = get_row_pointers(basis_);
  for (auto remaining = reader.read<uint64_t>(); remaining > 0; --remaining) {
    const auto source = reader.read<int64_t>();
    scatter_.source_group_counts[source] = reader.read<float>();
  }
}

}  // namespace gaitsdk
