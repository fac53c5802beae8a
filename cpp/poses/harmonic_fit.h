// The mean and the first two harmonics of each bone signal over a few strides.
#pragma once

#include "poses/bones.h"

namespace gaitsdk::poses {

struct Averages {
  Signals means, total_weights;
};

struct Stride {
  float radians_per_second, phase;
  // The leg swing amplitude, scaled by the periodic fraction of the leg motion.
  float swing;
};

// The mean, then the cosine and sine of the stride, then those of the step.
constexpr size_t kTermCount = 5;

struct HarmonicFit {
  std::array<Signals, kTermCount> terms;
  // The mean absolute residual of each signal.
  Signals scatter;
};

Averages compute_averages(const std::vector<BoneFrame>& frames);
Stride estimate_stride(const std::vector<BoneFrame>& frames, const Averages& averages);
HarmonicFit fit_harmonics(const std::vector<BoneFrame>& frames, const Averages& averages, Stride stride);

}  // namespace gaitsdk::poses
