// A map from ids to slots. Ids are nearly consecutive, so they are stored in pages, which takes a tenth of
// the memory of a hash map and makes rehashing too brief to stall a write.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <unordered_map>

namespace gaitsdk {

using Slot = uint32_t;
constexpr Slot kNoSlot = std::numeric_limits<Slot>::max();

class IdMap {
 public:
  size_t size() const { return size_; }

  // Returns kNoSlot if `id` does not exist.
  Slot find(int64_t id) const {
    const auto page = pages_.find(get_page_number(id));
    return page == pages_.end() ? kNoSlot : page->second.slots[get_page_index(id)];
  }
  // `id` must not exist.
  void insert(int64_t id, Slot slot) {
    Page& page = pages_[get_page_number(id)];
    page.slots[get_page_index(id)] = slot;
    ++page.size;
    ++size_;
  }
  // `id` must exist.
  void erase(int64_t id) {
    const auto page = pages_.find(get_page_number(id));
    page->second.slots[get_page_index(id)] = kNoSlot;
    if (--page->second.size == 0) pages_.erase(page);
    --size_;
  }

 private:
  static constexpr size_t kPageSize = 64;

  struct Page {
    Page() { slots.fill(kNoSlot); }
    std::array<Slot, kPageSize> slots;
    uint32_t size = 0;
  };

  static uint64_t get_page_number(int64_t id) { return static_cast<uint64_t>(id) / kPageSize; }
  static size_t get_page_index(int64_t id) { return static_cast<uint64_t>(id) % kPageSize; }

  std::unordered_map<uint64_t, Page> pages_;
  size_t size_ = 0;
};

}  // namespace gaitsdk
