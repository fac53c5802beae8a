#include "index/byte_codes.h"

#include <cmath>

namespace gaitsdk {

void ByteVector::assign(const float* vector, size_t width, int max_level) {
  words.resize(width / kColumnDimensions);
  decoded.resize(width);
  const float step = scale =
                  std::max(find_max_magnitude(vector, width), 1e-12f) / static_cast<float>(max_level),
              factor = 1 / step;
  // Words are little-endian, as on every supported CPU.
  auto* __restrict levels = reinterpret_cast<int8_t*>(words.data());
  float* __restrict values = decoded.data();
  int32_t total = 0;
  for (size_t i = 0; i < width; ++i) {
    const int32_t level = round_level(vector[i] * factor);
    levels[i] = static_cast<int8_t>(level);
    values[i] = static_cast<float>(level) * step;
    total += level;
  }
  sum = total;
}

float ByteVector::measure_error(const float* vector) const {
  thread_local AlignedMatrix<float> buffer(1);
  const size_t width = decoded.size();
  buffer.grow(width);
  float* __restrict errors = buffer[0];
  for (size_t i = 0; i < width; ++i) errors[i] = vector[i] - decoded[i];
  return std::sqrt(dot(errors, errors, width));
}

const ByteVector& ByteCodes::encode_row(size_t row, const float* vector) {
  while (row >= block_count() * kBlockRows) append_block();
  quantized_.assign(vector, round_up(column_count() * kColumnDimensions, kFloatBlock), 127);
  for (size_t column = 0; column < column_count(); ++column) {
    const uint32_t codes = quantized_.words[column] ^ 0x80808080;
    std::memcpy(get_codes(row, column), &codes, sizeof codes);
  }
  set_header(row, quantized_.scale, -quantized_.compute_squared_norm() / 2);
  return quantized_;
}

void ByteCodes::score_rows(const ByteVector& query, size_t row_count, ScoreArray& scores) const {
  const size_t padded_count = round_up(row_count, kBlockRows);
  scores.truncate(0);
  get_kernels().score_byte_blocks({query.words.data(), query.sum, query.scale, data(), column_count()},
                                  padded_count / kBlockRows, scores.extend(padded_count));
  scores.truncate(row_count);
  scores.write_padding();
}

}  // namespace gaitsdk
