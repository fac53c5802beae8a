// The kernels' loops, written once over an instruction set `V`.
//
// Nothing here may use the standard library: the linker could pick an inline function compiled for a wide
// instruction set and use it on a CPU that lacks it.
#pragma once

#include "simd/kernels.h"

namespace gaitsdk {

template <class V>
struct Loops {
  // Writes four sums, of which those beyond kRows are zero.
  template <size_t kRows>
  static void compute_row_dots(const float* query, const float* const* rows, size_t length, float* out) {
    // Separate sums for the vectors of a block hide the latency of the multiply-add.
    constexpr size_t kSteps = V::kFloats < kFloatBlock ? 2 : 1;
    typename V::Floats sums[kSteps][4];
    for (size_t step = 0; step < kSteps; ++step)
      for (size_t i = 0; i < 4; ++i) sums[step][i] = V::splat(0);
    for (size_t offset = 0; offset < length;)
      for (size_t step = 0; step < kSteps; ++step, offset += V::kFloats) {
        const auto values = V::load(query + offset);
        for (size_t i = 0; i < kRows; ++i)
          sums[step][i] = V::multiply_add(values, V::load(rows[i] + offset), sums[step][i]);
      }
    for (size_t step = 1; step < kSteps; ++step)
      for (size_t i = 0; i < kRows; ++i) sums[0][i] = V::add(sums[0][i], sums[step][i]);
    V::store_sums(sums[0], out);
  }

  static void compute_dots(const float* query, const float* const* rows, size_t count, size_t length,
                           float* out) {
    for (; count >= 4; count -= 4, rows += 4, out += 4) compute_row_dots<4>(query, rows, length, out);
    if (count == 0) return;
    float totals[4] = {};
    if (count == 1) compute_row_dots<1>(query, rows, length, totals);
    if (count == 2) compute_row_dots<2>(query, rows, length, totals);
    if (count == 3) compute_row_dots<3>(query, rows, length, totals);
    out[0] = totals[0];
    if (count > 1) out[1] = totals[1];
    if (count > 2) out[2] = totals[2];
  }

  template <size_t kVectors>
  static size_t add_weighted_columns(size_t offset, const float* weights, const float* const* rows,
                                     size_t count, size_t length, float* out) {
    for (; offset + kVectors * V::kFloats <= length; offset += kVectors * V::kFloats) {
      typename V::Floats sums[kVectors];
      for (size_t i = 0; i < kVectors; ++i) sums[i] = V::load(out + offset + i * V::kFloats);
      for (size_t row = 0; row < count; ++row) {
        const auto weight = V::splat(weights[row]);
        for (size_t i = 0; i < kVectors; ++i)
          sums[i] = V::multiply_add(weight, V::load(rows[row] + offset + i * V::kFloats), sums[i]);
      }
      for (size_t i = 0; i < kVectors; ++i) V::store(out + offset + i * V::kFloats, sums[i]);
    }
    return offset;
  }

  static void add_weighted_rows(const float* weights, const float* const* rows, size_t count, size_t length,
                                float* out) {
    size_t offset = add_weighted_columns<8>(0, weights, rows, count, length, out);
    offset = add_weighted_columns<4>(offset, weights, rows, count, length, out);
    offset = add_weighted_columns<2>(offset, weights, rows, count, length, out);
    add_weighted_columns<1>(offset, weights, rows, count, length, out);
  }

  static float max(const float* values, size_t length) {
    auto best = V::load(values);
    for (size_t offset = V::kFloats; offset < length; offset += V::kFloats)
      best = V::max(best, V::load(values + offset));
    return V::reduce_max(best);
  }

  static size_t argmax(const float* values, size_t length) {
    const auto best = V::splat(max(values, length));
    // Comparing 64 values at a time avoids an unpredictable branch for each vector.
    for (size_t first = 0; first < length; first += 64) {
      uint64_t matches = 0;
      for (size_t offset = 0; offset < 64 && first + offset < length; offset += V::kFloats)
        matches |= uint64_t{V::compare_equal(V::load(values + first + offset), best)} << offset;
      if (matches) return first + find_lowest_bit(matches);
    }
    return 0;
  }

  static void score_byte_blocks(const ByteScan& scan_reference, size_t count, float* __restrict scores) {
    constexpr size_t kVectors = kBlockRows / V::kFloats;
    const ByteScan scan = scan_reference;
    const uint8_t* next = scan.blocks;
    for (size_t i = 0; i < count; ++i, scores += kBlockRows) {
      const auto* header = reinterpret_cast<const BlockHeader*>(next);
      next += sizeof(BlockHeader);
      typename V::ByteSums sums[kVectors];
      for (size_t part = 0; part < kVectors; ++part) sums[part] = V::start_byte_sums(scan.query_sum);
      for (size_t column = 0; column < scan.column_count; ++column, next += kByteColumnBytes)
        for (size_t part = 0; part < kVectors; ++part)
          sums[part] = V::add_byte_products(sums[part], scan.query + column,
                                            next + part * (kByteColumnBytes / kVectors));
      for (size_t part = 0; part < kVectors; ++part) {
        const size_t row = part * V::kFloats;
        const auto dots = V::multiply(V::convert_byte_sums(sums[part]), V::splat(scan.query_scale));
        V::store(scores + row,
                 V::multiply_add(dots, V::load(header->scales + row), V::load(header->biases + row)));
      }
    }
  }

