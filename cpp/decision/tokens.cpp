#include "decision/tokens.h"

#include <algorithm>
#include <cmath>

namespace gaitsdk {
namespace {

// More samples of an identity than this add nothing.
constexpr float kMaxLogSampleCount = 5;
// Means use only recent samples, so a long history must not look like more evidence than this.
constexpr size_t kMaxSamplesPerIdentity = 16;

// Linear near zero and a square root for large values, which keeps inputs within the training range.
float compress(float value) { return value / std::sqrt(4 + std::abs(value)); }

void compress_range(float* first, float* last) { std::transform(first, last, first, compress); }

float log_count(size_t count) { return std::log(static_cast<float>(std::max<size_t>(count, 1))); }

float compute_fraction(size_t numerator, size_t denominator) {
  return static_cast<float>(numerator) / static_cast<float>(std::max<size_t>(denominator, 1));
}

float standardize(float value, const ScoreDistribution& distribution) {
  return (value - distribution.mean) / distribution.deviation;
}

float log_deviation(const ScoreDistribution& distribution) { return std::log(distribution.deviation) / 2; }

float has_both_kinds(const ScoreNormalization& scores) {
  return scores.non_mated_count > 0 && scores.mated_count > 0;
}

float compute_separation(const ScoreNormalization& scores, Score score) {
  const ScoreDistribution &non_mated = scores.non_mated[score], &mated = scores.mated[score];
  return has_both_kinds(scores) *
         compress(2 * (non_mated.mean - mated.mean) / (non_mated.deviation + mated.deviation));
}

float compute_gap(const ScoreNormalization& scores, Score score) {
  return has_both_kinds(scores) * compress(2 * (scores.non_mated[score].mean - scores.mated[score].mean));
}

float compute_tail(const ScoreNormalization& scores, Score score) {
  return compress(standardize(scores.last_candidate[score], scores.non_mated[score]));
}

float compress_log_ratio(float value, float reference) {
  return value > 0 && reference > 0 ? compress(3 * std::log(value / reference)) : 0;
}

}  // namespace

TokenWriter::TokenWriter(const Identities& identities, size_t dimension,
                         const EmbeddingStatistics& statistics, const ScoreNormalization& normalization,
                         const Background* background)
    : gallery_(normalization),
      background_(background ? background->normalization : ScoreNormalization{}),
      log_total_variance_(statistics.total_variance > 0 ? std::log(statistics.total_variance) : 0),
      log_pooled_variance_(std::log(statistics.pooled_variance + 1e-6f)) {
  const size_t identity_count = identities.active_slots().size(),
               sample_count = identities.assigned_sample_count();
  const size_t unsure_count = identities.members(kUnassigned).size();
  base_features_ = {
      log_count(identity_count) / 4,
      compute_fraction(2, identity_count),
      (log_count(std::min(sample_count, kMaxSamplesPerIdentity * identity_count)) -
       log_count(identity_count)) /
          2,
      log_count(dimension) / 2 - 2,
      std::max(1 - compute_fraction(identities.labelled_sample_count(),
                                    std::min(sample_count, kMaxSamplesPerIdentity * identity_count)),
               0.f),
      compute_fraction(2 * unsure_count, unsure_count + sample_count),
      gallery_.non_mated_count > 0 ? 1.f : 0.f,
      2 / std::sqrt(1 + gallery_.mated_count),
      compress(log_total_variance_),
      std::log(statistics.effective_dimension) / 2,
      std::log1p(statistics.within_degrees_of_freedom / static_cast<float>(dimension)),
      compute_separation(gallery_, kMean),
      compute_separation(gallery_, kNearest),
      compute_separation(gallery_, kFittedMean),
      statistics.is_one_sided,
      compute_gap(gallery_, kMean),
      compute_gap(gallery_, kNearest),
      compute_gap(gallery_, kFittedMean),
      log_deviation(gallery_.non_mated[kMean]),
      log_deviation(gallery_.non_mated[kFittedMean]),
      log_deviation(gallery_.mated[kMean]),
      log_deviation(gallery_.mated[kFittedMean]),
      compute_tail(gallery_, kMean),
      compute_tail(gallery_, kFittedMean),
      gallery_.non_mated[kFittedMean].mean,
  };
  if (background) {
    const EmbeddingStatistics& expected = background->metric->statistics();
    extension_features_ = {
        0,
        1,
        background->is_same_site ? 0.f : 1.f,
        std::log(std::max(background_.non_mated_count, 1.f)) / 2 - 1.5f,
        background_.mated_count > 0 ? background_.inverse_sample_count : -1,
        compute_separation(background_, kFittedMean),
        compute_separation(background_, kMean),
        compute_gap(background_, kFittedMean),
        log_deviation(background_.non_mated[kFittedMean]),
        compute_tail(background_, kFittedMean),
        compress_log_ratio(statistics.centre_shift, 1),
        compress_log_ratio(statistics.within_variance, expected.within_variance),
        compress_log_ratio(statistics.total_variance, expected.total_variance),
    };
  }
  extension_features_[0] = log_count(1 + unsure_count) / 4;
}

void TokenWriter::write_base_candidate(const Comparison& comparison, size_t rank, float* out) const {
  const Match& match = comparison.matches[rank];
  const float has_non_mated = gallery_.non_mated_count > 0, has_mated = gallery_.mated_count > 0;
  const float has_competitors = comparison.count > 1;
  Scores best_other;
  best_other.fill(10);
  for (size_t other = 0; other < comparison.count; ++other)
    for (size_t score = 0; score <= kSpreadNormalized && other != rank; ++score)
      best_other[score] = std::min(best_other[score], comparison.matches[other].scores[score]);

  *out++ = 1;
  *out++ = 0;
  float* const compressed = out;
  for (size_t score = 0; score <= kSpreadNormalized; ++score) {
    const float value = match.scores[score];
    *out++ = has_non_mated * standardize(value, gallery_.non_mated[score]);
    *out++ = has_mated * standardize(value, gallery_.mated[score]);
    *out++ = has_competitors * (value - best_other[score]) / gallery_.non_mated[score].deviation;
  }
  for (Score score : {kMean, kNearest, kFittedMean}) {
    *out++ = match.scores[score];
    *out++ = has_non_mated * 4 * (match.scores[score] - gallery_.non_mated[score].mean);
  }
  *out++ = has_mated * 4 * (match.scores[kNearest] - gallery_.mated[kNearest].mean);
  *out++ = 4 * (match.radius - comparison.probe_statistics[kFittedRadius]);
  *out++ = has_competitors * standardize(match.neighbour_distance, gallery_.non_mated[kMean]);
  *out++ = has_competitors * 4 * (match.neighbour_distance - match.scores[kMean]);
  *out++ = 4 * match.spread;
  *out++ = 2 * (match.scores[kNearest] - log_total_variance_);
  compress_range(compressed, out);
  *out++ = std::min(std::log(match.sample_count), kMaxLogSampleCount) / 2;
  *out++ = 1 / match.sample_count;
  *out++ = match.automatic_fraction;
  *out++ = 1 - match.recordings_per_sample;
}

void TokenWriter::write_extension_candidate(const Comparison& comparison, size_t rank, float* out) const {
  const Match& match = comparison.matches[rank];
  const Scores& scores = match.scores;
  const Cohort& cohort = comparison.cohort;
  const float has_non_mated = gallery_.non_mated_count > 0, has_mated = gallery_.mated_count > 0;
  const float has_cohort = cohort.size > 0;
  float* const first = out;
  for (Score score : {kCentred, kLocal, kFittedLocal}) {
    *out++ = 3 * scores[score];
    *out++ = has_non_mated * standardize(scores[score], gallery_.non_mated[score]);
  }
  *out++ = has_mated * standardize(scores[kCentred], gallery_.mated[kCentred]);
  *out++ = has_mated * standardize(scores[kFittedLocal], gallery_.mated[kFittedMean]);
  *out++ = has_mated * standardize(scores[kDifferenceNovelty], gallery_.mated[kDifferenceNovelty]);
  *out++ = has_non_mated * standardize(match.novelty, gallery_.probe_statistics[kNovelty]);
  *out++ = 4 * (scores[kDifferenceNovelty] - comparison.probe_statistics[kNovelty]);
  *out++ = 4 * match.cohort_cosine;
  *out++ = 4 * match.fitted_cohort_cosine;
  *out++ = has_cohort * (scores[kCentred] - cohort.score_mean) / cohort.score_deviation / 2;
  *out++ = has_cohort * (scores[kFittedMean] - cohort.fitted_score_mean) / cohort.fitted_score_deviation / 2;
  *out++ = has_cohort * 4 * (scores[kFittedMean] - cohort.fitted_score_mean);
  *out++ = comparison.has_other_pool ? 6 * (scores[kFittedMean] - comparison.other_pool_score) : 0;
  *out++ = has_non_mated * standardize(match.mean_sample_distance, gallery_.non_mated[kMean]);
  *out++ = 2 * match.same_source_fraction;
  *out++ = 2 * match.other_source_fraction;
  if (background_.non_mated_count > 0) {
    const float has_background_mated = background_.mated_count > 0;
    for (Score score : {kMean, kNearest, kFittedMean, kFittedNearest, kFittedEuclidean, kCentred}) {
      *out++ = standardize(scores[score], background_.non_mated[score]);
      *out++ = has_background_mated * standardize(scores[score], background_.mated[score]);
    }
    *out++ = 4 * (scores[kFittedMean] - background_.non_mated[kFittedMean].mean);
    *out++ = 4 * (scores[kMean] - background_.non_mated[kMean].mean);
    *out++ = standardize(match.novelty, background_.probe_statistics[kNovelty]);
    *out++ =
        has_background_mated * standardize(scores[kDifferenceNovelty], background_.mated[kDifferenceNovelty]);
  }
  compress_range(first, first + kExtensionBlock.candidate_count);
}

void TokenWriter::write_extension_probe(const Comparison& comparison, float* out) const {
  const Cohort& cohort = comparison.cohort;
  const float has_background = background_.non_mated_count > 0;
  const float log_variance = std::log(comparison.probe_variance + 1e-6f);
  const float is_group = comparison.probe_sample_count > 1.01f;
  float* const first = out;
  *out++ = gallery_.non_mated_count > 0
               ? standardize(comparison.probe_statistics[kNovelty], gallery_.probe_statistics[kNovelty])
               : 0;
  for (ProbeStatistic statistic : {kNovelty, kCentredRadius, kFittedRadius})
    *out++ = has_background *
             standardize(comparison.probe_statistics[statistic], background_.probe_statistics[statistic]);
  *out++ = 4 * cohort.cosine;
  *out++ = 4 * cohort.fitted_cosine;
  *out++ = 2 * comparison.probe_statistics[kCentredRadius];
  *out++ = is_group * 3 * (log_variance - log_pooled_variance_);
  *out++ = is_group * 2 * (log_variance - comparison.probe_statistics[kCentredRadius]);
  compress_range(first, out);
  *out++ = 2 / (1 + cohort.size);
  *out++ = comparison.has_other_pool;
  *out++ = comparison.pool == CandidatePool::kUnsureSamples;
  *out++ = 2 * (1 - 1 / comparison.probe_sample_count);
  *out++ = 2 * (1 - 1 / comparison.probe_recording_count);
  *out++ = comparison.source_group_count < 0 ? 0 : 2 / std::sqrt(1 + comparison.source_group_count);
}

void TokenWriter::write(const Comparison& comparison, float* out) const {
  constexpr size_t kBaseEnd = kBaseBlock.size(), kBaseShared = kBaseBlock.candidate_count;
  constexpr size_t kExtensionShared = kBaseEnd + kExtensionBlock.candidate_count;
  std::fill(out, out + kTokenCount * kFeatureCount, 0.f);
  out[0] = out[1] = 1;
  for (size_t statistic = 0; statistic < kBaseBlock.probe_count && gallery_.non_mated_count > 0; ++statistic)
    out[kBaseShared + statistic] =
        compress(standardize(comparison.probe_statistics[statistic], gallery_.probe_statistics[statistic]));
  std::copy_backward(base_features_.begin(), base_features_.end(), out + kBaseEnd);
  write_extension_probe(comparison, out + kExtensionShared);
  std::copy_backward(extension_features_.begin(), extension_features_.end(), out + kFeatureCount);
  for (size_t rank = 0; rank < comparison.count; ++rank) {
    float* token = out + (1 + rank) * kFeatureCount;
    write_base_candidate(comparison, rank, token);
    std::copy(out + kBaseShared, out + kBaseEnd, token + kBaseShared);
    write_extension_candidate(comparison, rank, token + kBaseEnd);
    std::copy(out + kExtensionShared, out + kFeatureCount, token + kExtensionShared);
  }
}

}  // namespace gaitsdk
