// Run-time selection of the kernels that the CPU supports.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "simd/kernels.h"

namespace gaitsdk {

// Fastest first.
std::vector<std::string> list_supported_kernels();
// Throws std::invalid_argument if `list_supported_kernels` does not include `name`.
void select_kernels(const std::string& name);

extern std::atomic<const Kernels*> active_kernels;
inline const Kernels& get_kernels() { return *active_kernels.load(std::memory_order_relaxed); }

inline float dot(const float* a, const float* b, size_t length) {
  float result;
  get_kernels().compute_dots(a, &b, 1, length, &result);
  return result;
}

inline void prefetch([[maybe_unused]] const void* start, [[maybe_unused]] size_t bytes = 1) {
#ifdef __GNUC__
  for (size_t offset = 0; offset < bytes; offset += 64)
    __builtin_prefetch(static_cast<const char*>(start) + offset);
#endif
}

constexpr size_t round_up(size_t count, size_t block) { return (count + block - 1) / block * block; }

}  // namespace gaitsdk
