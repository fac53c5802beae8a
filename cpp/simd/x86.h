// The last steps of a reduction, shared by AVX2 and AVX-512. They are static so that each gets its own copy.
#pragma once

// GCC 12 warns about its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

namespace gaitsdk {

static inline __m128 add_halves(__m256 values) {
  return _mm_add_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
}

static inline __m128i add_halves(__m256i values) {
  return _mm_add_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
}

}  // namespace gaitsdk
