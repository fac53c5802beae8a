// The functions of gaitsdk._core that test how poses were read.
#pragma once

#include <pybind11/numpy.h>

#include "poses/plausibility.h"
#include "python/poses.h"

namespace gaitsdk::poses {

using DoubleArray = py::array_t<double, py::array::c_style>;

template <typename T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

inline std::vector<BoneLimits> to_bone_limits(const DoubleArray& table) {
  if (table.ndim() != 2 || table.shape(1) != 5) throw py::type_error("Expected limits of shape (bones, 5).");
  std::vector<BoneLimits> limits;
  for (const double* row = table.data(); row != table.data() + table.size(); row += 5) {
    for (double joint : {row[0], row[1]})
      if (!(joint >= 0 && joint < static_cast<double>(kJointCount)))
        throw py::type_error("Expected joint indices below 17.");
    limits.push_back({static_cast<size_t>(row[0]), static_cast<size_t>(row[1]), static_cast<float>(row[2]),
                      static_cast<float>(row[3]), static_cast<float>(row[4])});
  }
  return limits;
}

inline void bind_plausibility(py::module_& module) {
  module.def("count_valid_bones", [](const Keypoints& keypoints, const DoubleArray& limits) {
    const BoneCounts counts = count_valid_bones(to_frames(keypoints), to_bone_limits(limits));
    return py::make_tuple(to_array(counts.measured), to_array(counts.valid), counts.scaled_frames,
                          counts.valid_frames);
  });

  module.def("correlate_sides",
             [](const Keypoints& keypoints, size_t first, size_t second, size_t min_frame_count) {
               if (std::max(first, second) >= kJointCount - 1)
                 throw py::type_error("Expected joint indices below 16.");
               return correlate_sides(to_frames(keypoints), first, second, min_frame_count);
             });

  module.def("fit_ankle_gap", [](const Keypoints& keypoints, double fps, const DoubleArray& frequencies) {
    const AnkleGapSpectrum spectrum = fit_ankle_gap(
        to_frames(keypoints, fps), {frequencies.data(), frequencies.data() + frequencies.size()});
    return py::make_tuple(to_array(spectrum.explained_variance), spectrum.swing, spectrum.offset_ratio,
                          spectrum.frame_count, spectrum.frame_span);
  });
}

}  // namespace gaitsdk::poses
