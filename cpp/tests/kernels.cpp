// Compares each kernel with a scalar reference loop.
#include <cmath>
#include <numeric>

#include "tests/check.h"

namespace gaitsdk {
namespace {

void check_float_kernels(std::mt19937& rng, size_t count, size_t length) {
  std::normal_distribution<float> normal;
  std::vector<float> values((count + 1) * length), weights(count), products(count), combined(length, 1);
  for (float& value : values) value = normal(rng);
  for (float& weight : weights) weight = normal(rng);
  const float* query = &values[count * length];
  std::vector<const float*> rows;
  for (size_t row = 0; row < count; ++row) rows.push_back(&values[row * length]);

  get_kernels().compute_dots(query, rows.data(), count, length, products.data());
  for (size_t row = 0; row < count; ++row)
    CHECK(std::abs(products[row] - std::inner_product(query, query + length, rows[row], 0.0)) < 1e-3);
  get_kernels().add_weighted_rows(weights.data(), rows.data(), count, length, combined.data());
  for (size_t i = 0; i < length; ++i) {
    double expected = 1;
    for (size_t row = 0; row < count; ++row) expected += weights[row] * rows[row][i];
    CHECK(std::abs(combined[i] - expected) < 1e-4);
  }
  const float* maximum = std::max_element(query, query + length);
  CHECK(get_kernels().max(query, length) == *maximum);
  CHECK(query + get_kernels().argmax(query, length) == maximum);
}

void check_selection_kernels(std::mt19937& rng, size_t length) {
  std::vector<float> values(length);
  for (float& value : values) value = rng() % 8 ? static_cast<float>(rng() % 40) : kWorstScore;
  const auto count_above = [&](float threshold) {
    return static_cast<size_t>(
        std::count_if(values.begin(), values.end(), [&](float x) { return x > threshold; }));
  };
  CHECK(get_kernels().count_greater(values.data(), length, 20) == count_above(20));
  std::vector<uint32_t> actual(length), expected;
  get_kernels().compute_ranks(values.data(), length, length, actual.data());
  for (uint32_t i = 0; i < length; ++i) {
    CHECK(actual[i] == count_above(values[i]));
    if (values[i] > 10 && values[i] <= 30) expected.push_back(7 + i);
  }
  actual.resize(get_kernels().select_range(values.data(), length, 10, 30, 7, actual.data()));
  CHECK(actual == expected);
}

// With `is_extreme`, nearly all values have the largest magnitude and one sign, which maximizes the integer
// sums.
AlignedMatrix<float> draw_rows(std::mt19937& rng, size_t count, size_t dimension, bool is_extreme) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  AlignedMatrix<float> rows(round_up(dimension, kFloatBlock), count);
  for (size_t row = 0; row < count; ++row)
    for (size_t i = 0; i < dimension; ++i)
      rows[row][i] = is_extreme ? (row % 2 == (rng() % 64 == 0) ? 1.f : -1.f) : uniform(rng);
  return rows;
}

void check_byte_codes(const AlignedMatrix<float>& rows, size_t dimension) {
  ByteVector query;
  query.assign(rows[0], rows.width());
  ByteCodes codes(dimension);
  std::vector<double> expected;
  for (size_t row = 0; row < rows.rows(); ++row) {
    const std::vector<float>& decoded = codes.encode_row(row, rows[row]).decoded;
    double score = 0;
    for (size_t i = 0; i < dimension; ++i) score += decoded[i] * (query.decoded[i] - decoded[i] / 2.0);
    expected.push_back(score);
  }
  ScoreArray scores;
  codes.score_rows(query, rows.rows(), scores);
  for (size_t row = 0; row < rows.rows(); ++row)
    CHECK(std::abs(scores[row] - expected[row]) < 1e-4 * static_cast<double>(dimension));
}

// The rows are scored once with the query and once with zero. The difference is the dot product alone.
void check_nibble_codes(const AlignedMatrix<float>& rows, size_t dimension) {
  const AlignedMatrix<float> origin(rows.width(), 1);
  NibbleCodes codes(dimension);
  for (size_t row = 0; row < rows.rows(); ++row) {
    if (row % kBlockRows == 0) codes.append_block();
    codes.encode_row(row, rows[row], origin[0]);
  }
  const uint32_t blocks[2] = {1, 0};
  const float offsets[2] = {3, 5}, zeros[2] = {};
  float scores[2 * kBlockRows], biases[2 * kBlockRows], maxima[2];
  NibbleQuery query;
  query.assign(origin[0], dimension);
  codes.score_blocks(query, blocks, zeros, 2, biases, maxima);
  query.assign(rows[0], dimension);
  codes.score_blocks(query, blocks, offsets, 2, scores, maxima);
  for (size_t index = 0; index < 2 * kBlockRows; ++index) {
    const size_t block = index / kBlockRows, row = blocks[block] * kBlockRows + index % kBlockRows;
    CHECK(maxima[block] == *std::max_element(scores + block * kBlockRows, scores + (block + 1) * kBlockRows));
    if (row >= rows.rows()) {
      CHECK(scores[index] == kWorstScore);
      continue;
    }
    const float scale = find_max_magnitude(rows[row], dimension) / 7.999f;
    double expected = offsets[block];
    for (size_t i = 0; i < dimension; ++i) {
      const auto level = static_cast<int8_t>(query.words[i / 2] >> i % 2 * 8);
      expected += level * query.scale * (std::floor(rows[row][i] * (1 / scale) + 8) - 7.5) * scale;
    }
    CHECK(std::abs(scores[index] - biases[index] - expected) <
          1e-4 * static_cast<double>(dimension) +
              query.scale * scale * static_cast<float>(query.initial_sums.size()));
  }
}

}  // namespace

void test_kernels() {
  std::mt19937 rng(1);
  for (size_t count = 0; count < 10; ++count)
    for (size_t length : {16u, 48u, 128u, 240u, 1040u}) check_float_kernels(rng, count, length);
  for (size_t length : {16u, 48u, 64u, 208u}) check_selection_kernels(rng, length);
  for (size_t dimension : {2u, 36u, 128u, 259u, 8192u})
    for (bool is_extreme : {false, true}) {
      const AlignedMatrix<float> rows = draw_rows(rng, 50, dimension, is_extreme);
      check_byte_codes(rows, dimension);
      check_nibble_codes(rows, dimension);
    }
}

}  // namespace gaitsdk
