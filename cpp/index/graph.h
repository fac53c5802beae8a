// An hnswlib graph over the rows of a matrix. hnswlib builds and repairs the links. Searches read them
// directly, so that they can be resumed.
#pragma once

#include <memory>
#include <vector>

#include "index/ranking.h"
#include "storage/samples.h"

namespace gaitsdk {

class Graph {
 public:
  // `biases` holds -|row|^2 / 2 for each row, or kWorstScore for an erased one.
  Graph(const AlignedMatrix<float>& rows, const std::vector<float>& biases);
  ~Graph();

  Slot size() const;
  // Links the next row.
  void append_node();
  // Relinks a row whose vector has changed.
  void replace_node(Slot node);

 private:
  friend class GraphSearch;
  struct Hnsw;

  std::unique_ptr<Hnsw> hnsw_;
};

// A best-first traversal, which returns every node once. It is reusable.
class GraphSearch {
 public:
  // `query` must outlive the traversal.
  void reset(const Graph& graph, const float* query);
  // The score is (|query|^2 - |query - row|^2) / 2, or kWorstScore at the end.
  ScoredItem pop_node();

 private:
  void visit_node(Slot node);

  const Graph::Hnsw* hnsw_ = nullptr;
  const float* query_ = nullptr;
  // The nodes reached, as a list and as a set. The first `scored_count_` are in `frontier_`.
  std::vector<Slot> visited_;
  std::vector<bool> is_visited_;
  size_t scored_count_ = 0;
  LazyRanking frontier_;
};

}  // namespace gaitsdk
