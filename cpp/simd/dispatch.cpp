#include "simd/dispatch.h"

#include <stdexcept>

#if defined(GAITSDK_X86) && defined(_MSC_VER)
#include <intrin.h>
#endif

namespace gaitsdk {
namespace {

std::vector<const Kernels*> detect_supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(GAITSDK_X86) && defined(_MSC_VER)
  int basic[4], extended[4];
  __cpuid(basic, 1);
  __cpuidex(extended, 7, 0);
  const auto has_bit = [](int word, int bit) { return (word >> bit & 1) != 0; };
  const auto saved_state = has_bit(basic[2], 27) ? _xgetbv(0) : 0;
  const bool avx2 = (saved_state & 0x06) == 0x06 && has_bit(basic[2], 12) && has_bit(extended[1], 5);
  if (avx2 && (saved_state & 0xE0) == 0xE0 && has_bit(extended[1], 17) && has_bit(extended[1], 30) &&
      has_bit(extended[1], 31) && has_bit(extended[2], 11))
    supported.push_back(&kAvx512Kernels);
  if (avx2) supported.push_back(&kAvx2Kernels);
#elif defined(GAITSDK_X86)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
    supported.push_back(&kAvx512Kernels);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) supported.push_back(&kAvx2Kernels);
#elif defined(GAITSDK_ARM)
  supported.push_back(&kNeonKernels);
#endif
  supported.push_back(&kPortableKernels);
  return supported;
}

}  // namespace

std::atomic<const Kernels*> active_kernels{detect_supported_kernels().front()};

std::vector<std::string> list_supported_kernels() {
  std::vector<std::string> names;
  for (const Kernels* variant : detect_supported_kernels()) names.emplace_back(variant->name);
  return names;
}

void select_kernels(const std::string& name) {
  for (const Kernels* variant : detect_supported_kernels())
    if (name == variant->name) return active_kernels.store(variant);
  throw std::invalid_argument("This CPU cannot run the SIMD variant '" + name + "'.");
}

}  // namespace gaitsdk
