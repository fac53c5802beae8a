// The inner loops, compiled once for each instruction set and chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gaitsdk {

// Rows are padded with zeros to these multiples, so no kernel has a tail loop.
constexpr size_t kFloatBlock = 16;

// A block holds the quantized values of kBlockRows rows, transposed so that a scan needs no horizontal sums.
// It is a BlockHeader followed by one column for every kColumnDimensions dimensions.
constexpr size_t kBlockRows = 32, kColumnDimensions = 4;

struct BlockHeader {
  float scales[kBlockRows], biases[kBlockRows];
};

// 8-bit codes. A column has four bytes for each row, and a code c stands for (c - 128) * scale.
constexpr size_t kByteColumnBytes = 4 * kBlockRows;
// With this limit, a sum of two products cannot saturate 16 bits.
constexpr int kMaxByteQueryLevel = 64;

// A row's score is query_scale * dot * scale + bias.
struct ByteScan {
  // A word of four signed bytes for each column.
  const uint32_t* query;
  int32_t query_sum;
  float query_scale;
  const uint8_t* blocks;
  size_t column_count;
};

// 4-bit codes. A column has two bytes for each row: the first two dimensions are in their low nibbles, and
// the other two in their high nibbles. A code c stands for (c - 7.5) * scale.
constexpr size_t kNibbleColumnBytes = 2 * kBlockRows;
// Products are summed in 16 bits over this many columns. The query must be scaled so that the sum fits.
constexpr size_t kChunkColumns = 64;

// A row's score is query_scale * dot * scale + bias + the block's offset.
struct NibbleScan {
  // Two words for each column. A word holds the signed bytes of two dimensions, twice.
  const uint32_t* query;
  // For each chunk, -7.5 times the sum of its query values.
  const int16_t* initial_sums;
  float query_scale;
  const uint8_t* blocks;
  size_t column_count;
};

struct Kernels {
  const char* name;
  // out[i] = query . rows[i]
  void (*compute_dots)(const float* query, const float* const* rows, size_t count, size_t length, float* out);
  // out += the sum of weights[i] * rows[i]
  void (*add_weighted_rows)(const float* weights, const float* const* rows, size_t count, size_t length,
                            float* out);
  float (*max)(const float* values, size_t length);
  // Returns the index of the first maximum.
  size_t (*argmax)(const float* values, size_t length);
  // Writes kBlockRows scores for each of the first `count` blocks.
  void (*score_byte_blocks)(const ByteScan& scan, size_t count, float* scores);
  // Writes kBlockRows scores and their maximum for each of the blocks in `indices`.
  void (*score_nibble_blocks)(const NibbleScan& scan, const uint32_t* indices, const float* offsets,
                              size_t count, float* scores, float* maxima);
  size_t (*count_greater)(const float* values, size_t length, float threshold);
  // out[i] = the number of the `length` values that exceed values[i], for i below `count`
  void (*compute_ranks)(const float* values, size_t length, size_t count, uint32_t* out);
  // Writes `base` plus the index of each value in (low, high], and returns their count.
  size_t (*select_range)(const float* values, size_t length, float low, float high, uint32_t base,
                         uint32_t* out);
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;

}  // namespace gaitsdk
