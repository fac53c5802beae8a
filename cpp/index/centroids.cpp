#include "index/centroids.h"

namespace gaitsdk {
namespace {

// The number of graph nodes expanded to find the single nearest centroid.
constexpr size_t kAssignmentNodeCount = 32;

}  // namespace

Slot Centroids::add_centroid(const float* values) {
  if (free_.empty()) {
    values_.grow(biases_.size() + 1);
    free_.push_back(static_cast<Slot>(biases_.size()));
    biases_.push_back(kWorstScore);
  }
  const Slot cluster = free_.back();
  free_.pop_back();
  std::copy_n(values, values_.width(), values_[cluster]);
  biases_[cluster] = -dot(values, values, values_.width()) / 2;
  codes_.encode_row(cluster, values);
  if (graph_ && cluster < graph_->size()) graph_->replace_node(cluster);
  if (graph_ && cluster == graph_->size()) graph_->append_node();
  return cluster;
}

void Centroids::erase_centroid(Slot cluster) {
  values_.clear(cluster);
  biases_[cluster] = kWorstScore;
  codes_.clear_row(cluster);
  free_.push_back(cluster);
  // Searches do not pass through erased nodes, so many of them would disconnect the graph.
  if (4 * free_.size() > biases_.size()) graph_.reset();
}

void Centroids::extend_graph(size_t max_count) {
  if (!graph_ && size() > max_scanned_count_ && 8 * free_.size() <= biases_.size())
    graph_ = std::make_unique<Graph>(values_, biases_);
  for (size_t i = 0; graph_ && i < max_count && graph_->size() < biases_.size(); ++i) graph_->append_node();
}

Slot Centroids::find_nearest(const float* projected) const {
  thread_local CentroidSearch search;
  search.reset(*this, projected);
  return search.find_nearest();
}

void CentroidSearch::reset(const Centroids& centroids, const float* projected) {
  centroids_ = &centroids;
  if (centroids.has_graph()) return graph_search_.reset(*centroids.graph_, projected);
  query_.assign(projected, centroids.values_.width());
  centroids.codes_.score_rows(query_, centroids.biases_.size(), scores_);
  returned_count_ = 0;
  threshold_ = kBestScore;
}

const ScratchArray<Slot>& CentroidSearch::fetch_next(size_t count) {
  batch_.truncate(0);
  if (centroids_->has_graph()) {
    for (ScoredItem node; batch_.size() < count && (node = graph_search_.pop_node()).score != kWorstScore;)
      *batch_.extend(1) = node.item;
  } else if (threshold_ != kWorstScore) {
    const float previous_threshold = threshold_;
    threshold_ = scores_.find_threshold(returned_count_ + count);
    scores_.select_range(threshold_, previous_threshold, batch_);
    returned_count_ += batch_.size();
  }
  return batch_;
}

Slot CentroidSearch::find_nearest() {
  if (!centroids_->has_graph())
    return static_cast<Slot>(get_kernels().argmax(scores_.data(), scores_.padded_size()));
  ScoredItem nearest = graph_search_.pop_node();
  for (size_t i = 1; i < kAssignmentNodeCount; ++i)
    if (const ScoredItem node = graph_search_.pop_node(); node.score > nearest.score) nearest = node;
  return nearest.item;
}

}  // namespace gaitsdk
