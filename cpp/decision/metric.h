// The inner product fitted to a gallery: centred, and whitened so that directions of within-identity
// variation have less weight than directions of between-identity variation.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "storage/binary_io.h"
#include "storage/samples.h"

namespace gaitsdk {

// The samples of a fit, grouped by identity. Each unsure sample is a separate group.
using Subsample = std::vector<std::vector<Slot>>;

// Statistics of the normalized embeddings in a fit. All floats, so that it can be saved as it is.
struct EmbeddingStatistics {
  // Mean squared distances from the overall mean and from the identity's mean.
  float total_variance = 0, within_variance = 0;
  float within_degrees_of_freedom = 0;
  // The participation ratio of the scatter's eigenvalues.
  float effective_dimension = 1;
  // 1 if nearly all components of the mean have one sign, which suggests a narrow cone.
  float is_one_sided = 0;
  // The best estimate of the within-identity variance, from the gallery and the background together.
  float pooled_variance = 1;
  // The squared distance of the mean from the background's centre, relative to its expected value.
  float centre_shift = 1;
};

// The covariance that a metric inverts is the identity matrix plus rows' * rows.
struct Scatter {
  explicit Scatter(size_t width) : mean(width), centre(width), rows(width) {}

  EmbeddingStatistics statistics;
  std::vector<float> mean, centre;
  AlignedMatrix<float> rows;
  // The number of groups that have a sample from each source.
  std::unordered_map<int64_t, float> source_group_counts;
};

class Metric {
 public:
  // The maximum number of samples worth passing to a fit.
  static size_t get_sample_budget(size_t dimension);

  // `prior` is the background's metric, or null. The samples count as at most `max_weight` samples.
  static Scatter compute_scatter(const Samples& samples, const Subsample& subsample, const Metric* prior,
                                 float max_weight);

  Metric(Scatter scatter, size_t dimension, std::shared_ptr<const Metric> prior, bool keep_rows = false);
  Metric(size_t width, BinaryReader& reader, std::shared_ptr<const Metric> prior);
  Metric(Metric&&) = default;
  void save(BinaryWriter& writer) const;

  const EmbeddingStatistics& statistics() const { return scatter_.statistics; }
  const float* mean() const { return scatter_.mean.data(); }
  const float* centre() const { return scatter_.centre.data(); }
  float count_source_groups(int64_t source) const;

  // Returns the squared length, in this metric, of `factor * vector - centre`. `dual`, if given, receives the
  // vector whose dot product with any other offset from the centre is their product in this metric.
  float compute_squared_length(const float* vector, float factor, float* dual = nullptr) const;

 private:
  void factorize(size_t dimension);
  float apply(const float* offset, float* dual) const;

  // Only a prior keeps its `rows` after the factorization.
  Scatter scatter_;
  std::shared_ptr<const Metric> prior_;
  // The metric is B'B, or, with fewer rows than dimensions, P - B'B, where P is the prior or the identity.
  AlignedMatrix<float> basis_;
  bool is_low_rank_ = true;
  std::vector<const float*> basis_rows_;
};

}  // namespace gaitsdk
