#include "decision/cross_validation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

namespace gaitsdk {
namespace {

constexpr size_t kMaxSampledIdentities = 4096, kMaxHeldOut = 512;
constexpr size_t kFoldCount = 4, kMaxLeaveOneOut = 6;
constexpr size_t kProbeCount = 160, kMaxProbesPerIdentity = 8;
constexpr size_t kMinFittedPerIdentity = 8, kMaxReferences = 64;
// A sample at this fraction of the median distance to the identity's others is taken for a copy of the probe.
constexpr float kCopyDistanceRatio = 0.2f;

float compute_median(std::vector<float> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// Outliers are winsorized, since wrong labels and duplicate identities produce some. A few values give a
// deviation near the prior one.
template <class Items, class GetValue>
ScoreDistribution estimate_distribution(const Items& items, GetValue get_value) {
  constexpr float kPriorDeviation = 0.08f, kPriorCount = 2, kMaxDeviations = 4;
  if (items.empty()) return {};
  std::vector<float> values, deviations;
  for (const auto& item : items) values.push_back(get_value(item));
  const float median = compute_median(values), count = static_cast<float>(values.size());
  for (float value : values) deviations.push_back(std::abs(value - median));
  const float limit = kMaxDeviations * (compute_median(deviations) + kPriorDeviation / count);
  for (float& value : values) value = std::clamp(value, median - limit, median + limit);
  const float mean = std::accumulate(values.begin(), values.end(), 0.f) / count;
  float squares = kPriorCount * kPriorDeviation * kPriorDeviation;
  for (float value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / (count - 1 + kPriorCount))};
}

// Returns the `max_count` slots whose ids hash lowest, in that order.
template <class GetId>
std::vector<Slot> choose_by_hash(const std::vector<Slot>& slots, size_t max_count, GetId get_id) {
  std::vector<std::pair<uint64_t, Slot>> order;
  // Hashes are uniform, so this limit passes about twice `max_count` of them. It is raised if too few pass.
  const size_t required_count = std::min(max_count, slots.size());
  for (size_t divisor = slots.size() / (2 * max_count + 16) + 1; order.size() < required_count;
       divisor = divisor / 4 + 1) {
    const uint64_t max_hash = UINT64_MAX / divisor;
    order.clear();
    for (Slot slot : slots)
      if (const uint64_t hash = hash_id(get_id(slot)); hash <= max_hash) order.emplace_back(hash, slot);
  }
  const auto end = order.begin() + static_cast<ptrdiff_t>(std::min(max_count, order.size()));
  std::nth_element(order.begin(), end, order.end());
  std::sort(order.begin(), end);
  std::vector<Slot> selected;
  for (auto item = order.begin(); item != end; ++item) selected.push_back(item->second);
  return selected;
}

void summarize_scores(const std::vector<Match>& mated, const std::vector<Comparison>& non_mated,
                      ScoreNormalization& out) {
  for (size_t score = 0; score < kScoreCount; ++score) {
    out.mated[score] = estimate_distribution(mated, [&](const Match& match) { return match.scores[score]; });
    out.non_mated[score] = estimate_distribution(non_mated, [&](const Comparison& comparison) {
      float best = comparison.matches[0].scores[score];
      // Novelty is no distance, so it is taken from the best candidate.
      for (size_t i = 1; i < comparison.count && score != kDifferenceNovelty; ++i)
        best = std::min(best, comparison.matches[i].scores[score]);
      return best;
    });
    out.last_candidate[score] = estimate_distribution(non_mated, [&](const Comparison& comparison) {
                                  return comparison.matches[comparison.count - 1].scores[score];
                                }).mean;
  }
  for (size_t statistic = 0; statistic < kProbeStatisticCount; ++statistic)
    out.probe_statistics[statistic] = estimate_distribution(
        non_mated, [&](const Comparison& comparison) { return comparison.probe_statistics[statistic]; });
  if (!mated.empty())
    out.inverse_sample_count =
        estimate_distribution(mated, [](const Match& match) { return 1 / match.sample_count; }).mean;
}

}  // namespace

CrossValidator::CrossValidator(const Samples& samples, const Identities& identities, const Index& index,
                               std::shared_ptr<const Metric> prior, float max_weight)
    : samples_(samples),
      identities_(identities),
      index_(index),
      prior_(std::move(prior)),
      max_weight_(max_weight),
      sampled_identities_(choose_by_hash(identities.active_slots(), kMaxSampledIdentities,
                                         [&](Slot identity) { return identities[identity].id; })) {
  // Identities with identical means are deduplicated, so that they cannot dominate the statistics.
  std::unordered_set<std::string_view> means;
  const auto is_duplicate = [&](Slot identity) {
    const auto* bytes = reinterpret_cast<const char*>(identities.mean(identity));
    return !means.emplace(bytes, samples.dimension() * sizeof(float)).second;
  };
  sampled_identities_.erase(
      std::remove_if(sampled_identities_.begin(), sampled_identities_.end(), is_duplicate),
      sampled_identities_.end());
}

std::vector<Slot> CrossValidator::choose_samples(const std::vector<Slot>& members, size_t max_count) const {
  return choose_by_hash(members, max_count, [this](Slot sample) { return samples_[sample].id; });
}

Scatter CrossValidator::compute_scatter(const ExcludedSlots& held_out) const {
  size_t budget = Metric::get_sample_budget(samples_.dimension());
  Subsample subsample;
  // Unsure samples show the variation that no identity covers yet, such as a new camera's.
  for (Slot sample : choose_samples(identities_.members(kUnassigned), budget / 8))
    subsample.push_back({sample});
  budget -= subsample.size();
  const size_t per_identity =
      std::max(kMinFittedPerIdentity, budget / std::max<size_t>(sampled_identities_.size(), 1));
  for (size_t i = 0; i < sampled_identities_.size() && budget > 0; ++i) {
    if (is_excluded(held_out, sampled_identities_[i])) continue;
    subsample.push_back(
        choose_samples(identities_.recent_members(sampled_identities_[i]), std::min(per_identity, budget)));
    budget -= subsample.back().size();
  }
  return Metric::compute_scatter(samples_, subsample, prior_.get(), max_weight_);
}

Metric CrossValidator::fit_metric(const ExcludedSlots& held_out) const {
  return Metric(compute_scatter(held_out), samples_.dimension(), prior_);
}

// Returns the samples of the probe's identity, without those that a later visit would not have: the probe's
// own recording and its near copies, such as overlapping clips.
std::vector<Slot> CrossValidator::find_independent_samples(Slot probe, const float* normalized) const {
  const auto& members = identities_.recent_members(samples_[probe].identity);
  const size_t count = std::min(members.size(), kMaxReferences);
  const int64_t recording = samples_[probe].recording;
  std::vector<Slot> others, independent;
  for (size_t i = 0; i < count; ++i) {
    const Slot member = members[i * members.size() / count];
    if (member != probe && (recording == 0 || samples_[member].recording != recording))
      others.push_back(member);
  }
  if (others.empty()) return others;
  std::vector<float> cosines(others.size());
  samples_.write_cosines(normalized, others.data(), others.size(), cosines.data());
  const float copy_distance = std::max(kCopyDistanceRatio * (1 - compute_median(cosines)), 1e-6f);
  for (size_t i = 0; i < others.size(); ++i)
    if (1 - cosines[i] > copy_distance) independent.push_back(others[i]);
  return independent;
}

CrossValidationResult CrossValidator::cross_validate() const {
  const size_t identity_count = sampled_identities_.size();
  const bool is_large = identity_count > index_.limits().max_scanned_identities;
  const size_t fold_count = is_large ? 1 : identity_count <= kMaxLeaveOneOut ? identity_count : kFoldCount;
  const size_t tested_count =
      is_large ? std::min((identity_count + kFoldCount - 1) / kFoldCount, kMaxHeldOut) : identity_count;
  const size_t probes_per_identity =
      std::min((kProbeCount + tested_count - 1) / std::max<size_t>(tested_count, 1), kMaxProbesPerIdentity);

  CrossValidationResult result;
  ScoreNormalization& normalization = result.normalization;
  for (Slot identity : sampled_identities_)
    normalization.labelled_fraction += identities_[identity].labelled > 0;
  normalization.labelled_fraction /= static_cast<float>(std::max<size_t>(identity_count, 1));
  std::vector<Match> mated;
  std::vector<float> normalized(samples_.width());
  for (size_t fold = 0; fold < fold_count; ++fold) {
    std::vector<Slot> tested;
    for (size_t i = fold; i < tested_count; i += fold_count) tested.push_back(sampled_identities_[i]);
    ExcludedSlots held_out = tested;
    std::sort(held_out.begin(), held_out.end());
    const Comparator comparator(samples_, identities_, index_, fit_metric(held_out));
    for (Slot identity : tested) {
      const size_t previous_mated_count = mated.size();
      for (Slot sample : choose_samples(identities_.recent_members(identity), probes_per_identity)) {
        samples_.write_normalized(sample, normalized.data());
        const Probe probe{normalized.data(), normalized.data(), 1, 1, 1, samples_[sample].source};
        if (identity_count > 1) result.non_mated.push_back(comparator.compare_probe(probe, held_out));
        const std::vector<Slot> references = find_independent_samples(sample, normalized.data());
        if (!references.empty()) mated.push_back(comparator.compare_with_samples(probe, references));
      }
      normalization.non_mated_count += identity_count > 1;
      normalization.mated_count += mated.size() > previous_mated_count;
    }
  }
  summarize_scores(mated, result.non_mated, normalization);
  return result;
}

}  // namespace gaitsdk
