#include "poses/plausibility.h"

#include <cmath>
#include <utility>

#include "poses/flips.h"

namespace gaitsdk::poses {
namespace {

using Visibility = std::array<bool, kJointCount>;
constexpr double kTwoPi = 6.283185307179586;

Visibility find_visible_joints(const Pose& pose, const ConfidenceNormalizer& normalizer) {
  Visibility is_visible;
  for (size_t joint = 0; joint < kJointCount; ++joint)
    is_visible[joint] = normalizer.normalize(pose[joint]) >= ConfidenceNormalizer::kMinConfidence;
  return is_visible;
}

float compute_distance(const Joint& a, const Joint& b) {
  return std::sqrt((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y));
}

// Returns 0 unless each of torso, thigh and shin is visible on one side. A side view occludes the other.
float compute_scale(const Pose& pose, const Visibility& is_visible) {
  constexpr std::pair<size_t, size_t> kSegments[] = {{kShoulder, kHip}, {kHip, kKnee}, {kKnee, kAnkle}};
  float total = 0;
  for (const auto& [start, end] : kSegments) {
    float sum = 0, count = 0;
    for (size_t side = 0; side < 2; ++side) {
      if (!is_visible[start + side] || !is_visible[end + side]) continue;
      sum += compute_distance(pose[start + side], pose[end + side]);
      ++count;
    }
    if (count == 0) return 0;
    total += sum / count;
  }
  return total / 3;
}

struct AnkleGap {
  size_t frame;
  std::array<double, 2> vector;
};

std::vector<AnkleGap> measure_ankle_gaps(const Frames& frames) {
  const ConfidenceNormalizer normalizer(frames);
  std::vector<AnkleGap> gaps;
  for (size_t frame = 0; frame < frames.size(); ++frame) {
    const Pose& pose = frames[frame].pose;
    const Visibility is_visible = find_visible_joints(pose, normalizer);
    if (!std::all_of(is_visible.begin() + kHip, is_visible.end(), [](bool value) { return value; })) continue;
    double leg_length = 0;
    for (size_t joint = kHip; joint < kAnkle; ++joint)
      leg_length += compute_distance(pose[joint], pose[joint + 2]) / 2;
    if (!(leg_length > 0)) continue;
    const Joint &left = pose[kAnkle], &right = pose[kAnkle + 1];
    gaps.push_back({frame, {(left.x - right.x) / leg_length, (left.y - right.y) / leg_length}});
  }
  return gaps;
}

// Returns the energy of the centered `gaps` that a sinusoid and a constant explain, for each frequency.
// A periodogram would be biased, since a window may hold only one period.
std::vector<double> fit_sinusoids(const std::vector<AnkleGap>& gaps, const std::vector<double>& frequencies) {
  struct Sums {
    double step_cos, step_sin, cos = 1, sin = 0;
    double c = 0, s = 0, cc = 0, cs = 0, xc = 0, xs = 0, yc = 0, ys = 0;
  };
  std::vector<Sums> all_sums;
  all_sums.reserve(frequencies.size());
  for (double frequency : frequencies)
    all_sums.push_back({std::cos(kTwoPi * frequency), std::sin(kTwoPi * frequency)});
  size_t frame = gaps.front().frame;
  for (const AnkleGap& gap : gaps) {
    for (; frame < gap.frame; ++frame)
      for (Sums& sums : all_sums) {
        const double cos = sums.cos * sums.step_cos - sums.sin * sums.step_sin;
        sums.sin = sums.sin * sums.step_cos + sums.cos * sums.step_sin;
        sums.cos = cos;
      }
    const auto [x, y] = gap.vector;
    for (Sums& sums : all_sums) {
      sums.c += sums.cos;
      sums.s += sums.sin;
      sums.cc += sums.cos * sums.cos;
      sums.cs += sums.cos * sums.sin;
      sums.xc += x * sums.cos;
      sums.xs += x * sums.sin;
      sums.yc += y * sums.cos;
      sums.ys += y * sums.sin;
    }
  }
  const auto count = static_cast<double>(gaps.size());
  std::vector<double> energies;
  for (const Sums& sums : all_sums) {
    const double cc = sums.cc - sums.c * sums.c / count, ss = count - sums.cc - sums.s * sums.s / count;
    const double cs = sums.cs - sums.c * sums.s / count;
    const auto project = [&](double c, double s) { return c * c * ss + s * s * cc - 2 * c * s * cs; };
    energies.push_back((project(sums.xc, sums.xs) + project(sums.yc, sums.ys)) / (cc * ss - cs * cs + 1e-6));
  }
  return energies;
}

}  // namespace

BoneCounts count_valid_bones(const Frames& frames, const std::vector<BoneLimits>& limits) {
  const ConfidenceNormalizer normalizer(frames);
  BoneCounts counts{std::vector<size_t>(limits.size()), std::vector<size_t>(limits.size())};
  for (const Frame& frame : frames) {
    const Visibility is_visible = find_visible_joints(frame.pose, normalizer);
    const float scale = compute_scale(frame.pose, is_visible);
    if (!(scale > 0)) continue;
    bool is_valid_frame = true;
    for (size_t bone = 0; bone < limits.size(); ++bone) {
      const BoneLimits& limit = limits[bone];
      if (!is_visible[limit.start] || !is_visible[limit.end]) continue;
      const Joint &start = frame.pose[limit.start], &end = frame.pose[limit.end];
      const float drop = end.y - start.y;
      const bool is_valid = compute_distance(start, end) <= limit.max_length * scale &&
                            drop >= limit.min_drop * scale && drop <= limit.max_drop * scale;
      ++counts.measured[bone];
      counts.valid[bone] += is_valid;
      is_valid_frame = is_valid_frame && is_valid;
    }
    ++counts.scaled_frames;
    counts.valid_frames += is_valid_frame;
  }
  return counts;
}

double correlate_sides(const Frames& frames, size_t first, size_t second, size_t min_frame_count) {
  const ConfidenceNormalizer normalizer(frames);
  double product = 0, first_energy = 0, second_energy = 0;
  size_t frame_count = 0;
  for (const Frame& frame : frames) {
    const Joint &a = frame.pose[first], &b = frame.pose[first + 1], &c = frame.pose[second],
                &d = frame.pose[second + 1];
    const Joint weakest{0, 0, std::min({a.confidence, b.confidence, c.confidence, d.confidence})};
    if (!(normalizer.normalize(weakest) >= ConfidenceNormalizer::kMinConfidence)) continue;
    const double x0 = a.x - b.x, y0 = a.y - b.y, x1 = c.x - d.x, y1 = c.y - d.y;
    product += x0 * x1 + y0 * y1;
    first_energy += x0 * x0 + y0 * y0;
    second_energy += x1 * x1 + y1 * y1;
    ++frame_count;
  }
  const double norm = std::sqrt(first_energy * second_energy);
  return frame_count >= min_frame_count && norm > 0 ? product / norm : 0;
}

AnkleGapSpectrum fit_ankle_gap(Frames frames, const std::vector<double>& frequencies) {
  undo_flips(frames);
  std::vector<AnkleGap> gaps = measure_ankle_gaps(frames);
  AnkleGapSpectrum spectrum{std::vector<double>(frequencies.size())};
  if (gaps.empty()) return spectrum;
  const auto count = static_cast<double>(gaps.size());
  std::array<double, 2> means{}, energies{};
  for (size_t axis = 0; axis < 2; ++axis) {
    for (const AnkleGap& gap : gaps) means[axis] += gap.vector[axis] / count;
    for (AnkleGap& gap : gaps) {
      gap.vector[axis] -= means[axis];
      energies[axis] += gap.vector[axis] * gap.vector[axis];
    }
  }
  const double energy = energies[0] + energies[1];
  if (!(energy > 0 && std::isfinite(energy))) return spectrum;
  const size_t axis = energies[1] > energies[0];
  spectrum = {fit_sinusoids(gaps, frequencies), std::sqrt(energy / count),
              std::abs(means[axis]) / std::sqrt(energies[axis] / count), gaps.size(),
              gaps.back().frame - gaps.front().frame};
  for (double& value : spectrum.explained_variance) value /= energy;
  return spectrum;
}

}  // namespace gaitsdk::poses
