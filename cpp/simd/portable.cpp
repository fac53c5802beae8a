#include "simd/loops.h"

namespace gaitsdk {
namespace {

// Short fixed loops, which compilers turn into the baseline vector instructions of any CPU.
struct Portable {
  static constexpr size_t kFloats = 4;
  struct Floats {
    float lane[kFloats];
  };
  using Sums = int32_t;
  struct ByteSums {
    int32_t lane[kFloats];
  };
  // Unsigned, because partial sums may wrap around.
  struct Shorts {
    uint16_t lane[2 * kFloats];
  };

  static Floats splat(float value) { return {{value, value, value, value}}; }
  static Floats load(const float* from) { return {{from[0], from[1], from[2], from[3]}}; }
  static void store(float* to, Floats values) {
    for (size_t i = 0; i < kFloats; ++i) to[i] = values.lane[i];
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) {
    for (size_t i = 0; i < kFloats; ++i) sum.lane[i] += a.lane[i] * b.lane[i];
    return sum;
  }
  static Floats multiply(Floats a, Floats b) {
    for (size_t i = 0; i < kFloats; ++i) a.lane[i] *= b.lane[i];
    return a;
  }
  static Floats add(Floats a, Floats b) {
    for (size_t i = 0; i < kFloats; ++i) a.lane[i] += b.lane[i];
    return a;
  }
  static uint32_t compare_range(Floats values, Floats low, Floats high) {
    uint32_t mask = 0;
    for (size_t i = 0; i < kFloats; ++i)
      mask |= uint32_t{values.lane[i] > low.lane[i] && values.lane[i] <= high.lane[i]} << i;
    return mask;
  }
  static Sums count_greater(Sums counts, Floats a, Floats b) {
    for (size_t i = 0; i < kFloats; ++i) counts += a.lane[i] > b.lane[i];
    return counts;
  }
  static float select_larger(float a, float b) { return a > b ? a : b; }
  static Floats max(Floats a, Floats b) {
    for (size_t i = 0; i < kFloats; ++i) a.lane[i] = select_larger(a.lane[i], b.lane[i]);
    return a;
  }
  static uint32_t compare_equal(Floats a, Floats b) {
    uint32_t mask = 0;
    for (size_t i = 0; i < kFloats; ++i) mask |= uint32_t{a.lane[i] == b.lane[i]} << i;
    return mask;
  }
  static float reduce_max(Floats values) {
    return select_larger(select_larger(values.lane[0], values.lane[1]),
                         select_larger(values.lane[2], values.lane[3]));
  }
  static void store_sums(const Floats* sums, float* out) {
    for (size_t i = 0; i < 4; ++i)
      out[i] = (sums[i].lane[0] + sums[i].lane[1]) + (sums[i].lane[2] + sums[i].lane[3]);
  }

  static Sums make_zero_sums() { return 0; }
  static int32_t reduce_sum(Sums sums) { return sums; }

  static ByteSums start_byte_sums(int32_t query_sum) {
    ByteSums sums;
    for (int32_t& lane : sums.lane) lane = -128 * query_sum;
    return sums;
  }
  static ByteSums add_byte_products(ByteSums sums, const uint32_t* query, const uint8_t* codes) {
    for (size_t j = 0; j < kColumnDimensions; ++j)
      for (size_t i = 0; i < kFloats; ++i)
        sums.lane[i] += codes[kColumnDimensions * i + j] * static_cast<int8_t>(*query >> 8 * j);
    return sums;
  }
  static Floats convert_byte_sums(ByteSums sums) {
    Floats result;
    for (size_t i = 0; i < kFloats; ++i) result.lane[i] = static_cast<float>(sums.lane[i]);
    return result;
  }

  static Shorts splat_short(int16_t value) {
    Shorts result;
    for (uint16_t& lane : result.lane) lane = static_cast<uint16_t>(value);
    return result;
  }
  static Shorts add_nibble_products(Shorts sums, const uint32_t* query, const uint8_t* codes) {
    const int8_t values[4] = {static_cast<int8_t>(query[0]), static_cast<int8_t>(query[0] >> 8),
                              static_cast<int8_t>(query[1]), static_cast<int8_t>(query[1] >> 8)};
    for (size_t i = 0; i < 2 * kFloats; ++i) {
      const auto pair = static_cast<uint16_t>(codes[2 * i] | codes[2 * i + 1] << 8);
      sums.lane[i] =
          static_cast<uint16_t>(sums.lane[i] + (pair & 15) * values[0] + (pair >> 8 & 15) * values[1] +
                                (pair >> 4 & 15) * values[2] + (pair >> 12) * values[3]);
    }
    return sums;
  }
  static void convert_shorts(Shorts values, Floats* halves) {
    for (size_t i = 0; i < 2 * kFloats; ++i)
      halves[i / kFloats].lane[i % kFloats] = static_cast<int16_t>(values.lane[i]);
  }
};

}  // namespace

const Kernels kPortableKernels = Loops<Portable>::make_kernel_table("portable");

}  // namespace gaitsdk
