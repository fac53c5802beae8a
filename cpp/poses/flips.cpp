#include "poses/flips.h"

#include <cmath>
#include <initializer_list>
#include <limits>

namespace gaitsdk::poses {
namespace {

using Part = std::initializer_list<size_t>;

// In body heights: the maximum relative speed of left and right limbs per second, and the keypoint jitter.
constexpr double kMaxRelativeSpeed = 3.2, kJitter = 0.03;
// Flips are brief, so each flipped second has this cost, which the removed discontinuities must exceed.
constexpr double kCostPerSecond = 0.2;

double measure_height(const Pose& pose) {
  double top = std::numeric_limits<double>::max(), bottom = -top;
  for (const Joint& joint : pose) {
    if (joint.confidence <= 0) continue;
    top = std::min<double>(top, joint.y);
    bottom = std::max<double>(bottom, joint.y);
  }
  return bottom - top;
}

// Returns the reduction in excess displacement between two frames if one of them is flipped.
double compute_flip_gain(const Frame& before, const Frame& after, Part part, double scale) {
  double unflipped = 0, flipped = 0;
  for (size_t left : part) {
    const Joint &a = before.pose[left], &b = before.pose[left + 1], &c = after.pose[left],
                &d = after.pose[left + 1];
    const double weight = std::min({a.confidence, b.confidence, c.confidence, d.confidence});
    const double x0 = a.x - b.x, y0 = a.y - b.y, x1 = c.x - d.x, y1 = c.y - d.y;
    unflipped += weight * weight * ((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0));
    flipped += weight * weight * ((x1 + x0) * (x1 + x0) + (y1 + y0) * (y1 + y0));
  }
  const double max_displacement = kJitter + kMaxRelativeSpeed * (after.seconds - before.seconds);
  return std::max(std::sqrt(unflipped) / scale - max_displacement, 0.0) -
         std::max(std::sqrt(flipped) / scale - max_displacement, 0.0);
}

// Viterbi decoding over two states, unflipped and flipped. `scales` are the body sizes between frames.
void undo_flips(Frames& frames, Part part, const std::vector<double>& scales) {
  const double cost =
      kCostPerSecond * (frames.back().seconds - frames.front().seconds) / static_cast<double>(scales.size());
  double unflipped = 0, flipped = -cost;
  // Whether the best path into each state of a frame comes from the other state.
  std::vector<std::array<bool, 2>> changes(frames.size());
  for (size_t i = 1; i < frames.size(); ++i) {
    const double gain = compute_flip_gain(frames[i - 1], frames[i], part, scales[i - 1]);
    const double into_unflipped = flipped + gain, into_flipped = unflipped + gain;
    changes[i] = {into_unflipped > unflipped, into_flipped > flipped};
    unflipped = std::max(unflipped, into_unflipped);
    flipped = std::max(flipped, into_flipped) - cost;
  }
  bool is_flipped = flipped > unflipped;
  for (size_t i = frames.size(); i-- > 0;) {
    if (is_flipped)
      for (size_t left : part) std::swap(frames[i].pose[left], frames[i].pose[left + 1]);
    is_flipped = is_flipped != changes[i][is_flipped];
  }
}

}  // namespace

void undo_flips(Frames& frames) {
  if (frames.size() < 2) return;
  float confidence = 0;
  for (const Frame& frame : frames) confidence = std::max(confidence, get_max_confidence(frame.pose));
  std::vector<double> scales;
  double earlier = measure_height(frames[0].pose);
  for (size_t i = 1; i < frames.size(); ++i) {
    const double later = measure_height(frames[i].pose);
    scales.push_back(std::max({earlier, later, 1e-9}) * confidence);
    earlier = later;
  }
  undo_flips(frames, {kEye, kEar, kShoulder, kHip}, scales);
  undo_flips(frames, {kElbow, kWrist}, scales);
  undo_flips(frames, {kKnee, kAnkle}, scales);
}

}  // namespace gaitsdk::poses
