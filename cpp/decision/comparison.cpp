#include "decision/comparison.h"

#include <algorithm>
#include <cmath>

namespace gaitsdk {
namespace {

constexpr size_t kShortlistSize = 24, kRankedCount = 12;
constexpr size_t kEstablishedSampleCount = 8;
// An identity with more samples is represented by this many, evenly spaced.
constexpr size_t kMaxMembers = 64;
constexpr size_t kMaxFittedMembers = 3;
// How many of the latest unsure samples are scanned for the cohort, and as candidates.
constexpr size_t kMaxUnsureInCohort = 128, kMaxUnsureCandidates = 1024;
// Float32 cosines carry no information below this.
constexpr float kMinDistance = 1e-6f, kCopyCosine = 0.9999f;

constexpr float kTiedLogGap = 0.01f, kDuplicateLogGap = 0.1f, kDuplicateLogRatio = 0.7f;
// Copies of one sample must not make an identity look invariant.
constexpr float kMinVarianceRatio = 0.2f;

float to_log_distance(float distance) { return std::log(std::max(distance, 0.f) + kMinDistance); }

// The lower bound also replaces a NaN.
float clamp_cosine(float cosine) { return std::min(1.f, std::max(-1.f, cosine)); }

// The cosine of a and b after removing from both their component along c. Only a positive association with c
// is removed, and the floor keeps the result stable where c nearly equals either.
float compute_partial_cosine(float ab, float ac, float bc) {
  ac = std::max(ac, 0.f), bc = std::max(bc, 0.f);
  return clamp_cosine((ab - ac * bc) /
                      std::sqrt(std::max(1 - ac * ac, 1e-4f) * std::max(1 - bc * bc, 1e-4f)));
}

struct Workspace {
  // The probe's dual, the cohort's mean, and its dual.
  AlignedMatrix<float> vectors{1};
  std::vector<Slot> slots;
  std::vector<const float*> rows;
  LazyRanking ranking;
};

Workspace& get_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

}  // namespace

struct Comparator::Query {
  const Probe& probe;
  const float* dual;
  float length, dual_at_centre;
  // The plain product with the centre, and the plain squared distance from it.
  float centre_product, centred_squared_norm;

