// Lazy selection of scores in descending order. Each step finds the largest block maximum with SIMD, which
// avoids the branch mispredictions of a heap. Scores can be appended at any time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd/dispatch.h"

namespace gaitsdk {

constexpr float kWorstScore = -std::numeric_limits<float>::infinity();

struct ScoredItem {
  float score;
  uint32_t item;
};

class LazyRanking {
 public:
  void clear() { size_ = 0; }

  // `write(out)` gives the scores of the next `count` items.
  template <class Write>
  void append(size_t count, Write write) {
    if (count == 0) return;
    const size_t first = size_;
    size_ += count;
    if (scores_.size() < block_count() * kBlock) scores_.resize(block_count() * kBlock);
    if (maxima_.size() < padded_block_count()) maxima_.resize(padded_block_count());
    write(scores_.data() + first);
    std::fill(scores_.data() + size_, scores_.data() + block_count() * kBlock, kWorstScore);
    std::fill(maxima_.data() + block_count(), maxima_.data() + padded_block_count(), kWorstScore);
    for (size_t block = first / kBlock; block < block_count(); ++block) update_block_maximum(block);
  }

  // Removes and returns the best item. Its score is kWorstScore if none remains.
  ScoredItem pop_best() {
    if (size_ == 0) return {kWorstScore, 0};
    const size_t block = get_kernels().argmax(maxima_.data(), padded_block_count());
    const size_t item = block * kBlock + get_kernels().argmax(&scores_[block * kBlock], kBlock);
    const ScoredItem best{scores_[item], static_cast<uint32_t>(item)};
    scores_[item] = kWorstScore;
    update_block_maximum(block);
    return best;
  }

 private:
  static constexpr size_t kBlock = 64;

  size_t block_count() const { return (size_ + kBlock - 1) / kBlock; }
  size_t padded_block_count() const { return round_up(block_count(), kFloatBlock); }
  void update_block_maximum(size_t block) {
    maxima_[block] = get_kernels().max(&scores_[block * kBlock], kBlock);
  }

  size_t size_ = 0;
  std::vector<float> scores_, maxima_;
};

}  // namespace gaitsdk
