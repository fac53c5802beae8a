// The default embedder's input features. Bundled weights depend on every constant in this directory, so a
// change requires a new embedder name.
#pragma once

#include "poses/harmonic_fit.h"

namespace gaitsdk::poses {

constexpr double kMinWalkSeconds = 0.9, kMaxWindowSeconds = 3.3;
constexpr size_t kMinFrames = 5;

// For each signal: the harmonic terms, the stride amplitude and the log scatter. Then each bone's visible
// fraction; the stride rate, approach rate and duration; and -1 if mirrored, otherwise 1.
constexpr size_t kGaitFeatureCount = (kTermCount + 2) * kSignalCount + kBoneCount + 4;

// The sequence network's time grid. Its length is even and covers `kMaxWindowSeconds`.
constexpr float kSequenceFps = 25;
constexpr size_t kSequenceLength = 84;

enum class RejectionReason { kNoWindow, kStandingStill, kJumping, kUpsideDown };

struct GaitFeatures {
  // `kGaitFeatureCount` values for each accepted window.
  std::vector<float> rows;
  // The frames of each accepted window, as given, with times relative to its start.
  std::vector<Frames> windows;
  // Meaningful only if `rows` is empty.
  RejectionReason rejection_reason = RejectionReason::kNoWindow;
};

// `walk` has one frame every 1 / `fps` seconds. `Frame::seconds` is ignored.
GaitFeatures compute_gait_features(const Frames& walk, double fps);

// Copies to each of the `kSequenceLength` poses of `sequence` the nearest frame within half a grid interval,
// or zeros if there is none. Interpolation would blend frames in which left and right are swapped.
void place_on_time_grid(const Frames& window, Pose* sequence);

}  // namespace gaitsdk::poses
