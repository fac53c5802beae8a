#include "poses/harmonic_fit.h"

#include <cmath>

namespace gaitsdk::poses {
namespace {

// The searched stride frequencies are 0.46 to 1.48 Hz.
constexpr size_t kRateCount = 52;
constexpr float kMinRate = 0.46f * 6.2831853f, kRateStep = 0.02f * 6.2831853f;
constexpr size_t kSwingCount = 5;

using Terms = std::array<float, kTermCount>;
constexpr Terms kRidge{1e-6f, 0.01f, 0.01f, 0.02f, 0.02f};
constexpr int kRefinementCount = 2;
// In units of the signal's scatter.
constexpr float kMaxResidual = 1.5f;

float compute_deviation(const BoneFrame& frame, const Averages& averages, size_t signal) {
  return (frame.values[signal] - averages.means[signal]) * frame.weights[signal];
}

// Signals with one period per stride. The first oscillates in every view, so it defines the phase.
std::array<float, kSwingCount> compute_leg_swings(const BoneFrame& frame, const Averages& averages) {
  const auto get_deviation = [&](size_t signal) { return compute_deviation(frame, averages, signal); };
  return {
      get_deviation(kX + kAnkleGap) + 2 * (get_deviation(kY + kLeftShin) - get_deviation(kY + kRightShin)),
      get_deviation(kX + kAnkleGap), get_deviation(kY + kAnkleGap), get_deviation(kX + kKneeGap),
      get_deviation(kY + kKneeGap)};
}

// Returns the weighted, ridge-regularized pseudoinverse of `basis`, with one row for each frame.
std::vector<Terms> compute_pseudoinverse(const std::vector<BoneFrame>& frames,
                                         const std::vector<Terms>& basis) {
  std::array<Terms, kTermCount> products{};
  std::vector<Terms> coefficients = basis;
  for (size_t i = 0; i < frames.size(); ++i)
    for (size_t row = 0; row < kTermCount; ++row) {
      coefficients[i][row] *= frames[i].weight;
      for (size_t column = 0; column < kTermCount; ++column)
        products[row][column] += coefficients[i][row] * basis[i][column];
    }
  for (size_t row = 0; row < kTermCount; ++row) products[row][row] += kRidge[row];
  // Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
  for (size_t pivot = 0; pivot < kTermCount; ++pivot)
    for (size_t row = 0; row < kTermCount; ++row) {
      const float factor = (products[row][pivot] - (row == pivot)) / products[pivot][pivot];
      for (size_t column = 0; column < kTermCount; ++column)
        products[row][column] -= factor * products[pivot][column];
      for (Terms& frame_coefficients : coefficients)
        frame_coefficients[row] -= factor * frame_coefficients[pivot];
    }
  return coefficients;
}

void accumulate_terms(std::array<Signals, kTermCount>& terms, const Signals& values,
                      const Terms& coefficients) {
  for (size_t term = 0; term < kTermCount; ++term)
    for (size_t signal = 0; signal < kSignalCount; ++signal)
      terms[term][signal] += values[signal] * coefficients[term];
}

}  // namespace

Averages compute_averages(const std::vector<BoneFrame>& frames) {
  Averages averages{};
  averages.total_weights.fill(1e-6f);
  for (const BoneFrame& frame : frames)
    for (size_t signal = 0; signal < kSignalCount; ++signal) {
      averages.means[signal] += frame.values[signal] * frame.weights[signal];
      averages.total_weights[signal] += frame.weights[signal];
    }
  for (size_t signal = 0; signal < kSignalCount; ++signal)
    averages.means[signal] /= averages.total_weights[signal];
  return averages;
}

Stride estimate_stride(const std::vector<BoneFrame>& frames, const Averages& averages) {
  using Spectrum = std::array<float, kRateCount>;
  std::array<Spectrum, kSwingCount> cosine_sums{}, sine_sums{};
  float energy = 1e-12f;
  for (const BoneFrame& frame : frames) {
    // The angle addition formulas give each rate's phasor from the previous one.
    Spectrum cosines{std::cos(kMinRate * frame.seconds)}, sines{std::sin(kMinRate * frame.seconds)};
    const float cosine = std::cos(kRateStep * frame.seconds), sine = std::sin(kRateStep * frame.seconds);
    for (size_t rate = 1; rate < kRateCount; ++rate) {
      cosines[rate] = cosines[rate - 1] * cosine - sines[rate - 1] * sine;
      sines[rate] = sines[rate - 1] * cosine + cosines[rate - 1] * sine;
    }
    const auto swings = compute_leg_swings(frame, averages);
    for (size_t swing = 0; swing < kSwingCount; ++swing) {
      energy += swings[swing] * swings[swing];
      for (size_t rate = 0; rate < kRateCount; ++rate) {
        cosine_sums[swing][rate] += swings[swing] * cosines[rate];
        sine_sums[swing][rate] += swings[swing] * sines[rate];
      }
    }
  }
  Spectrum power{};
  for (size_t swing = 0; swing < kSwingCount; ++swing)
    for (size_t rate = 0; rate < kRateCount; ++rate)
      power[rate] += cosine_sums[swing][rate] * cosine_sums[swing][rate] +
                     sine_sums[swing][rate] * sine_sums[swing][rate];
  const auto best = static_cast<size_t>(std::max_element(power.begin(), power.end()) - power.begin());
  const auto count = static_cast<float>(frames.size());
  return {kMinRate + kRateStep * static_cast<float>(best),
          -std::atan2(sine_sums[0][best], cosine_sums[0][best]),
          2 * power[best] / (count * count) * std::sqrt(2 * count / energy)};
}

// All signals share one least-squares solution. Refinement steps apply per-signal weights and clip outliers.
HarmonicFit fit_harmonics(const std::vector<BoneFrame>& frames, const Averages& averages, Stride stride) {
  std::vector<Terms> basis;
  for (const BoneFrame& frame : frames) {
    const float angle = stride.radians_per_second * frame.seconds + stride.phase;
    const float cosine = std::cos(angle), sine = std::sin(angle);
    basis.push_back({1, cosine, sine, cosine * cosine - sine * sine, 2 * sine * cosine});
  }
  const std::vector<Terms> coefficients = compute_pseudoinverse(frames, basis);

  HarmonicFit harmonics{{averages.means}, {}};
  Signals residuals, gains;
  for (size_t i = 0; i < frames.size(); ++i) {
    for (size_t signal = 0; signal < kSignalCount; ++signal)
      residuals[signal] = compute_deviation(frames[i], averages, signal);
    accumulate_terms(harmonics.terms, residuals, coefficients[i]);
  }
  for (size_t signal = 0; signal < kSignalCount; ++signal)
    gains[signal] =
        1.2f / std::max(0.65f, averages.total_weights[signal] / static_cast<float>(frames.size()));

  std::vector<Signals> errors(frames.size());
  for (int refinement = 0; refinement < kRefinementCount; ++refinement) {
    Signals scatter{};
    for (size_t i = 0; i < frames.size(); ++i) {
      Signals error = frames[i].values;
      for (size_t term = 0; term < kTermCount; ++term)
        for (size_t signal = 0; signal < kSignalCount; ++signal)
          error[signal] -= harmonics.terms[term][signal] * basis[i][term];
      for (size_t signal = 0; signal < kSignalCount; ++signal)
        scatter[signal] += std::abs(error[signal]) * frames[i].weights[signal];
      errors[i] = error;
    }
    for (size_t signal = 0; signal < kSignalCount; ++signal)
      harmonics.scatter[signal] = scatter[signal] / averages.total_weights[signal];
    for (size_t i = 0; i < frames.size(); ++i) {
      for (size_t signal = 0; signal < kSignalCount; ++signal) {
        const float limit = kMaxResidual * harmonics.scatter[signal];
        residuals[signal] =
            std::min(limit, std::max(-limit, errors[i][signal])) * frames[i].weights[signal] * gains[signal];
      }
      accumulate_terms(harmonics.terms, residuals, coefficients[i]);
    }
  }
  return harmonics;
}

}  // namespace gaitsdk::poses
