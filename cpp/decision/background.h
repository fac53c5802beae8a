// Statistics of other people's embeddings, which stand in for those that a small gallery cannot measure.
#pragma once

#include "decision/cross_validation.h"

namespace gaitsdk {

// A background counts as at most this many samples in a metric, so that a growing gallery outweighs it.
constexpr float kMaxBackgroundWeight = 512;
// A gallery with this many identities ignores its background.
constexpr size_t kMaxIdentitiesWithBackground = 200;

// All floats. The layout is part of the BackgroundModel format.
struct BackgroundStatistics {
  EmbeddingStatistics embeddings;
  ScoreNormalization normalization;
};

struct Background {
  std::shared_ptr<const Metric> metric;
  ScoreNormalization normalization;
  // False if it was fitted elsewhere, so that the gallery's embeddings may be distributed differently.
  bool is_same_site;
  // Identifies the background in saved statistics.
  uint64_t checksum;
  size_t dimension;
};

}  // namespace gaitsdk
