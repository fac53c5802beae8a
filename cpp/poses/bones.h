// Bone vectors of a window of poses, invariant to image size, position and walking direction.
#pragma once

#include "poses/skeleton.h"

namespace gaitsdk::poses {

enum BoneIndex : size_t { kTorso, kLeftShin = 3, kRightShin, kAnkleGap = 11, kKneeGap, kBoneCount = 22 };
// The torso, thighs and shins come first.
constexpr size_t kBodyBoneCount = 5;

// Each bone's x, then each one's y, then each one's length.
constexpr size_t kX = 0, kY = kBoneCount, kLength = 2 * kBoneCount, kSignalCount = 3 * kBoneCount;
using Signals = std::array<float, kSignalCount>;

struct BoneFrame {
  // `values` are in units of `size`: the length from shoulders to ankles along the bones, in pixels.
  Signals values, weights;
  float size, seconds;
  // The frame weights of a window sum to 1.
  float weight;
};

struct Bones {
  std::vector<BoneFrame> frames;
  // Whether the poses were mirrored, to make the person face right.
  bool mirrored;
};

Bones measure_bones(Frames frames);

}  // namespace gaitsdk::poses
