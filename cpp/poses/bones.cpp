#include "poses/bones.h"

#include <cmath>

namespace gaitsdk::poses {
namespace {

constexpr float kTorsoTolerance = 0.045f;

// A bone's end point: the midpoint of two joints, which may be the same joint.
struct BoneEnd {
  size_t first, second;
};
constexpr BoneEnd make_left_end(size_t joint) { return {joint, joint}; }
constexpr BoneEnd make_right_end(size_t joint) { return {joint + 1, joint + 1}; }
constexpr BoneEnd make_midpoint(size_t joint) { return {joint, joint + 1}; }
constexpr BoneEnd kTipOfNose{kNose, kNose};

// clang-format off
constexpr BoneEnd kBoneEnds[kBoneCount][2] = {
    {make_midpoint(kHip), make_midpoint(kShoulder)},
    {make_left_end(kHip), make_left_end(kKnee)},             {make_right_end(kHip), make_right_end(kKnee)},
    {make_left_end(kKnee), make_left_end(kAnkle)},           {make_right_end(kKnee), make_right_end(kAnkle)},
    {make_left_end(kShoulder), make_left_end(kElbow)},       {make_right_end(kShoulder), make_right_end(kElbow)},
    {make_left_end(kElbow), make_left_end(kWrist)},          {make_right_end(kElbow), make_right_end(kWrist)},
    {make_left_end(kHip), make_left_end(kShoulder)},         {make_right_end(kHip), make_right_end(kShoulder)},
    {make_right_end(kAnkle), make_left_end(kAnkle)},         {make_right_end(kKnee), make_left_end(kKnee)},
    {make_right_end(kHip), make_left_end(kHip)},             {make_right_end(kShoulder), make_left_end(kShoulder)},
    {make_right_end(kEar), make_left_end(kEar)},             {make_right_end(kEye), make_left_end(kEye)},
    {make_midpoint(kShoulder), make_midpoint(kEar)},     {make_midpoint(kShoulder), kTipOfNose},
    {make_midpoint(kEye), kTipOfNose},
    {make_left_end(kEar), kTipOfNose},              {make_right_end(kEar), kTipOfNose}};
// clang-format on

float cube(float value) { return value * value * value; }

Joint locate_end(const Pose& pose, BoneEnd end) {
  const Joint &a = pose[end.first], &b = pose[end.second];
  return {(a.x + b.x) / 2, (a.y + b.y) / 2, std::max(a.confidence, b.confidence)};
}

void fill_missing_joints(Pose& pose) {
  for (size_t joint = 0; joint < kJointCount; ++joint)
    if (pose[joint].confidence <= 0)
      pose[joint] = {pose[get_opposite_joint(joint)].x, pose[get_opposite_joint(joint)].y, 0};
}

// Knees bend forwards, so they lie ahead of the line from the hips to the ankles.
float compute_knee_offset(const Pose& pose) {
  return 2 * locate_end(pose, make_midpoint(kKnee)).x - locate_end(pose, make_midpoint(kHip)).x -
         locate_end(pose, make_midpoint(kAnkle)).x;
}

void mirror_pose(Pose& pose) {
  for (size_t joint = kEye; joint < kJointCount; joint += 2) std::swap(pose[joint], pose[joint + 1]);
  for (Joint& joint : pose) joint.x = -joint.x;
}

BoneFrame measure_frame(const Frame& frame, const ConfidenceNormalizer& normalizer) {
  BoneFrame bones;
  Signals& values = bones.values;
  for (size_t bone = 0; bone < kBoneCount; ++bone) {
    const Joint start = locate_end(frame.pose, kBoneEnds[bone][0]),
                end = locate_end(frame.pose, kBoneEnds[bone][1]);
    const float x = end.x - start.x, y = end.y - start.y;
    const float weight =
        std::min(1.f, 2.5f * cube(normalizer.normalize(start.confidence < end.confidence ? start : end)));
    values[kX + bone] = x;
    values[kY + bone] = y;
    values[kLength + bone] = std::sqrt(x * x + y * y);
    bones.weights[kX + bone] = bones.weights[kY + bone] = bones.weights[kLength + bone] = weight;
  }
  bones.size = values[kLength + kTorso] + 1e-12f;
  for (size_t bone = kTorso + 1; bone < kBodyBoneCount; ++bone) bones.size += values[kLength + bone] / 2;
  // In this order, the limits also replace NaN.
  for (float& value : values) value = std::min(1.f, std::max(-1.f, value / bones.size));
  bones.seconds = frame.seconds;
  bones.weight = cube(normalizer.get_body_confidence(frame.pose));
  return bones;
}

// Downweights frames with atypical proportions: at the image border, an estimator may compress the legs into
// the image with high confidence.
void weight_by_proportions(std::vector<BoneFrame>& frames) {
  std::vector<float> torsos;
  for (const BoneFrame& frame : frames) torsos.push_back(frame.values[kLength + kTorso]);
  const auto reference = torsos.begin() + static_cast<std::ptrdiff_t>(2 * torsos.size() / 5);
  std::nth_element(torsos.begin(), reference, torsos.end());
  float total = 0;
  for (BoneFrame& frame : frames) {
    const float z_score = (frame.values[kLength + kTorso] - *reference) / kTorsoTolerance;
    frame.weight = frame.weight / (1 + z_score * cube(z_score)) + 1e-9f;
    total += frame.weight;
  }
  for (BoneFrame& frame : frames) {
    frame.weight /= total;
    const float relative_weight = std::min(1.f, frame.weight * static_cast<float>(frames.size()));
    for (float& weight : frame.weights) weight *= relative_weight;
  }
}

}  // namespace

Bones measure_bones(Frames frames) {
  const ConfidenceNormalizer normalizer(frames);
  float knee_offset = 0;
  for (Frame& frame : frames) {
    fill_missing_joints(frame.pose);
    knee_offset += compute_knee_offset(frame.pose) * cube(normalizer.get_body_confidence(frame.pose));
  }
  Bones bones{{}, knee_offset < 0};
  bones.frames.reserve(frames.size());
  for (Frame& frame : frames) {
    if (bones.mirrored) mirror_pose(frame.pose);
    bones.frames.push_back(measure_frame(frame, normalizer));
  }
  weight_by_proportions(bones.frames);
  return bones;
}

}  // namespace gaitsdk::poses
