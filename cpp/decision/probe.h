// What a decision is about: one sample, or several samples of one person pooled into their weighted mean.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "storage/aligned_matrix.h"

namespace gaitsdk {

struct InvalidVector : std::invalid_argument {
  InvalidVector() : std::invalid_argument("A vector is not finite, or its norm is outside [1e-18, 1e18].") {}
};

struct Probe {
  // The mean of the normalized embeddings, and that mean normalized. Both are padded.
  const float *mean, *direction;
  float norm = 1;
  // Effective counts, which allow for unequal weights.
  float sample_count = 1, recording_count = 1;
  // Zero if unknown.
  int64_t source = 0;

  // The unbiased variance of the samples about their mean, or zero for a single sample.
  float compute_variance() const {
    return sample_count > 1.01f ? std::max(1 - norm * norm, 0.f) * sample_count / (sample_count - 1) : 0;
  }
};

// Holds the vectors of one probe at a time.
class ProbeBuffer {
 public:
  // Pools `count` rows. `weights` and `recordings` may be null. Throws UnusableVector.
  Probe pool(const float* rows, size_t count, size_t dimension, size_t width, const float* weights,
             const int64_t* recordings);
  // For a padded mean of `sample_count` normalized embeddings, which must outlive the result.
  Probe wrap_mean(const float* mean, size_t width, float sample_count);

 private:
  AlignedMatrix<float> values_{1};
};

}  // namespace gaitsdk
