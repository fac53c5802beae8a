// Scores a probe against its nearest candidates: as given, in the gallery's metric, and relative to its
// cohort.
//
// The cohort is the identities and unsure samples nearest to the probe. What the probe shares with all of
// them, such as the offset of a camera, is no evidence for any one.
#pragma once

#include <array>
#include <atomic>

#include "decision/metric.h"
#include "decision/probe.h"
#include "index/index.h"

namespace gaitsdk {

constexpr size_t kMaxCandidates = 6;

// Each is the log of a distance, except kDifferenceNovelty. Novelty is the log of the ratio of a vector's
// squared length in the metric to its plain one; it is high in directions that the gallery has not seen.
// The order is part of the BackgroundModel format.
enum Score {
  kMean,
  kNearest,
  kFittedMean,
  kFittedNearest,
  kFittedEuclidean,
  kSpreadNormalized,
  kCentred,
  kDifferenceNovelty,
  kLocal,
  kFittedLocal,
  kScoreCount
};
using Scores = std::array<float, kScoreCount>;

struct Match {
  // An identity's slot, or an unsure sample's.
  Slot slot = kNoSlot;
  Scores scores{};
  // The cosine distance to the candidate's mean.
  float distance = 0;
  float sample_count = 0, automatic_fraction = 0, recordings_per_sample = 1;
  // The fractions of its samples that are known to come from the probe's source, and from another.
  float same_source_fraction = 0, other_source_fraction = 0;
  // Logs: the candidate's variance over the gallery's, its squared length in the metric, its novelty, and its
  // distance to the nearest other candidate.
  float spread = 0, radius = 0, novelty = 0, neighbour_distance = 0;
  // The log of the mean cosine distance of the probe's samples to the candidate's mean.
  float mean_sample_distance = 0;
  // Its cosines with the rest of the cohort.
  float cohort_cosine = 0, fitted_cohort_cosine = 0;
};

// Logs: the probe's squared distance from the mean, its squared length in the metric, its distance to the
// identities that follow the candidates, its squared distance from the centre, and its novelty.
// The order is part of the BackgroundModel format.
enum ProbeStatistic { kRadius, kFittedRadius, kDepth, kCentredRadius, kNovelty, kProbeStatisticCount };

struct Cohort {
  float size = 0;
  // The probe's cosines with the cohort's weighted mean.
  float cosine = 0, fitted_cosine = 0;
  // Of the probe's kCentred and kFittedMean scores with the members.
  float score_mean = 0, score_deviation = 1, fitted_score_mean = 0, fitted_score_deviation = 1;
};

// Which of the two kinds of entry are the candidates. The other kind only joins the cohort.
enum class CandidatePool { kIdentities, kUnsureSamples };

struct Comparison {
  std::array<Match, kMaxCandidates> matches;
  size_t count = 0;
  std::array<float, kProbeStatisticCount> probe_statistics{};
  Cohort cohort;
  CandidatePool pool = CandidatePool::kIdentities;
  // The best kFittedMean score in the other pool, if that has any entry.
  bool has_other_pool = false;
  float other_pool_score = 0;
  float probe_sample_count = 1, probe_recording_count = 1, probe_variance = 0;
  // How many identities and unsure samples the fit saw from the probe's source; negative if that is unknown.
  float source_group_count = -1;
};

class Comparator {
 public:
  Comparator(const Samples& samples, const Identities& identities, const Index& index, Metric metric);

  const Metric& metric() const { return metric_; }
  // `excluded` holds identities, and `excluded_samples` sorted slots of unsure samples.
  Comparison compare_probe(const Probe& probe, const ExcludedSlots& excluded,
                           CandidatePool pool = CandidatePool::kIdentities,
                           const std::vector<Slot>& excluded_samples = {}) const;
  // Scores the probe against some samples as if they were one identity, with no cohort.
  Match compare_with_samples(const Probe& probe, const std::vector<Slot>& members) const;

  // Invalidates the cached lengths of the changed samples and identities.
  void invalidate_lengths(const std::vector<Slot>& samples, const std::vector<Slot>& identities);
  // Fills the length cache, which decisions otherwise fill on demand.
  void precompute_lengths() const;

 private:
  // A length in the metric, or zero until it is needed. Readers fill it in parallel, all with the same value.
  struct CachedLength {
    CachedLength() = default;
    CachedLength(const CachedLength& other) : value(other.value.load(std::memory_order_relaxed)) {}
    mutable std::atomic<float> value{0};
  };
  struct Query;
  struct Entry;
  struct Entries;

  Query prepare_query(const Probe& probe) const;
  void rank_identities(const Query& query, const ExcludedSlots& excluded, Entries& out) const;
  void rank_unsure_samples(const Query& query, const std::vector<Slot>& excluded, CandidatePool pool,
                           Entries& out) const;
  void measure_entries(const Query& query, Entry* entries, size_t count) const;
  Match score_entry(const Query& query, const Entry& entry, const Slot* members, size_t member_count,
                    size_t averaged_count) const;
  void write_neighbour_distances(const Entries& candidates, Comparison& comparison) const;
  void write_cohort(const Entries& candidates, const Entries& others, Comparison& comparison) const;
  float get_length(const CachedLength& cached, const float* vector, float factor) const;
  float get_sample_length(Slot sample) const;
  float get_mean_length(Slot identity) const;

  const Samples& samples_;
  const Identities& identities_;
  const Index& index_;
  Metric metric_;
  float centre_squared_norm_;
  std::vector<CachedLength> sample_lengths_, mean_lengths_;
};

}  // namespace gaitsdk
