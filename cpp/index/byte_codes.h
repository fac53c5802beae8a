// Projected vectors as 8-bit codes, for scans that need precision: of few rows, and of cluster centroids.
#pragma once

#include <vector>

#include "index/block_storage.h"
#include "index/selection.h"

namespace gaitsdk {

struct ByteVector {
  // The signed levels, as the words that ByteScan requires.
  std::vector<uint32_t> words;
  std::vector<float> decoded;
  int32_t sum = 0;
  float scale = 0;

  // `width` is a multiple of kFloatBlock. A query's `max_level` must not exceed kMaxByteQueryLevel.
  void assign(const float* vector, size_t width, int max_level = kMaxByteQueryLevel);
  float compute_squared_norm() const { return dot(decoded.data(), decoded.data(), decoded.size()); }
  // Returns the distance from `vector` to the decoded vector.
  float measure_error(const float* vector) const;
};

class ByteCodes : public BlockStorage<kByteColumnBytes> {
 public:
  using BlockStorage::BlockStorage;

  // Returns the quantized vector, which is valid until the next call.
  const ByteVector& encode_row(size_t row, const float* vector);
  // Scores the first `row_count` rows as (|query|^2 - |query - row|^2) / 2, for the decoded vectors.
  void score_rows(const ByteVector& query, size_t row_count, ScoreArray& scores) const;

 private:
  ByteVector quantized_;
};

}  // namespace gaitsdk
