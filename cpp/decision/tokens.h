// The default decision model's input: one token for the probe, then one for each candidate. Features are
// distances relative to the gallery's score normalization, so they are independent of the backbone and the
// dimension.
#pragma once

#include "decision/background.h"

namespace gaitsdk {

constexpr size_t kTokenCount = 1 + kMaxCandidates;
// Each version of the tokens extends the previous one, so a model reads as many features as it was trained
// on.
constexpr int kTokensVersion = 2;

// A token is two blocks: that of version 1, and the extension. Each has features of the candidate, of the
// probe and of the gallery, in that order.
struct BlockLayout {
  size_t candidate_count, probe_count, gallery_count;

  constexpr size_t size() const { return candidate_count + probe_count + gallery_count; }
};
constexpr BlockLayout kBaseBlock{36, 3, 25}, kExtensionBlock{36, 15, 13};
constexpr size_t kFeatureCount = kBaseBlock.size() + kExtensionBlock.size();

constexpr bool is_gallery_feature(size_t feature) {
  return feature < kBaseBlock.size() ? feature >= kBaseBlock.size() - kBaseBlock.gallery_count
                                     : feature >= kFeatureCount - kExtensionBlock.gallery_count;
}

class TokenWriter {
 public:
  // `background` may be null.
  TokenWriter(const Identities& identities, size_t dimension, const EmbeddingStatistics& statistics,
              const ScoreNormalization& normalization, const Background* background);

  // Writes kTokenCount rows of kFeatureCount. The rows of missing candidates are zero.
  void write(const Comparison& comparison, float* out) const;

 private:
  void write_base_candidate(const Comparison& comparison, size_t rank, float* out) const;
  void write_extension_candidate(const Comparison& comparison, size_t rank, float* out) const;
  void write_extension_probe(const Comparison& comparison, float* out) const;

  // `background_` has zero counts if there is none.
  ScoreNormalization gallery_, background_;
  float log_total_variance_, log_pooled_variance_;
  std::array<float, kBaseBlock.gallery_count> base_features_;
  std::array<float, kExtensionBlock.gallery_count> extension_features_{};
};

}  // namespace gaitsdk
