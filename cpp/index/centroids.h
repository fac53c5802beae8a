// The cluster centroids of a ClusteredIndex. They are scanned while that is faster than an hnswlib graph.
#pragma once

#include <memory>

#include "index/byte_codes.h"
#include "index/graph.h"

namespace gaitsdk {

class Centroids {
 public:
  Centroids(size_t dimension, size_t max_scanned_count)
      : max_scanned_count_(max_scanned_count), values_(round_up(dimension, kFloatBlock)), codes_(dimension) {}

  size_t size() const { return biases_.size() - free_.size(); }
  const float* operator[](Slot cluster) const { return values_[cluster]; }
  // -|centroid|^2 / 2
  float get_bias(Slot cluster) const { return biases_[cluster]; }
  bool has_graph() const { return graph_ && graph_->size() == biases_.size(); }

  // Returns the cluster's index. Those of erased clusters are reused.
  Slot add_centroid(const float* values);
  void erase_centroid(Slot cluster);
  // Links at most `max_count` centroids into the graph, which is used once it has all of them.
  void extend_graph(size_t max_count);

  // There must be at least one centroid.
  Slot find_nearest(const float* projected) const;

 private:
  friend class CentroidSearch;

  size_t max_scanned_count_;
  AlignedMatrix<float> values_;
  std::vector<float> biases_;
  ByteCodes codes_;
  std::vector<Slot> free_;
  std::unique_ptr<Graph> graph_;
};

// Returns every cluster once, in approximately ascending distance from a query. It is reusable.
class CentroidSearch {
 public:
  void reset(const Centroids& centroids, const float* projected);
  // Returns about `count` further clusters in unspecified order, or none at the end.
  const ScratchArray<Slot>& fetch_next(size_t count);
  // Call it instead of `fetch_next`.
  Slot find_nearest();

 private:
  const Centroids* centroids_ = nullptr;
  ByteVector query_;
  ScratchArray<Slot> batch_;
  // Scan: all scores, and how many of them, above which threshold, have been returned.
  ScoreArray scores_;
  size_t returned_count_ = 0;
  float threshold_ = kBestScore;
  GraphSearch graph_search_;
};

}  // namespace gaitsdk
