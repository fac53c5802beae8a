#include "poses/gait_features.h"

#include <cmath>
#include <numeric>

#include "poses/flips.h"

namespace gaitsdk::poses {
namespace {

constexpr double kMaxGapSeconds = 0.5;
// In body sizes: the minimum leg swing amplitude, and the maximum mean residual of the harmonic fit.
constexpr float kMinSwing = 0.04f, kMaxScatter = 0.08f;
constexpr float kMinApproachRate = 0.05f;

// Returns the relative growth of the body size per second.
float estimate_approach_rate(const std::vector<BoneFrame>& frames) {
  float middle = 0, covariance = 0, variance = 1e-3f;
  for (const BoneFrame& frame : frames) middle += frame.weight * frame.seconds;
  for (const BoneFrame& frame : frames) {
    const float elapsed = frame.seconds - middle;
    covariance += frame.weight * elapsed * std::log(frame.size);
    variance += frame.weight * elapsed * elapsed;
  }
  return covariance / variance;
}

void append_window_features(Frames window, GaitFeatures& features) {
  Frames corrected = window;
  undo_flips(corrected);
  const auto [frames, mirrored] = measure_bones(std::move(corrected));
  const Averages averages = compute_averages(frames);
  const Stride stride = estimate_stride(frames, averages);
  const HarmonicFit harmonics = fit_harmonics(frames, averages, stride);
  const float approach = estimate_approach_rate(frames), count = static_cast<float>(frames.size());

  // Leg motion is foreshortened along the optical axis, so the threshold is lower for such walks.
  const float min_swing = std::abs(approach) > kMinApproachRate ? kMinSwing / 4 : kMinSwing;
  const float* body_scatter = &harmonics.scatter[kLength];
  if (stride.swing < min_swing * averages.total_weights[kAnkleGap] / count + 1e-9f) {
    features.rejection_reason = RejectionReason::kStandingStill;
  } else if (!(std::accumulate(body_scatter, body_scatter + kBodyBoneCount, 0.f) <=
               kMaxScatter * kBodyBoneCount)) {
    features.rejection_reason = RejectionReason::kJumping;
  } else if (harmonics.terms[0][kY + kTorso] > 0) {
    features.rejection_reason = RejectionReason::kUpsideDown;
  } else {
    std::vector<float>& row = features.rows;
    for (const Signals& term : harmonics.terms) row.insert(row.end(), term.begin(), term.end());
    for (size_t signal = 0; signal < kSignalCount; ++signal)
      row.push_back(std::hypot(harmonics.terms[1][signal], harmonics.terms[2][signal]));
    for (float scatter : harmonics.scatter) row.push_back(std::log(scatter + 0.003f));
    for (size_t bone = 0; bone < kBoneCount; ++bone) row.push_back(averages.total_weights[bone] / count);
    row.insert(row.end(),
               {stride.radians_per_second, approach, frames.back().seconds, mirrored ? -1.f : 1.f});
    features.windows.push_back(std::move(window));
  }
}

// Splits a contiguous segment of frame indices into windows of equal length.
void append_segment_features(const Frames& walk, const std::vector<size_t>& segment, double fps,
                             GaitFeatures& features) {
  if (segment.empty()) return;
  const double seconds = static_cast<double>(segment.back() - segment.front() + 1) / fps;
  const auto windows = static_cast<size_t>(std::ceil(seconds / kMaxWindowSeconds));
  if (seconds < kMinWalkSeconds || segment.size() < windows * kMinFrames) return;
  for (size_t window_index = 0; window_index < windows; ++window_index) {
    const size_t first = segment.size() * window_index / windows,
                 end = segment.size() * (window_index + 1) / windows;
    Frames window;
    window.reserve(end - first);
    for (size_t i = first; i < end; ++i)
      window.push_back({walk[segment[i]].pose,
                        static_cast<float>(static_cast<double>(segment[i] - segment[first]) / fps)});
    append_window_features(std::move(window), features);
  }
}

}  // namespace

GaitFeatures compute_gait_features(const Frames& walk, double fps) {
  const ConfidenceNormalizer normalizer(walk);
  GaitFeatures features;
  std::vector<size_t> segment;
  for (size_t frame = 0; frame < walk.size(); ++frame) {
    if (normalizer.get_body_confidence(walk[frame].pose) < ConfidenceNormalizer::kMinConfidence) continue;
    if (!segment.empty() && static_cast<double>(frame - segment.back()) > kMaxGapSeconds * fps + 1) {
      append_segment_features(walk, segment, fps, features);
      segment.clear();
    }
    segment.push_back(frame);
  }
  append_segment_features(walk, segment, fps, features);
  return features;
}

void place_on_time_grid(const Frames& window, Pose* sequence) {
  std::fill_n(sequence, kSequenceLength, Pose{});
  std::array<float, kSequenceLength> distances;
  distances.fill(1);
  for (const Frame& frame : window) {
    const float position = frame.seconds * kSequenceFps;
    const auto index = static_cast<size_t>(position + 0.5f);
    if (index >= kSequenceLength) break;
    const float distance = std::abs(position - static_cast<float>(index));
    if (distance >= distances[index]) continue;
    distances[index] = distance;
    sequence[index] = frame.pose;
  }
}

}  // namespace gaitsdk::poses
