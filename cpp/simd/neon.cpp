#include <arm_neon.h>

#include "simd/loops.h"

namespace gaitsdk {
namespace {

// ARMv8.0 only: a Raspberry Pi 4 has no dot-product instructions.
struct Neon {
  using Floats = float32x4_t;
  using Sums = int32x4_t;
  // In these two types, two adjacent lanes hold the partial sums of one row.
  using ByteSums = int32x4x2_t;
  using Shorts = int16x8x2_t;
  static constexpr size_t kFloats = 4;

  static Floats splat(float value) { return vdupq_n_f32(value); }
  static Floats load(const float* from) { return vld1q_f32(from); }
  static void store(float* to, Floats values) { vst1q_f32(to, values); }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }
  static Floats multiply(Floats a, Floats b) { return vmulq_f32(a, b); }
  static Floats add(Floats a, Floats b) { return vaddq_f32(a, b); }
  static uint32_t compare_range(Floats values, Floats low, Floats high) {
    return to_bit_mask(vandq_u32(vcgtq_f32(values, low), vcleq_f32(values, high)));
  }
  static Sums count_greater(Sums counts, Floats a, Floats b) {
    return vsubq_s32(counts, vreinterpretq_s32_u32(vcgtq_f32(a, b)));
  }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  static uint32_t compare_equal(Floats a, Floats b) { return to_bit_mask(vceqq_f32(a, b)); }
  static uint32_t to_bit_mask(uint32x4_t lanes) {
    const uint32_t bits[4] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(lanes, vld1q_u32(bits)));
  }
  static float reduce_max(Floats values) { return vmaxvq_f32(values); }
  static void store_sums(const Floats* sums, float* out) {
    vst1q_f32(out, vpaddq_f32(vpaddq_f32(sums[0], sums[1]), vpaddq_f32(sums[2], sums[3])));
  }

  static Sums make_zero_sums() { return vdupq_n_s32(0); }
  static int32_t reduce_sum(Sums sums) { return vaddvq_s32(sums); }

  // The codes are made signed, so the sums need no correction.
  static ByteSums start_byte_sums(int32_t) { return {{make_zero_sums(), make_zero_sums()}}; }
  static ByteSums add_byte_products(ByteSums sums, const uint32_t* query, const uint8_t* codes) {
    const int8x16_t a = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(codes), vdupq_n_u8(128))),
                    b = vreinterpretq_s8_u32(vld1q_dup_u32(query));
    return {{vpadalq_s16(sums.val[0], vmull_s8(vget_low_s8(a), vget_low_s8(b))),
             vpadalq_s16(sums.val[1], vmull_high_s8(a, b))}};
  }
  static Floats convert_byte_sums(ByteSums sums) {
    return vcvtq_f32_s32(vpaddq_s32(sums.val[0], sums.val[1]));
  }

  static Shorts splat_short(int16_t value) {
    const int16x8_t pairs = vreinterpretq_s16_u32(vdupq_n_u32(static_cast<uint16_t>(value)));
    return {{pairs, pairs}};
  }
  static Shorts add_nibble_products(Shorts sums, const uint32_t* query, const uint8_t* codes) {
    const uint8x16_t bytes = vld1q_u8(codes),
                     nibbles[2] = {vandq_u8(bytes, vdupq_n_u8(15)), vshrq_n_u8(bytes, 4)};
    for (size_t i = 0; i < 2; ++i) {
      const int8x16_t a = vreinterpretq_s8_u8(nibbles[i]), b = vreinterpretq_s8_u32(vld1q_dup_u32(query + i));
      sums.val[0] = vmlal_s8(sums.val[0], vget_low_s8(a), vget_low_s8(b));
      sums.val[1] = vmlal_high_s8(sums.val[1], a, b);
    }
    return sums;
  }
  static void convert_shorts(Shorts values, Floats* halves) {
    const int16x8_t totals = vpaddq_s16(values.val[0], values.val[1]);
    halves[0] = vcvtq_f32_s32(vmovl_s16(vget_low_s16(totals)));
    halves[1] = vcvtq_f32_s32(vmovl_high_s16(totals));
  }
};

}  // namespace

const Kernels kNeonKernels = Loops<Neon>::make_kernel_table("neon");

}  // namespace gaitsdk
