// COCO-17 poses and the normalization of their confidences.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

namespace gaitsdk::poses {

// The left joint of each pair. The right one follows it.
enum JointIndex : size_t {
  kNose,
  kEye,
  kEar = 3,
  kShoulder = 5,
  kElbow = 7,
  kWrist = 9,
  kHip = 11,
  kKnee = 13,
  kAnkle = 15,
  kJointCount = 17
};

constexpr size_t get_opposite_joint(size_t joint) {
  return joint == kNose ? joint : joint % 2 ? joint + 1 : joint - 1;
}

// A missing joint is all zeros.
struct Joint {
  float x, y, confidence;
};
using Pose = std::array<Joint, kJointCount>;

struct Frame {
  Pose pose;
  float seconds;
};
using Frames = std::vector<Frame>;

inline float get_max_confidence(const Pose& pose) {
  float best = 0;
  for (const Joint& joint : pose) best = std::max(best, joint.confidence);
  return best;
}

// Maps confidences, whose scale depends on the estimator, to [0, 1].
class ConfidenceNormalizer {
 public:
  // The minimum normalized confidence of a visible joint.
  static constexpr float kMinConfidence = 0.3f;

  explicit ConfidenceNormalizer(const Frames& frames) {
    double sum = 0, count = 0;
    for (const Frame& frame : frames) {
      const float best = get_max_confidence(frame.pose);
      sum += best;
      count += best > 0;
    }
    reference_confidence_ = static_cast<float>(std::max(0.85 * sum / std::max(count, 1.0), 1e-30));
  }

  float normalize(const Joint& joint) const {
    return std::min(1.f, joint.confidence / reference_confidence_);
  }

  // The minimum over the trunk and leg joint pairs of the better side, since a side view occludes the other.
  float get_body_confidence(const Pose& pose) const {
    float min_confidence = 1;
    for (size_t left : {kShoulder, kHip, kKnee, kAnkle})
      min_confidence = std::min(min_confidence, std::max(normalize(pose[left]), normalize(pose[left + 1])));
    return min_confidence;
  }

 private:
  float reference_confidence_;
};

}  // namespace gaitsdk::poses
