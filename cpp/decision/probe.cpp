#include "decision/probe.h"

#include <cmath>
#include <map>

#include "simd/dispatch.h"
#include "storage/samples.h"

namespace gaitsdk {
namespace {

void write_normalized(const float* row, size_t dimension, size_t width, float* out) {
  // The copy is validated, because another thread could modify `probe` after the check.
  std::fill(std::copy_n(row, dimension, out), out + width, 0.f);
  const float factor = compute_inverse_norm(out, dimension);
  if (factor == 0) throw InvalidVector();
  for (size_t i = 0; i < dimension; ++i) out[i] *= factor;
}

}  // namespace

Probe ProbeBuffer::pool(const float* rows, size_t count, size_t dimension, size_t width, const float* weights,
                        const int64_t* recordings) {
  values_.grow(2 * width);
  float *normalized = values_[0], *mean = values_[width];
  if (count == 1) {
    write_normalized(rows, dimension, width, normalized);
    return {normalized, normalized};
  }
  double total_weight = 0;
  for (size_t row = 0; row < count; ++row) total_weight += weights ? weights[row] : 1;
  std::fill_n(mean, width, 0.f);
  float sample_squares = 0, recording_squares = 0;
  std::map<int64_t, float> recording_weights;
  for (size_t row = 0; row < count; ++row) {
    write_normalized(rows + row * dimension, dimension, width, normalized);
    const auto weight = static_cast<float>((weights ? weights[row] : 1) / total_weight);
    const float* values = normalized;
    get_kernels().add_weighted_rows(&weight, &values, 1, width, mean);
    sample_squares += weight * weight;
    if (recordings && recordings[row] != 0) {
      recording_weights[recordings[row]] += weight;
    } else {
      recording_squares += weight * weight;
    }
  }
  for (const auto& [recording, weight] : recording_weights) recording_squares += weight * weight;
  Probe probe = wrap_mean(mean, width, 1 / sample_squares);
  probe.recording_count = 1 / recording_squares;
  // Copies of one sample are one sample.
  if (probe.compute_variance() < 1e-5f) probe.sample_count = probe.recording_count = 1;
  return probe;
}

Probe ProbeBuffer::wrap_mean(const float* mean, size_t width, float sample_count) {
  values_.grow(2 * width);
  float* direction = values_[0];
  // Samples that cancel out have no direction, and match nobody.
  const float norm = std::sqrt(dot(mean, mean, width) + 1e-12f);
  for (size_t i = 0; i < width; ++i) direction[i] = mean[i] / norm;
  return {mean, direction, norm, sample_count, sample_count};
}

}  // namespace gaitsdk
