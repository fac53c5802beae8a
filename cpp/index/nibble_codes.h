// Projected rows as 4-bit codes of their offsets from a centroid.
#pragma once

#include <vector>

#include "index/block_storage.h"

namespace gaitsdk {

// A projected query in the form that NibbleScan requires.
struct NibbleQuery {
  std::vector<uint32_t> words;
  std::vector<int16_t> initial_sums;
  float scale = 0;

  void assign(const float* projected, size_t dimension);
};

class NibbleCodes : public BlockStorage<kNibbleColumnBytes> {
 public:
  explicit NibbleCodes(size_t dimension);

  void encode_row(size_t row, const float* projected, const float* centroid);
  // With offset query . centroid - |centroid|^2 / 2, a score estimates (|query|^2 - |query - row|^2) / 2.
  void score_blocks(const NibbleQuery& query, const uint32_t* blocks, const float* offsets, size_t count,
                    float* scores, float* maxima) const {
    get_kernels().score_nibble_blocks(
        {query.words.data(), query.initial_sums.data(), query.scale, data(), column_count()}, blocks, offsets,
        count, scores, maxima);
  }

 private:
  std::vector<float> offsets_, decoded_;
  std::vector<uint8_t> levels_;
};

}  // namespace gaitsdk
