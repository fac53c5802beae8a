#include "index/flat_index.h"

#include <cmath>

namespace gaitsdk {
namespace {

// Bounds on float32 rounding: of a residual norm, relative to the vector's norm, and of a cosine.
constexpr float kResidualRounding = 1.5e-3f, kCosineRounding = 4e-6f;

struct Workspace {
  AlignedMatrix<float> projected{1};
  ByteVector query;
  ScoreArray scores;
  ScratchArray<uint32_t> selected;
};

Workspace& get_workspace() {
  thread_local Workspace work;
  return work;
}

// Returns a bound on the distance from the decoded vector to the exact projection.
float compute_error_bound(const ByteVector& quantized, const float* projected) {
  return quantized.measure_error(projected) + kResidualRounding * std::sqrt(quantized.compute_squared_norm());
}

}  // namespace

FlatIndex::FlatIndex(const RowSource& source, const std::vector<Slot>& slots)
    : source_(source), projection_(source, slots), codes_(projection_.dimension()) {
  for (Slot slot : slots) insert_row(slot);
}

const float* FlatIndex::project_row(RowView row) const {
  AlignedMatrix<float>& projected = get_workspace().projected;
  projected.grow(projection_.width());
  projection_.project_row(row, projected[0]);
  return projected[0];
}

void FlatIndex::insert_row(Slot slot) {
  const float* projected = project_row(source_.get_row(slot));
  max_error_ =
      std::max(max_error_, compute_error_bound(codes_.encode_row(slots_.size(), projected), projected));
  if (slot >= row_by_slot_.size()) row_by_slot_.resize(size_t{slot} + 1, kNoSlot);
  row_by_slot_[slot] = static_cast<Slot>(slots_.size());
  slots_.push_back(slot);
}

void FlatIndex::erase_row(Slot slot) {
  if (slot >= row_by_slot_.size() || row_by_slot_[slot] == kNoSlot) return;
  const Slot row = row_by_slot_[slot], last = static_cast<Slot>(slots_.size() - 1);
  codes_.move_row(last, row);
  row_by_slot_[slots_[row] = slots_[last]] = row;
  row_by_slot_[slot] = kNoSlot;
  slots_.pop_back();
}

void FlatIndex::search(const float* normalized, Reranker& reranker) const {
  Workspace& work = get_workspace();
  const float* projected = project_row({normalized, 1});
  work.query.assign(projected, projection_.width());
  codes_.score_rows(work.query, slots_.size(), work.scores);
  const auto rerank_range = [&](float low, float high) {
    work.selected.truncate(0);
    work.scores.select_range(low, high, work.selected);
    for (size_t i = 0; i < work.selected.size(); ++i) work.selected[i] = slots_[work.selected[i]];
    reranker.add_candidates(work.selected.data(), work.selected.size());
  };
  const float threshold = work.scores.find_threshold(reranker.k());
  rerank_range(threshold, kBestScore);
  // By the triangle inequality, a row beyond `radius` is further than the k-th candidate.
  const float kth_distance = std::sqrt(2 * std::max(1 + kCosineRounding - reranker.find_kth_cosine(), 0.f));
  const float radius = kth_distance + compute_error_bound(work.query, projected) + max_error_;
  const float min_score = (work.query.compute_squared_norm() - radius * radius) / 2 - kCosineRounding;
  if (min_score < threshold) rerank_range(min_score, threshold);
}

}  // namespace gaitsdk
