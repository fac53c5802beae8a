// The functions of gaitsdk._core that work on poses.
#pragma once

#include <pybind11/numpy.h>

#include <cstring>
#include <iterator>

#include "poses/flips.h"
#include "poses/gait_features.h"

namespace gaitsdk::poses {

namespace py = pybind11;
using Keypoints = py::array_t<float, py::array::c_style>;

inline Frames to_frames(const Keypoints& keypoints, double fps = 1) {
  if (keypoints.ndim() != 3 || keypoints.shape(1) != kJointCount || keypoints.shape(2) != 3 ||
      !(fps >= 1 && fps <= 1e6))
    throw py::type_error("Expected keypoints of shape (frames, 17, 3) and a frame rate.");
  static_assert(sizeof(Pose) == kJointCount * 3 * sizeof(float));
  Frames frames(static_cast<size_t>(keypoints.shape(0)));
  for (size_t i = 0; i < frames.size(); ++i) {
    std::memcpy(&frames[i].pose, keypoints.data() + i * kJointCount * 3, sizeof(Pose));
    frames[i].seconds = static_cast<float>(static_cast<double>(i) / fps);
  }
  return frames;
}

inline void bind(py::module_& module) {
  module.attr("GAIT_FEATURE_COUNT") = kGaitFeatureCount;
  module.attr("MIN_WALK_SECONDS") = kMinWalkSeconds;
  module.attr("MIN_FRAME_COUNT") = kMinFrames;
  module.attr("SEQUENCE_FPS") = kSequenceFps;

  module.def("compute_gait_features", [](const Keypoints& keypoints, double fps) {
    const Frames frames = to_frames(keypoints, fps);
    GaitFeatures features;
    {
      py::gil_scoped_release release;
      features = compute_gait_features(frames, fps);
    }
    const py::array_t<float> rows({features.rows.size() / kGaitFeatureCount, kGaitFeatureCount},
                                  features.rows.data());
    Keypoints sequences({features.windows.size(), kSequenceLength, size_t{kJointCount}, size_t{3}});
    auto* poses = reinterpret_cast<Pose*>(sequences.mutable_data());
    for (size_t i = 0; i < features.windows.size(); ++i)
      place_on_time_grid(features.windows[i], poses + i * kSequenceLength);
    return py::make_tuple(rows, sequences, static_cast<int>(features.rejection_reason));
  });

  module.def("correct_flips", [](const Keypoints& keypoints, double fps) {
    const Frames frames = to_frames(keypoints, fps);
    const auto is_present = [](const Frame& frame) { return get_max_confidence(frame.pose) > 0; };
    Frames present;
    std::copy_if(frames.begin(), frames.end(), std::back_inserter(present), is_present);
    undo_flips(present);
    Keypoints repaired({frames.size(), size_t{kJointCount}, size_t{3}});
    for (size_t i = 0, next = 0; i < frames.size(); ++i) {
      const Frame& frame = is_present(frames[i]) ? present[next++] : frames[i];
      std::memcpy(repaired.mutable_data() + i * kJointCount * 3, &frame.pose, sizeof(Pose));
    }
    return repaired;
  });

  module.def("find_visible_joints", [](const Keypoints& keypoints) {
    const Frames frames = to_frames(keypoints);
    const ConfidenceNormalizer normalizer(frames);
    py::array_t<bool> visible({frames.size(), size_t{kJointCount}});
    bool* next = visible.mutable_data();
    for (const Frame& frame : frames)
      for (const Joint& joint : frame.pose)
        *next++ = normalizer.normalize(joint) >= ConfidenceNormalizer::kMinConfidence;
    return visible;
  });
}

}  // namespace gaitsdk::poses
