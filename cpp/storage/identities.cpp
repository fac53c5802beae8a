#include "storage/identities.h"

#include <algorithm>

#include "simd/dispatch.h"

namespace gaitsdk {

namespace {

// People change, so a mean leaves out the samples that are more than kRecentSeconds older than the identity's
// kMinRecentCount-th latest. Counting from that sample makes a few wrong timestamps harmless.
constexpr size_t kMinRecentCount = 8, kMaxRecentCount = 64;
constexpr double kRecentSeconds = 7 * 86400.0;
// Bounds the work of one update: this many of the last samples are examined, and as many of the others.
constexpr size_t kMaxExamined = 256;

// Returns the recent samples, or nothing if all are recent.
std::vector<Slot> select_recent_samples(const Samples& samples, const std::vector<Slot>& members) {
  if (members.size() <= kMinRecentCount) return {};
  const size_t earlier_count = members.size() - std::min(members.size(), kMaxExamined);
  std::vector<Slot> examined;
  for (size_t i = 0; i < members.size();
       i += i < earlier_count ? std::min(earlier_count / kMaxExamined + 1, earlier_count - i) : 1)
    examined.push_back(members[i]);
  std::vector<double> times;
  for (Slot sample : examined) times.push_back(samples[sample].time);
  std::nth_element(times.begin(), times.end() - kMinRecentCount, times.end());
  const double min_time = *(times.end() - kMinRecentCount) - kRecentSeconds;
  const auto is_old = [&](Slot sample) { return samples[sample].time < min_time; };
  const auto count =
      static_cast<size_t>(std::remove_if(examined.begin(), examined.end(), is_old) - examined.begin());
  if (count == examined.size()) return {};
  std::vector<Slot> recent(std::min(count, kMaxRecentCount));
  for (size_t i = 0; i < recent.size(); ++i) recent[i] = examined[(i + 1) * count / recent.size() - 1];
  return recent;
}

}  // namespace

Identities::Identities(Samples& samples)
    : samples_(samples), groups_(samples), means_(samples.width(), 1), records_(1) {
  slot_by_id_.insert(kUnassigned, groups_.create_group());
}

const std::vector<Slot>& Identities::recent_members(Slot identity) const {
  const auto entry = recent_members_.find(identity);
  return entry == recent_members_.end() ? members(identity) : entry->second;
}

void Identities::update_mean(Slot identity) {
  std::vector<Slot> recent = select_recent_samples(samples_, members(identity));
  if (recent.empty()) {
    recent_members_.erase(identity);
    return groups_.write_mean(identity, means_[identity]);
  }
  means_.clear(identity);
  for (Slot sample : recent) {
    const float weight = samples_[sample].inverse_norm / static_cast<float>(recent.size());
    const float* values = samples_.values(sample);
    get_kernels().add_weighted_rows(&weight, &values, 1, means_.width(), means_[identity]);
  }
  recent_members_[identity] = std::move(recent);
}

void Identities::assign_sample(Slot sample, int64_t identity_id) {
  Slot identity = find(identity_id);
  if (identity == kNoSlot) {
    identity = groups_.create_group();
    means_.grow(slot_count());
    records_.resize(slot_count());
    records_[identity] = {identity_id, 0, 0, static_cast<uint32_t>(active_.size())};
    active_.push_back(identity);
    slot_by_id_.insert(identity_id, identity);
  }
  groups_.add(identity, sample);
  samples_[sample].identity = identity;
  if (identity == kUnassigned) return;
  ++assigned_count_;
  labelled_count_ += samples_[sample].by_user;
  records_[identity].labelled += samples_[sample].by_user;
  if (changed_.empty() || changed_.back() != identity) changed_.push_back(identity);
}

void Identities::unassign_sample(Slot sample) {
  const Slot identity = samples_[sample].identity;
  groups_.remove(identity, sample);
  if (identity == kUnassigned) return;
  --assigned_count_;
  labelled_count_ -= samples_[sample].by_user;
  records_[identity].labelled -= samples_[sample].by_user;
  changed_.push_back(identity);
}

std::vector<Slot> Identities::flush_updates() {
  std::vector<Slot> changed;
  changed.swap(changed_);
  std::sort(changed.begin(), changed.end());
  changed.erase(std::unique(changed.begin(), changed.end()), changed.end());
  for (Slot identity : changed) {
    Identity& record = records_[identity];
    update_mean(identity);
    record.squared_norm = dot(means_[identity], means_[identity], means_.width());
    if (!members(identity).empty()) continue;
    records_[active_.back()].list_index = record.list_index;
    active_[record.list_index] = active_.back();
    active_.pop_back();
    slot_by_id_.erase(record.id);
    groups_.release_group(identity);
  }
  return changed;
}

}  // namespace gaitsdk
