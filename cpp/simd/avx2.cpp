#include "simd/loops.h"
#include "simd/x86.h"

namespace gaitsdk {
namespace {

struct Avx2 {
  using Floats = __m256;
  using Sums = __m256i;
  using ByteSums = __m256i;
  using Shorts = __m256i;
  static constexpr size_t kFloats = 8;

  static Floats splat(float value) { return _mm256_set1_ps(value); }
  static Floats load(const float* from) { return _mm256_loadu_ps(from); }
  static void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
  static Floats multiply(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
  static Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
  static uint32_t compare_range(Floats values, Floats low, Floats high) {
    const Floats is_inside =
        _mm256_and_ps(_mm256_cmp_ps(values, low, _CMP_GT_OQ), _mm256_cmp_ps(values, high, _CMP_LE_OQ));
    return static_cast<uint32_t>(_mm256_movemask_ps(is_inside));
  }
  static Sums count_greater(Sums counts, Floats a, Floats b) {
    return _mm256_sub_epi32(counts, _mm256_castps_si256(_mm256_cmp_ps(a, b, _CMP_GT_OQ)));
  }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static uint32_t compare_equal(Floats a, Floats b) {
    return static_cast<uint32_t>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ)));
  }
  static float reduce_max(Floats values) {
    __m128 best = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    best = _mm_max_ps(best, _mm_movehl_ps(best, best));
    return _mm_cvtss_f32(_mm_max_ss(best, _mm_movehdup_ps(best)));
  }
  static void store_sums(const Floats* sums, float* out) {
    const Floats mixed = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    _mm_storeu_ps(out, add_halves(mixed));
  }

  static Sums make_zero_sums() { return _mm256_setzero_si256(); }
  static int32_t reduce_sum(Sums sums) {
    __m128i half = add_halves(sums);
    half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4E));
    return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 0xB1)));
  }

  static ByteSums start_byte_sums(int32_t query_sum) { return _mm256_set1_epi32(-128 * query_sum); }
  static ByteSums add_byte_products(ByteSums sums, const uint32_t* query, const uint8_t* codes) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes)),
                                               _mm256_set1_epi32(static_cast<int>(*query)));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
  static Floats convert_byte_sums(ByteSums sums) { return _mm256_cvtepi32_ps(sums); }

  static Shorts splat_short(int16_t value) { return _mm256_set1_epi16(value); }
  static Shorts add_nibble_products(Shorts sums, const uint32_t* query, const uint8_t* codes) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes)),
                  mask = _mm256_set1_epi8(15);
    const __m256i low =
        _mm256_maddubs_epi16(_mm256_and_si256(bytes, mask), _mm256_set1_epi32(static_cast<int>(query[0])));
    const __m256i high = _mm256_maddubs_epi16(_mm256_and_si256(_mm256_srli_epi16(bytes, 4), mask),
                                              _mm256_set1_epi32(static_cast<int>(query[1])));
    return _mm256_add_epi16(sums, _mm256_add_epi16(low, high));
  }
  static void convert_shorts(Shorts values, Floats* halves) {
    halves[0] = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm256_castsi256_si128(values)));
    halves[1] = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm256_extracti128_si256(values, 1)));
  }
};

}  // namespace

const Kernels kAvx2Kernels = Loops<Avx2>::make_kernel_table("avx2");

}  // namespace gaitsdk
