// Measurements that test whether keypoints were read with the right joint order and frame rate.
#pragma once

#include <vector>

#include "poses/skeleton.h"

namespace gaitsdk::poses {

// Distances are in units of the mean length of torso, thigh and shin. A drop is positive downwards.
struct BoneLimits {
  size_t start, end;
  float max_length, min_drop, max_drop;
};

struct BoneCounts {
  // By bone: the frames in which it is visible, and those in which it is within its limits.
  std::vector<size_t> measured, valid;
  // The frames that show torso and legs, and those of them in which every visible bone is valid.
  size_t scaled_frames = 0, valid_frames = 0;
};

BoneCounts count_valid_bones(const Frames& frames, const std::vector<BoneLimits>& limits);

// Returns the uncentered correlation between the right-to-left vectors of two joint pairs, given by their
// left joints, or 0 if fewer than `min_frame_count` frames show all four joints.
double correlate_sides(const Frames& frames, size_t first, size_t second, size_t min_frame_count);

struct AnkleGapSpectrum {
  // By frequency: the fraction of the variance that a least-squares sinusoid explains.
  std::vector<double> explained_variance;
  // The standard deviation, in leg lengths.
  double swing = 0;
  // The mean over the standard deviation, on the axis that varies most.
  double offset_ratio = 0;
  // The number of frames that show both legs, and the distance from the first to the last.
  size_t frame_count = 0, frame_span = 0;
};

// Fits the vector between the ankles. `frequencies` are in cycles per frame.
AnkleGapSpectrum fit_ankle_gap(Frames frames, const std::vector<double>& frequencies);

}  // namespace gaitsdk::poses
