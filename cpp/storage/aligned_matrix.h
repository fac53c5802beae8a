// A row-major matrix in one 64-byte aligned allocation that grows without copying its pages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>

#ifdef __linux__
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace gaitsdk {

// glibc keeps freed memory that lies between blocks in use, such as the scratch space of a bulk change.
inline void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

template <class T>
class AlignedMatrix {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit AlignedMatrix(size_t width, size_t rows = 0) : width_(width) { grow(rows); }

  size_t width() const { return width_; }
  size_t rows() const { return rows_; }
  T* operator[](size_t row) { return data_ + row * width_; }
  const T* operator[](size_t row) const { return data_ + row * width_; }
  void clear(size_t row) { std::memset((*this)[row], 0, row_bytes()); }

  // Grows the matrix to at least `rows` rows. New rows are zero.
  void grow(size_t rows) {
    if (rows <= rows_) return;
    if (rows > capacity_) reserve(std::max(rows, capacity_ * 2));
    std::memset(static_cast<void*>((*this)[rows_]), 0, (rows - rows_) * row_bytes());
    rows_ = rows;
  }

  void reserve(size_t rows) {
    if (rows <= capacity_) return;
    // realloc moves a large block by remapping its pages, where a vector would copy them.
    const size_t bytes = rows * row_bytes() + kAlignment;
    const auto old_offset = static_cast<size_t>(reinterpret_cast<char*>(data_) - block_.get());
    char* old_block = block_.release();
    char* block = static_cast<char*>(std::realloc(old_block, bytes));
    block_.reset(block ? block : old_block);
    if (!block) throw std::bad_alloc();
    const size_t offset = kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
    if (offset != old_offset) std::memmove(block + offset, block + old_offset, rows_ * row_bytes());
    data_ = reinterpret_cast<T*>(block + offset);
    capacity_ = rows;
    if (bytes >= kMinHugePageBytes) request_huge_pages(block);
  }

 private:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kMinHugePageBytes = 4 << 20;

  struct Free {
    void operator()(char* block) const { std::free(block); }
  };

  // Searches access rows at random, which causes a TLB miss for each row with small pages.
  static void request_huge_pages([[maybe_unused]] char* block) {
#ifdef __linux__
    // Advice on part of a mapping would split it, and then realloc could not remap it.
    const size_t page_offset =
        reinterpret_cast<uintptr_t>(block) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
    madvise(block - page_offset, page_offset + malloc_usable_size(block), MADV_HUGEPAGE);
#endif
  }

  size_t row_bytes() const { return width_ * sizeof(T); }

  size_t width_, rows_ = 0, capacity_ = 0;
  std::unique_ptr<char, Free> block_;
  T* data_ = nullptr;
};

}  // namespace gaitsdk
