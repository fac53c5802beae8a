#include "simd/loops.h"
#include "simd/x86.h"

namespace gaitsdk {
namespace {

struct Avx512 {
  using Floats = __m512;
  using Sums = __m512i;
  using ByteSums = __m512i;
  using Shorts = __m512i;
  static constexpr size_t kFloats = 16;

  static Floats splat(float value) { return _mm512_set1_ps(value); }
  static Floats load(const float* from) { return _mm512_loadu_ps(from); }
  static void store(float* to, Floats values) { _mm512_storeu_ps(to, values); }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
  static Floats multiply(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
  static Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
  static uint32_t compare_range(Floats values, Floats low, Floats high) {
    return _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(values, low, _CMP_GT_OQ), values, high, _CMP_LE_OQ);
  }
  static Sums count_greater(Sums counts, Floats a, Floats b) {
    return _mm512_mask_add_epi32(counts, _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), counts, _mm512_set1_epi32(1));
  }
  static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  static uint32_t compare_equal(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
  static float reduce_max(Floats values) { return _mm512_reduce_max_ps(values); }
  static void store_sums(const Floats* sums, float* out) {
    const auto add_interleaved = [](Floats a, Floats b) {
      return _mm512_add_ps(_mm512_shuffle_ps(a, b, 0x88), _mm512_shuffle_ps(a, b, 0xDD));
    };
    const Floats mixed =
        add_interleaved(add_interleaved(sums[0], sums[1]), add_interleaved(sums[2], sums[3]));
    const __m256 half = _mm256_add_ps(_mm512_castps512_ps256(mixed), _mm512_extractf32x8_ps(mixed, 1));
    _mm_storeu_ps(out, add_halves(half));
  }

  static Sums make_zero_sums() { return _mm512_setzero_si512(); }
  static int32_t reduce_sum(Sums sums) { return _mm512_reduce_add_epi32(sums); }

  static ByteSums start_byte_sums(int32_t query_sum) { return _mm512_set1_epi32(-128 * query_sum); }
  static ByteSums add_byte_products(ByteSums sums, const uint32_t* query, const uint8_t* codes) {
    return _mm512_dpbusd_epi32(sums, _mm512_loadu_si512(codes), _mm512_set1_epi32(static_cast<int>(*query)));
  }
  static Floats convert_byte_sums(ByteSums sums) { return _mm512_cvtepi32_ps(sums); }

  static Shorts splat_short(int16_t value) { return _mm512_set1_epi16(value); }
  static Shorts add_nibble_products(Shorts sums, const uint32_t* query, const uint8_t* codes) {
    const __m512i bytes = _mm512_loadu_si512(codes), mask = _mm512_set1_epi8(15);
    const __m512i low =
        _mm512_maddubs_epi16(_mm512_and_si512(bytes, mask), _mm512_set1_epi32(static_cast<int>(query[0])));
    const __m512i high = _mm512_maddubs_epi16(_mm512_and_si512(_mm512_srli_epi16(bytes, 4), mask),
                                              _mm512_set1_epi32(static_cast<int>(query[1])));
    return _mm512_add_epi16(sums, _mm512_add_epi16(low, high));
  }
  static void convert_shorts(Shorts values, Floats* halves) {
    halves[0] = _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm512_castsi512_si256(values)));
    halves[1] = _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm512_extracti64x4_epi64(values, 1)));
  }
};

}  // namespace

const Kernels kAvx512Kernels = Loops<Avx512>::make_kernel_table("avx512");

}  // namespace gaitsdk
