#include "index/nibble_codes.h"

#include <cmath>

namespace gaitsdk {
namespace {

constexpr size_t kChunkDimensions = kChunkColumns * kColumnDimensions;
// A code's magnitude is at most 7.5, and rounding adds at most 0.5 to each query magnitude.
constexpr float kMaxChunkMagnitude = 32767 / 7.5f - kChunkDimensions / 2 - 1;

}  // namespace

void NibbleQuery::assign(const float* projected, size_t dimension) {
  const size_t length = round_up(dimension, kColumnDimensions);
  scale = std::max(find_max_magnitude(projected, length), 1e-12f) / 127;
  // The Cauchy-Schwarz inequality bounds a chunk's sum of magnitudes.
  for (size_t first = 0; first < length; first += kChunkDimensions) {
    const size_t count = std::min(length - first, kChunkDimensions);
    const float squared_norm = dot(projected + first, projected + first, round_up(count, kFloatBlock));
    scale = std::max(scale, std::sqrt(squared_norm * static_cast<float>(count)) / kMaxChunkMagnitude);
  }
  const float factor = 1 / scale;
  words.resize(length / 2);
  initial_sums.clear();
  uint32_t* __restrict out = words.data();
  for (size_t first = 0; first < length; first += kChunkDimensions) {
    int32_t sum = 0;
    for (size_t i = first / 2, end = std::min(length, first + kChunkDimensions) / 2; i < end; ++i) {
      const int32_t a = round_level(projected[2 * i] * factor),
                    b = round_level(projected[2 * i + 1] * factor);
      const auto pair = static_cast<uint32_t>((a & 255) | (b & 255) << 8);
      out[i] = pair | pair << 16;
      sum += a + b;
    }
    initial_sums.push_back(static_cast<int16_t>(-15 * sum / 2));
  }
}

NibbleCodes::NibbleCodes(size_t dimension)
    : BlockStorage(dimension),
      offsets_(round_up(dimension, kFloatBlock)),
      decoded_(offsets_.size()),
      levels_(round_up(dimension, kColumnDimensions)) {}

void NibbleCodes::encode_row(size_t row, const float* projected, const float* centroid) {
  const size_t width = offsets_.size(), length = levels_.size();
  float* __restrict offsets = offsets_.data();
  float* __restrict decoded = decoded_.data();
  uint8_t* __restrict levels = levels_.data();
  for (size_t i = 0; i < width; ++i) offsets[i] = projected[i] - centroid[i];
  // The largest offset falls just inside the outermost of the 16 intervals.
  const float scale = std::max(find_max_magnitude(offsets, width), 1e-12f) / 7.999f, factor = 1 / scale;
  for (size_t i = 0; i < length; ++i) {
    const auto level = static_cast<int32_t>(offsets[i] * factor + 8);
    levels[i] = static_cast<uint8_t>(level);
    decoded[i] = (static_cast<float>(level) - 7.5f) * scale;
  }
  uint8_t* codes = get_codes(row, 0);
  for (size_t i = 0; i < length; i += kColumnDimensions, codes += kNibbleColumnBytes)
    for (size_t j = 0; j < 2; ++j) codes[j] = static_cast<uint8_t>(levels[i + j] | levels[i + j + 2] << 4);
  const float* rows[2] = {centroid, decoded};
  float products[2];
  get_kernels().compute_dots(decoded, rows, 2, width, products);
  // Rounding adds scale^2 / 12 in each dimension to the expected squared distance from any query.
  const float rounding = static_cast<float>(length) * scale * scale / 12;
  set_header(row, scale, (rounding - products[1]) / 2 - products[0]);
}

}  // namespace gaitsdk