  float compute_fitted_cosine(float dual_product, float other_length) const {
    return clamp_cosine((dual_product - dual_at_centre) / (length * other_length));
  }
};

// An identity's mean or an unsure sample, which is `factor * vector`.
struct Comparator::Entry {
  Slot slot;
  const float* vector;
  float factor, squared_norm, length, fitted_cosine;
  // Set by `measure_entries`: plain products with the probe and the centre, and values after centring.
  float product = 0, centre_product = 0, centred_norm = 0, centred_cosine = 0;
};

// Best first.
struct Comparator::Entries {
  Entry items[kRankedCount];
  size_t count = 0;
};

Comparator::Comparator(const Samples& samples, const Identities& identities, const Index& index,
                       Metric metric)
    : samples_(samples),
      identities_(identities),
      index_(index),
      metric_(std::move(metric)),
      centre_squared_norm_(dot(metric_.centre(), metric_.centre(), samples.width())),
      sample_lengths_(samples.slot_count()),
      mean_lengths_(identities.slot_count()) {}

void Comparator::invalidate_lengths(const std::vector<Slot>& samples, const std::vector<Slot>& identities) {
  sample_lengths_.resize(samples_.slot_count());
  mean_lengths_.resize(identities_.slot_count());
  for (Slot sample : samples) sample_lengths_[sample].value.store(0, std::memory_order_relaxed);
  for (Slot identity : identities) mean_lengths_[identity].value.store(0, std::memory_order_relaxed);
}

void Comparator::precompute_lengths() const {
  for (Slot identity : identities_.active_slots()) get_mean_length(identity);
  for (Slot sample = 0; sample < samples_.slot_count(); ++sample)
    if (samples_[sample].is_assigned()) get_sample_length(sample);
}

float Comparator::get_length(const CachedLength& cached, const float* vector, float factor) const {
  float value = cached.value.load(std::memory_order_relaxed);
  if (value == 0) {
    value = std::sqrt(metric_.compute_squared_length(vector, factor));
    cached.value.store(value, std::memory_order_relaxed);
  }
  return value;
}

float Comparator::get_sample_length(Slot sample) const {
  return get_length(sample_lengths_[sample], samples_.values(sample), samples_[sample].inverse_norm);
}

float Comparator::get_mean_length(Slot identity) const {
  return get_length(mean_lengths_[identity], identities_.mean(identity), 1);
}

Comparator::Query Comparator::prepare_query(const Probe& probe) const {
  const size_t width = samples_.width();
  AlignedMatrix<float>& vectors = get_workspace().vectors;
  vectors.grow(3 * width);
  float* dual = vectors[0];
  const float length = std::sqrt(metric_.compute_squared_length(probe.mean, 1, dual));
  const float centre_product = dot(probe.mean, metric_.centre(), width);
  const float centred = probe.norm * probe.norm - 2 * centre_product + centre_squared_norm_;
  return {probe,          dual,
          length,         dot(dual, metric_.centre(), width),
          centre_product, std::max(centred, kMinDistance)};
}

void Comparator::rank_identities(const Query& query, const ExcludedSlots& excluded, Entries& out) const {
  Workspace& workspace = get_workspace();
  const size_t width = samples_.width();
  index_.find_shortlist(query.probe.direction, kShortlistSize, excluded, workspace.slots);
  const size_t count = workspace.slots.size();
  workspace.rows.resize(count);
  for (size_t i = 0; i < count; ++i) workspace.rows[i] = identities_.mean(workspace.slots[i]);
  // The index has just read these means, but not the records that go with them.
  for (size_t i = 0; i < count && count <= kShortlistSize; ++i) {
    prefetch(&mean_lengths_[workspace.slots[i]]);
    prefetch(&identities_.members(workspace.slots[i]));
  }
  workspace.ranking.clear();
  workspace.ranking.append(count, [&](float* cosines) {
    get_kernels().compute_dots(query.dual, workspace.rows.data(), count, width, cosines);
    for (size_t i = 0; i < count; ++i)
      cosines[i] = query.compute_fitted_cosine(cosines[i], get_mean_length(workspace.slots[i]));
  });
  out.count = std::min(count, kRankedCount);
  for (size_t i = 0; i < out.count; ++i) {
    const ScoredItem best = workspace.ranking.pop_best();
    const Slot identity = workspace.slots[best.item];
    if (i < kMaxCandidates) prefetch(identities_.members(identity).data());
    out.items[i] = {identity,
                    identities_.mean(identity),
                    1,
                    identities_[identity].squared_norm,
                    get_mean_length(identity),
                    best.score};
  }
  measure_entries(query, out.items, out.count);
  // In a large gallery, fetching all candidates' first samples at once overlaps their cache misses.
  for (size_t i = 0; i < std::min(out.count, kMaxCandidates) && count <= kShortlistSize; ++i) {
    const std::vector<Slot>& members = identities_.members(out.items[i].slot);
    for (size_t j = 0; j < std::min(members.size(), kMaxFittedMembers); ++j) {
      prefetch(&samples_[members[j]]);
      prefetch(&sample_lengths_[members[j]]);
      prefetch(samples_.values(members[j]), std::min<size_t>(width * sizeof(float), 512));
    }
  }
}

void Comparator::rank_unsure_samples(const Query& query, const std::vector<Slot>& excluded,
                                     CandidatePool pool, Entries& out) const {
  const std::vector<Slot>& unsure = identities_.members(kUnassigned);
  if (unsure.empty()) return;
  const bool are_candidates = pool == CandidatePool::kUnsureSamples;
  const size_t max_scanned = are_candidates ? kMaxUnsureCandidates : kMaxUnsureInCohort;
  Workspace& workspace = get_workspace();
  workspace.slots.clear();
  workspace.rows.clear();
  for (size_t i = unsure.size() - std::min(unsure.size(), max_scanned); i < unsure.size(); ++i) {
    if (is_excluded(excluded, unsure[i])) continue;
    workspace.slots.push_back(unsure[i]);
    workspace.rows.push_back(samples_.values(unsure[i]));
  }
  const size_t count = workspace.slots.size();
  workspace.ranking.clear();
  workspace.ranking.append(count, [&](float* cosines) {
    get_kernels().compute_dots(query.dual, workspace.rows.data(), count, samples_.width(), cosines);
    for (size_t i = 0; i < count; ++i) {
      const Slot sample = workspace.slots[i];
      cosines[i] =
          query.compute_fitted_cosine(cosines[i] * samples_[sample].inverse_norm, get_sample_length(sample));
    }
  });
  for (size_t i = 0; i < count && out.count < kRankedCount; ++i) {
    const ScoredItem best = workspace.ranking.pop_best();
    // A stored copy of the probe would explain all of it, and leave no evidence for any identity.
    if (!are_candidates && best.score > kCopyCosine) continue;
    const Slot sample = workspace.slots[best.item];
    out.items[out.count++] = {sample, samples_.values(sample),   samples_[sample].inverse_norm,
                              1,      get_sample_length(sample), best.score};
  }
  measure_entries(query, out.items, out.count);
}

void Comparator::measure_entries(const Query& query, Entry* entries, size_t count) const {
  const float* rows[kRankedCount] = {};
  float products[kRankedCount], centre_products[kRankedCount];
  for (size_t i = 0; i < count; ++i) rows[i] = entries[i].vector;
  get_kernels().compute_dots(query.probe.mean, rows, count, samples_.width(), products);
  get_kernels().compute_dots(metric_.centre(), rows, count, samples_.width(), centre_products);
  const float probe_norm = std::sqrt(query.centred_squared_norm);
  for (size_t i = 0; i < count; ++i) {
    Entry& entry = entries[i];
    entry.product = entry.factor * products[i];
    entry.centre_product = entry.factor * centre_products[i];
    entry.centred_norm = std::sqrt(
        std::max(entry.squared_norm - 2 * entry.centre_product + centre_squared_norm_, kMinDistance));
    const float product = entry.product - entry.centre_product - query.centre_product + centre_squared_norm_;
    entry.centred_cosine = clamp_cosine(product / (probe_norm * entry.centred_norm));
  }
}

// The entry's mean is that of `averaged_count` of its members.
Match Comparator::score_entry(const Query& query, const Entry& entry, const Slot* members,
                              size_t member_count, size_t averaged_count) const {
  const Probe& probe = query.probe;
  const size_t width = samples_.width(), count = std::min(member_count, kMaxMembers);
  Slot subsampled[kMaxMembers];
  if (count < member_count) {
    for (size_t i = 0; i < count; ++i) subsampled[i] = members[(i + 1) * member_count / count - 1];
    members = subsampled;
  }
  float cosines[kMaxMembers];
  samples_.write_cosines(probe.direction, members, count, cosines);
  std::fill(cosines + count, cosines + round_up(count, kFloatBlock), kWorstScore);
  size_t recording_count = 1, same_source_count = 0, other_source_count = 0;
  for (size_t i = 0; i < count; ++i) {
    const Sample& sample = samples_[members[i]];
    recording_count +=
        i > 0 && (sample.recording == 0 || sample.recording != samples_[members[i - 1]].recording);
    if (probe.source != 0 && sample.source != 0)
      ++(sample.source == probe.source ? same_source_count : other_source_count);
  }

  const size_t fitted_count = std::min(count, kMaxFittedMembers);
  const float nearest_cosine = get_kernels().max(cosines, round_up(count, kFloatBlock));
  Slot nearest[kMaxFittedMembers];
  const float* rows[kMaxFittedMembers] = {};
  float products[kMaxFittedMembers], fitted_nearest_cosine = -1;
  for (size_t i = 0; i < fitted_count; ++i) {
    const size_t best = get_kernels().argmax(cosines, round_up(count, kFloatBlock));
    cosines[best] = kWorstScore;
    nearest[i] = members[best];
    rows[i] = samples_.values(nearest[i]);
  }
  get_kernels().compute_dots(query.dual, rows, fitted_count, width, products);
  for (size_t i = 0; i < fitted_count; ++i) {
    const float product = products[i] * samples_[nearest[i]].inverse_norm;
    fitted_nearest_cosine =
        std::max(fitted_nearest_cosine, query.compute_fitted_cosine(product, get_sample_length(nearest[i])));
  }

  const auto n = static_cast<float>(averaged_count);
  const float noise_factor = 1 + 1 / n, pooled = kMinDistance + metric_.statistics().pooled_variance;
  const float degrees = std::min(n, float{kMaxMembers}) - 1;
  const float own_variance = std::max(1 - entry.squared_norm, 0.f) * n / std::max(n - 1, 1.f);
  const float variance =
      std::max((degrees * own_variance + 2 * pooled) / (degrees + 2), kMinVarianceRatio * pooled);
  const float squared_distance =
      std::max(probe.norm * probe.norm - 2 * entry.product + entry.squared_norm, 0.f);
  const float fitted_squared_distance = std::max(
      query.length * query.length + entry.length * (entry.length - 2 * query.length * entry.fitted_cosine),
      0.f);
  const float mean_sample_cosine = entry.product / std::sqrt(entry.squared_norm + 1e-20f);

  Match match;
  match.slot = entry.slot;
  match.distance = 1 - clamp_cosine(mean_sample_cosine / probe.norm);
  match.scores[kMean] = to_log_distance(match.distance);
  match.scores[kNearest] = to_log_distance(1 - nearest_cosine);
  match.scores[kFittedMean] = to_log_distance(1 - entry.fitted_cosine);
  match.scores[kFittedNearest] = to_log_distance(1 - fitted_nearest_cosine);
  match.scores[kFittedEuclidean] = to_log_distance(fitted_squared_distance / noise_factor);
  match.scores[kSpreadNormalized] = to_log_distance(squared_distance / noise_factor * pooled / variance);
  match.scores[kCentred] = to_log_distance(1 - entry.centred_cosine);
  match.scores[kDifferenceNovelty] =
      to_log_distance(fitted_squared_distance / (squared_distance + kMinDistance));
  match.mean_sample_distance = to_log_distance(1 - mean_sample_cosine);
  match.sample_count = n;
  match.recordings_per_sample = static_cast<float>(recording_count) / static_cast<float>(count);
  match.same_source_fraction = static_cast<float>(same_source_count) / static_cast<float>(count);
  match.other_source_fraction = static_cast<float>(other_source_count) / static_cast<float>(count);
  match.spread = std::log(variance / pooled);
  match.radius = to_log_distance(entry.length * entry.length);
  match.novelty = to_log_distance(entry.length * entry.length / (entry.centred_norm * entry.centred_norm));
  return match;
}

Match Comparator::compare_with_samples(const Probe& probe, const std::vector<Slot>& members) const {
  const size_t width = samples_.width();
  std::vector<float> mean(width);
  for (Slot member : members) {
    const float weight = samples_[member].inverse_norm / static_cast<float>(members.size());
    const float* values = samples_.values(member);
    get_kernels().add_weighted_rows(&weight, &values, 1, width, mean.data());
  }
  const Query query = prepare_query(probe);
  const float length = std::sqrt(metric_.compute_squared_length(mean.data(), 1));
  const float cosine = query.compute_fitted_cosine(dot(query.dual, mean.data(), width), length);
  Entry entry{kNoSlot, mean.data(), 1, dot(mean.data(), mean.data(), width), length, cosine};
  measure_entries(query, &entry, 1);
  return score_entry(query, entry, members.data(), members.size(), members.size());
}

void Comparator::write_neighbour_distances(const Entries& candidates, Comparison& comparison) const {
  const float* rows[kMaxCandidates];
  float inverse_norms[kMaxCandidates], nearest[kMaxCandidates], products[kMaxCandidates];
  for (size_t i = 0; i < comparison.count; ++i) {
    const Entry& entry = candidates.items[i];
    rows[i] = entry.vector;
    inverse_norms[i] = entry.factor / std::sqrt(entry.squared_norm + 1e-20f);
    nearest[i] = -1;
    get_kernels().compute_dots(rows[i], rows, i, samples_.width(), products);
    for (size_t j = 0; j < i; ++j) {
      const float cosine = products[j] * inverse_norms[i] * inverse_norms[j];
      nearest[i] = std::max(nearest[i], cosine);
      nearest[j] = std::max(nearest[j], cosine);
    }
  }
  for (size_t i = 0; i < comparison.count; ++i)
    comparison.matches[i].neighbour_distance = to_log_distance(1 - nearest[i]);
}

void Comparator::write_cohort(const Entries& candidates, const Entries& others,
                              Comparison& comparison) const {
  // The members are the best of both pools, without the best candidate. Weights favour the most similar.
  const size_t width = samples_.width();
  const Entry* members[kRankedCount];
  const float* rows[kRankedCount] = {};
  float weights[kRankedCount], coefficients[kRankedCount], candidate_weights[kRankedCount] = {};
  size_t size = 0;
  float total_weight = 0, sums[2] = {}, squares[2] = {};
  // A candidate that is tied with the best is left out too, or its lower rank alone would decide between the
  // two.
  const auto is_tied = [&](size_t rank) {
    const Match &match = comparison.matches[rank], &best = comparison.matches[0];
    const bool is_duplicate = match.neighbour_distance < match.scores[kMean] - kDuplicateLogRatio;
    return match.scores[kFittedMean] - best.scores[kFittedMean] <
           (is_duplicate ? kDuplicateLogGap : kTiedLogGap);
  };
  size_t first_rank = 1;
  while (first_rank < comparison.count && is_tied(first_rank)) ++first_rank;
  for (size_t i = first_rank, j = 0; size < kRankedCount && (i < candidates.count || j < others.count);
       ++size) {
    const bool is_candidate =
        j == others.count ||
        (i < candidates.count && candidates.items[i].fitted_cosine >= others.items[j].fitted_cosine);
    const Entry& entry = *(members[size] = is_candidate ? &candidates.items[i] : &others.items[j]);
    const float similarity = std::max(entry.fitted_cosine, 0.f);
    total_weight += weights[size] = similarity * similarity + 1e-3f;
    is_candidate ? void(candidate_weights[i++] = weights[size]) : void(++j);
    const float scores[2] = {to_log_distance(1 - entry.centred_cosine),
                             to_log_distance(1 - entry.fitted_cosine)};
    for (size_t k = 0; k < 2; ++k) sums[k] += scores[k], squares[k] += scores[k] * scores[k];
  }
  for (size_t i = 0; i < comparison.count; ++i) {
    Scores& scores = comparison.matches[i].scores;
    scores[kLocal] = scores[kCentred], scores[kFittedLocal] = scores[kFittedMean];
  }
  if (size == 0) return;

  AlignedMatrix<float>& vectors = get_workspace().vectors;
  float *mean = vectors[width], *dual = vectors[2 * width];
  float probe_product = 0, fitted_probe_product = 0;
  for (size_t i = 0; i < size; ++i) {
    const float weight = weights[i] / total_weight;
    rows[i] = members[i]->vector;
    coefficients[i] = weight * members[i]->factor;
    probe_product += weight * members[i]->centred_cosine * members[i]->centred_norm;
    fitted_probe_product += weight * members[i]->fitted_cosine * members[i]->length;
  }
  std::fill_n(mean, width, 0.f);
  get_kernels().add_weighted_rows(coefficients, rows, size, width, mean);
  const float fitted_squared_norm = metric_.compute_squared_length(mean, 1, dual);
  for (size_t i = 0; i < width; ++i) mean[i] -= metric_.centre()[i];
  const float squared_norm = dot(mean, mean, width) + 1e-12f;

  Cohort& cohort = comparison.cohort;
  const float n = cohort.size = static_cast<float>(size);
  const auto compute_deviation = [&](size_t k) {
    return std::sqrt((std::max(squares[k] - sums[k] * sums[k] / n, 0.f) + 0.005f) / n);
  };
  cohort.cosine = clamp_cosine(probe_product / std::sqrt(squared_norm));
  cohort.fitted_cosine = clamp_cosine(fitted_probe_product / std::sqrt(fitted_squared_norm));
  cohort.score_mean = sums[0] / n, cohort.fitted_score_mean = sums[1] / n;
  cohort.score_deviation = compute_deviation(0), cohort.fitted_score_deviation = compute_deviation(1);

  // The last row is the centre, whose products turn the others into products of offsets.
  const size_t count = comparison.count;
  float products[kMaxCandidates + 1], fitted_products[kMaxCandidates + 1];
  for (size_t i = 0; i < count; ++i) rows[i] = candidates.items[i].vector;
  rows[count] = metric_.centre();
  get_kernels().compute_dots(mean, rows, count + 1, width, products);
  get_kernels().compute_dots(dual, rows, count + 1, width, fitted_products);
  for (size_t i = 0; i < count; ++i) {
    const Entry& entry = candidates.items[i];
    Match& match = comparison.matches[i];
    const float weight = candidate_weights[i] / total_weight;
    if (weight > 0.999f) continue;
    // Takes the candidate's own contribution out of the cohort's mean, in one of the two inner products.
    const auto score_locally = [weight](float cosine, float norm, float product, float probe_part,
                                        float cohort_squared_norm, float& cohort_cosine) {
      const float rest_norm =
          std::sqrt(std::max(cohort_squared_norm - weight * (2 * product - weight * norm * norm), 1e-12f));
      cohort_cosine = clamp_cosine((product / norm - weight * norm) / rest_norm);
      const float probe_cosine = clamp_cosine((probe_part - weight * cosine * norm) / rest_norm);
      return to_log_distance(1 - compute_partial_cosine(cosine, probe_cosine, cohort_cosine));
    };
    match.scores[kLocal] =
        score_locally(entry.centred_cosine, entry.centred_norm, entry.factor * products[i] - products[count],
                      probe_product, squared_norm, match.cohort_cosine);
    match.scores[kFittedLocal] = score_locally(
        entry.fitted_cosine, entry.length, entry.factor * fitted_products[i] - fitted_products[count],
        fitted_probe_product, fitted_squared_norm, match.fitted_cohort_cosine);
  }
}

Comparison Comparator::compare_probe(const Probe& probe, const ExcludedSlots& excluded, CandidatePool pool,
                                     const std::vector<Slot>& excluded_samples) const {
  const bool matches_identities = pool == CandidatePool::kIdentities;
  const Query query = prepare_query(probe);
  Entries identities, unsure;
  rank_identities(query, excluded, identities);
  // The unsure samples near an established identity are mostly its own, and would explain away its next
  // probe.
  const bool is_established = matches_identities && identities.count > 0 &&
                              identities_.members(identities.items[0].slot).size() >= kEstablishedSampleCount;
  if (!is_established) rank_unsure_samples(query, excluded_samples, pool, unsure);
  const Entries &candidates = matches_identities ? identities : unsure,
                &others = matches_identities ? unsure : identities;

  Comparison comparison;
  comparison.pool = pool;
  comparison.count = std::min(candidates.count, kMaxCandidates);
  for (size_t i = 0; i < comparison.count; ++i) {
    const Entry& entry = candidates.items[i];
    Match& match = comparison.matches[i];
    if (matches_identities) {
      const std::vector<Slot>& members = identities_.members(entry.slot);
      match = score_entry(query, entry, members.data(), members.size(),
                          identities_.recent_members(entry.slot).size());
      // A long run of matches does not make a labelled identity an automatic one.
      const size_t counted = std::min(members.size(), kEstablishedSampleCount);
      match.automatic_fraction = std::max(
          1 - static_cast<float>(identities_[entry.slot].labelled) / static_cast<float>(counted), 0.f);
    } else {
      match = score_entry(query, entry, &entry.slot, 1, 1);
      match.automatic_fraction = 1;
    }
  }
  write_neighbour_distances(candidates, comparison);
  write_cohort(candidates, others, comparison);
  comparison.has_other_pool = others.count > 0;
  if (others.count > 0) comparison.other_pool_score = to_log_distance(1 - others.items[0].fitted_cosine);

  const size_t follower_count = candidates.count - comparison.count;
  float depth =
      follower_count || !candidates.count ? 0 : candidates.items[comparison.count - 1].fitted_cosine;
  for (size_t i = comparison.count; i < candidates.count; ++i)
    depth += candidates.items[i].fitted_cosine / static_cast<float>(follower_count);
  const size_t width = samples_.width();
  const float* mean = metric_.mean();
  const float squared_length = query.length * query.length;
  comparison.probe_statistics[kRadius] =
      to_log_distance(probe.norm * probe.norm - 2 * dot(probe.mean, mean, width) + dot(mean, mean, width));
  comparison.probe_statistics[kFittedRadius] = to_log_distance(squared_length);
  comparison.probe_statistics[kDepth] = to_log_distance(1 - depth);
  comparison.probe_statistics[kCentredRadius] = to_log_distance(query.centred_squared_norm);
  comparison.probe_statistics[kNovelty] = to_log_distance(squared_length / query.centred_squared_norm);
  comparison.probe_sample_count = probe.sample_count;
  comparison.probe_recording_count = probe.recording_count;
  comparison.probe_variance = probe.compute_variance();
  if (probe.source != 0) comparison.source_group_count = metric_.count_source_groups(probe.source);
  return comparison;
}

}  // namespace gaitsdk
