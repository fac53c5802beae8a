// Selection of the best scores by SIMD comparisons with a threshold, which avoids the branch mispredictions
// of a heap, and exact re-ranking of the selected rows.
#pragma once

#include <vector>

#include "index/ranking.h"
#include "index/row_source.h"

namespace gaitsdk {

constexpr float kBestScore = std::numeric_limits<float>::infinity();

// A reusable array whose `extend` does not initialize the new values.
template <class T>
class ScratchArray {
 public:
  size_t size() const { return size_; }
  T* data() { return values_[0]; }
  const T* data() const { return values_[0]; }
  T& operator[](size_t index) { return data()[index]; }
  const T& operator[](size_t index) const { return data()[index]; }

  void truncate(size_t count) { size_ = count; }
  // Returns the first new value. kFloatBlock values of padding are writable after the last.
  T* extend(size_t count) {
    size_ += count;
    values_.grow(size_ + kFloatBlock);
    return data() + size_ - count;
  }

 private:
  AlignedMatrix<T> values_{1, kFloatBlock};
  size_t size_ = 0;
};

// Scores that differ by less than 4, apart from those equal to kWorstScore.
class ScoreArray : public ScratchArray<float> {
 public:
  // Call it after writing scores and before the methods below.
  void write_padding() { std::fill_n(data() + size(), kFloatBlock, kWorstScore); }
  size_t padded_size() const { return round_up(size(), kFloatBlock); }

  size_t count_greater(float threshold) const {
    return get_kernels().count_greater(data(), padded_size(), threshold);
  }
  // Returns a threshold that `count` scores, or slightly more, exceed. It is kWorstScore if there are too
  // few.
  float find_threshold(size_t count) const;
  // Appends the indices of the scores in (low, high].
  void select_range(float low, float high, ScratchArray<uint32_t>& out) const;
};

// The exact cosines of the candidates of one search.
class Reranker {
 public:
  void reset(const RowSource& source, const float* normalized, size_t k);

  size_t k() const { return k_; }
  // Returns their cosines, which are valid until the next call.
  const float* add_candidates(const Slot* slots, size_t count);
  // Returns the k-th largest cosine, or kWorstScore if there are fewer.
  float find_kth_cosine();
  // Writes the best k candidates in descending order of cosine, then ascending order of key.
  void write_results(std::vector<ScoredItem>& out);

 private:
  const uint32_t* compute_ranks();

  const RowSource* source_ = nullptr;
  const float* normalized_ = nullptr;
  size_t k_ = 0;
  // No candidate below this can be among the best k.
  float min_cosine_ = kWorstScore;
  ScratchArray<Slot> slots_;
  ScratchArray<uint32_t> ranks_;
  ScoreArray cosines_;
};

}  // namespace gaitsdk
