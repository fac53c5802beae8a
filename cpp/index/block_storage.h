// Quantized rows in the block layout of simd/kernels.h. All blocks share one allocation, so that a scan
// benefits from huge pages.
#pragma once

#include "index/ranking.h"
#include "storage/aligned_matrix.h"

namespace gaitsdk {

// Magnitudes order like their bits, and compilers vectorise a maximum of integers but not one of floats.
inline float find_max_magnitude(const float* values, size_t count) {
  int32_t max_bits = 0;
  for (size_t i = 0; i < count; ++i) {
    int32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    max_bits = std::max(max_bits, bits & 0x7FFFFFFF);
  }
  float magnitude;
  std::memcpy(&magnitude, &max_bits, sizeof magnitude);
  return magnitude;
}

// Rounds a value in [-128, 128]. Truncating a positive number rounds down.
inline int32_t round_level(float value) { return static_cast<int32_t>(value + 128.5f) - 128; }

template <size_t kColumnBytes>
class BlockStorage {
 public:
  explicit BlockStorage(size_t dimension)
      : column_count_(round_up(dimension, kColumnDimensions) / kColumnDimensions),
        blocks_(sizeof(BlockHeader) + column_count_ * kColumnBytes) {}

  size_t block_count() const { return blocks_.rows(); }
  // The new block's rows are empty.
  void append_block() {
    blocks_.grow(block_count() + 1);
    std::fill_n(get_header((block_count() - 1) * kBlockRows).biases, kBlockRows, kWorstScore);
  }

  // Overwrites row `to`, and leaves row `from` empty. An empty row has the worst score.
  void move_row(size_t from, size_t to) {
    for (size_t column = 0; column < column_count_; ++column) {
      std::memmove(get_codes(to, column), get_codes(from, column), kRowBytes);
      std::memset(get_codes(from, column), 0, kRowBytes);
    }
    set_header(to, get_header(from).scales[from % kBlockRows], get_header(from).biases[from % kBlockRows]);
    set_header(from, 0, kWorstScore);
  }
  void clear_row(size_t row) { move_row(row, row); }

 protected:
  size_t column_count() const { return column_count_; }
  const uint8_t* data() const { return blocks_[0]; }
  uint8_t* get_codes(size_t row, size_t column) {
    return blocks_[row / kBlockRows] + sizeof(BlockHeader) + column * kColumnBytes +
           row % kBlockRows * kRowBytes;
  }
  void set_header(size_t row, float scale, float bias) {
    get_header(row).scales[row % kBlockRows] = scale;
    get_header(row).biases[row % kBlockRows] = bias;
  }

 private:
  static constexpr size_t kRowBytes = kColumnBytes / kBlockRows;

  BlockHeader& get_header(size_t row) { return *reinterpret_cast<BlockHeader*>(blocks_[row / kBlockRows]); }

  size_t column_count_;
  AlignedMatrix<uint8_t> blocks_;
};

}  // namespace gaitsdk
