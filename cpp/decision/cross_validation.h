// Estimates the scores of mated and non-mated probes from the gallery's own identities. Each is scored in a
// metric that was fitted without it, or it would score better than any real probe.
#pragma once

#include <vector>

#include "decision/comparison.h"

namespace gaitsdk {

struct ScoreDistribution {
  float mean = 0, deviation = 1;
};

// Contains only floats, so it is serialized without padding.
struct ScoreNormalization {
  // Of a non-mated probe's best score, and of a mated probe's score with its own identity.
  std::array<ScoreDistribution, kScoreCount> non_mated, mated;
  // The mean scores of a non-mated probe's last candidate.
  Scores last_candidate{};
  std::array<ScoreDistribution, kProbeStatisticCount> probe_statistics;
  // How many identities supplied each kind of probe.
  float non_mated_count = 0, mated_count = 0;
  // The fraction of the identities to which the user assigned a sample.
  float labelled_fraction = 0;
  // The mean of 1 / sample count over the identities that mated probes were scored with.
  float inverse_sample_count = 1;
};

struct CrossValidationResult {
  ScoreNormalization normalization;
  std::vector<Comparison> non_mated;
};

class CrossValidator {
 public:
  // `prior` and `max_weight` are as for `Metric::compute_scatter`.
  CrossValidator(const Samples& samples, const Identities& identities, const Index& index,
                 std::shared_ptr<const Metric> prior, float max_weight);

  Scatter compute_scatter(const ExcludedSlots& held_out = {}) const;
  Metric fit_metric(const ExcludedSlots& held_out = {}) const;
  CrossValidationResult cross_validate() const;

 private:
  std::vector<Slot> choose_samples(const std::vector<Slot>& members, size_t max_count) const;
  std::vector<Slot> find_independent_samples(Slot probe, const float* normalized) const;

  const Samples& samples_;
  const Identities& identities_;
  const Index& index_;
  std::shared_ptr<const Metric> prior_;
  float max_weight_;
  // A bounded number of identities, in an order that depends only on their ids.
  std::vector<Slot> sampled_identities_;
};

}  // namespace gaitsdk
