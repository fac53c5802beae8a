#include "storage/groups.h"

#include <algorithm>

namespace gaitsdk {
namespace {

constexpr float kFixedOne = 1 << 30;

}  // namespace

void Groups::accumulate_sample(Slot sample, float sign, Sum& sum) const {
  const float* values = samples_.values(sample);
  const float factor = sign * kFixedOne * samples_[sample].inverse_norm;
  for (size_t i = 0, end = sum.size(); i < end; ++i) sum[i] += static_cast<int32_t>(values[i] * factor);
}

void Groups::write_sum(Slot group, Sum& sum) const {
  sum.assign(samples_.width(), 0);
  for (Slot sample : members_[group]) accumulate_sample(sample, 1, sum);
}

void Groups::write_mean(Slot group, float* out) const {
  const size_t count = members_[group].size();
  thread_local Sum buffer;
  if (count < kMinCachedSumSize) write_sum(group, buffer);
  const Sum& sum = count < kMinCachedSumSize ? buffer : sums_.at(group);
  const double factor = 1 / (double{kFixedOne} * static_cast<double>(std::max<size_t>(count, 1)));
  for (size_t i = 0; i < sum.size(); ++i) out[i] = static_cast<float>(static_cast<double>(sum[i]) * factor);
}

Slot Groups::create_group() {
  if (free_.empty()) {
    members_.emplace_back();
    return slot_count() - 1;
  }
  const Slot group = free_.back();
  free_.pop_back();
  return group;
}

void Groups::release_group(Slot group) {
  members_[group].shrink_to_fit();
  free_.push_back(group);
}

std::vector<Slot>::iterator Groups::find_position(Slot group, Slot sample) {
  auto& members = members_[group];
  const auto has_lower_id = [this](Slot a, Slot b) { return samples_[a].id < samples_[b].id; };
  if (members.empty() || has_lower_id(members.back(), sample)) return members.end();
  return std::lower_bound(members.begin(), members.end(), sample, has_lower_id);
}

void Groups::add(Slot group, Slot sample) {
  auto& members = members_[group];
  members.insert(find_position(group, sample), sample);
  if (members.size() == kMinCachedSumSize) write_sum(group, sums_[group]);
  if (members.size() > kMinCachedSumSize) accumulate_sample(sample, 1, sums_[group]);
}

void Groups::remove(Slot group, Slot sample) {
  auto& members = members_[group];
  if (members.size() == kMinCachedSumSize) sums_.erase(group);
  if (members.size() > kMinCachedSumSize) accumulate_sample(sample, -1, sums_[group]);
  members.erase(find_position(group, sample));
}

}  // namespace gaitsdk