  static void score_nibble_blocks(const NibbleScan& scan_reference, const uint32_t* indices,
                                  const float* offsets, size_t count, float* __restrict scores,
                                  float* __restrict maxima) {
    constexpr size_t kVectors = kBlockRows / V::kFloats, kParts = kVectors / 2, kPrefetchBytes = 3072;
    const NibbleScan scan = scan_reference;
    const size_t block_bytes = sizeof(BlockHeader) + scan.column_count * kNibbleColumnBytes;
    const size_t lookahead = kPrefetchBytes / block_bytes + 1;
    for (size_t i = 0; i < count; ++i, scores += kBlockRows) {
      const uint8_t* block = scan.blocks + indices[i] * block_bytes;
      const uint8_t* upcoming =
          scan.blocks + indices[i + lookahead < count ? i + lookahead : i] * block_bytes;
      for (size_t offset = 0; offset < sizeof(BlockHeader); offset += 64) prefetch_line(upcoming + offset);
      typename V::Floats dots[kVectors];
      for (size_t part = 0; part < kVectors; ++part) dots[part] = V::splat(0);
      for (size_t column = 0; column < scan.column_count;) {
        typename V::Shorts sums[kParts];
        for (size_t part = 0; part < kParts; ++part)
          sums[part] = V::splat_short(scan.initial_sums[column / kChunkColumns]);
        const size_t end =
            column + kChunkColumns < scan.column_count ? column + kChunkColumns : scan.column_count;
        for (; column < end; ++column) {
          const size_t offset = sizeof(BlockHeader) + column * kNibbleColumnBytes;
          prefetch_line(upcoming + offset);
          for (size_t part = 0; part < kParts; ++part)
            sums[part] = V::add_nibble_products(sums[part], scan.query + 2 * column,
                                                block + offset + part * (kNibbleColumnBytes / kParts));
        }
        for (size_t part = 0; part < kParts; ++part) {
          typename V::Floats halves[2];
          V::convert_shorts(sums[part], halves);
          for (size_t half = 0; half < 2; ++half)
            dots[2 * part + half] =
                V::multiply_add(halves[half], V::splat(scan.query_scale), dots[2 * part + half]);
        }
      }
      const auto* header = reinterpret_cast<const BlockHeader*>(block);
      for (size_t part = 0; part < kVectors; ++part) {
        const size_t row = part * V::kFloats;
        dots[part] = V::multiply_add(dots[part], V::load(header->scales + row),
                                     V::add(V::load(header->biases + row), V::splat(offsets[i])));
        V::store(scores + row, dots[part]);
      }
      for (size_t part = 1; part < kVectors; ++part) dots[0] = V::max(dots[0], dots[part]);
      maxima[i] = V::reduce_max(dots[0]);
    }
  }

  static size_t count_greater(const float* values, size_t length, float threshold) {
    auto counts = V::make_zero_sums();
    size_t first = 0;
    for (; first + 64 <= length; first += 64)
      for (size_t offset = 0; offset < 64; offset += V::kFloats)
        counts = V::count_greater(counts, V::load(values + first + offset), V::splat(threshold));
    for (; first < length; first += V::kFloats)
      counts = V::count_greater(counts, V::load(values + first), V::splat(threshold));
    return static_cast<size_t>(V::reduce_sum(counts));
  }

  static void compute_ranks(const float* values, size_t length, size_t count, uint32_t* out) {
    for (size_t i = 0; i < count; ++i)
      out[i] = static_cast<uint32_t>(count_greater(values, length, values[i]));
  }

  static size_t select_range(const float* values, size_t length, float low, float high, uint32_t base,
                             uint32_t* out) {
    size_t count = 0;
    for (size_t first = 0; first < length; first += 64) {
      uint64_t matches = 0;
      const auto compare_values = [&](size_t value_count) {
        for (size_t offset = 0; offset < value_count; offset += V::kFloats)
          matches |=
              uint64_t{V::compare_range(V::load(values + first + offset), V::splat(low), V::splat(high))}
              << offset;
      };
      // A constant count unrolls the loop.
      first + 64 <= length ? compare_values(64) : compare_values(length - first);
      for (; matches; matches &= matches - 1)
        out[count++] = base + static_cast<uint32_t>(first + find_lowest_bit(matches));
    }
    return count;
  }

  static void prefetch_line([[maybe_unused]] const uint8_t* address) {
#ifdef __GNUC__
    __builtin_prefetch(address);
#endif
  }

  static size_t find_lowest_bit(uint64_t bits) {
#ifdef __GNUC__
    return static_cast<size_t>(__builtin_ctzll(bits));
#else
    size_t index = 0;
    while (!(bits >> index & 1)) ++index;
    return index;
#endif
  }

  static constexpr Kernels make_kernel_table(const char* name) {
    return {name,          compute_dots,      add_weighted_rows,   max,
            argmax,        score_byte_blocks, score_nibble_blocks, count_greater,
            compute_ranks, select_range};
  }
};

}  // namespace gaitsdk
