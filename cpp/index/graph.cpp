#include "index/graph.h"

// hnswlib's own SIMD is unused here, and its prefetch reads past the end of a list.
#define NO_MANUAL_VECTORIZATION
#include <hnswlib/hnswlib.h>

namespace gaitsdk {
namespace {

constexpr size_t kMaxLinks = 16, kEfConstruction = 80, kInitialCapacity = 1024;
// Projected vectors are at most 2 apart.
constexpr float kErasedDistance = 100;

// A node stores only its row index, so the vectors are not duplicated.
struct RowSpace : hnswlib::SpaceInterface<float> {
  RowSpace(const AlignedMatrix<float>& matrix, const std::vector<float>& row_biases)
      : rows(matrix), biases(row_biases) {}

  size_t get_data_size() override { return sizeof(Slot); }
  void* get_dist_func_param() override { return this; }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* a, const void* b, const void* self) {
      const auto& space = *static_cast<const RowSpace*>(self);
      const Slot first = *static_cast<const Slot*>(a);
      float score;
      space.score_nodes(space.rows[first], static_cast<const Slot*>(b), 1, &score);
      return std::min(-space.biases[first] - score, kErasedDistance);
    };
  }

  void score_nodes(const float* query, const Slot* nodes, size_t count, float* out) const {
    constexpr size_t kChunk = 2 * kMaxLinks;
    for (size_t first = 0; first < count; first += kChunk) {
      const size_t chunk_size = std::min(kChunk, count - first);
      const float* pointers[kChunk];
      for (size_t i = 0; i < chunk_size; ++i) pointers[i] = rows[nodes[first + i]];
      get_kernels().compute_dots(query, pointers, chunk_size, rows.width(), out + first);
    }
    for (size_t i = 0; i < count; ++i) out[i] += biases[nodes[i]];
  }

  const AlignedMatrix<float>& rows;
  const std::vector<float>& biases;
};

struct Links {
  const Slot* nodes;
  size_t count;
};

}  // namespace

struct Graph::Hnsw : RowSpace, hnswlib::HierarchicalNSW<float> {
  Hnsw(const AlignedMatrix<float>& matrix, const std::vector<float>& row_biases)
      : RowSpace(matrix, row_biases), HierarchicalNSW(this, kInitialCapacity, kMaxLinks, kEfConstruction) {}

  Links get_links(Slot node, int level) const {
    hnswlib::linklistsizeint* list = get_linklist_at_level(node, level);
    return {list + 1, getListCount(list)};
  }

  // Descends the upper layers greedily.
  Slot find_entry_point(const float* query) const {
    Slot node = enterpoint_node_;
    float best, scores[kMaxLinks];
    score_nodes(query, &node, 1, &best);
    for (int level = maxlevel_; level > 0;) {
      const Links links = get_links(node, level);
      score_nodes(query, links.nodes, links.count, scores);
      const auto top = static_cast<size_t>(std::max_element(scores, scores + links.count) - scores);
      if (links.count && scores[top] > best) {
        best = scores[top];
        node = links.nodes[top];
      } else {
        --level;
      }
    }
    return node;
  }
};

Graph::Graph(const AlignedMatrix<float>& rows, const std::vector<float>& biases)
    : hnsw_(std::make_unique<Hnsw>(rows, biases)) {}
Graph::~Graph() = default;

Slot Graph::size() const { return static_cast<Slot>(hnsw_->cur_element_count.load()); }

void Graph::append_node() {
  const Slot node = size();
  if (node == hnsw_->max_elements_) hnsw_->resizeIndex(size_t{node} * 3 / 2);
  hnsw_->addPoint(&node, node, -1);
  // Nodes are addressed by index, so hnswlib's label map is unused.
  hnsw_->label_lookup_.clear();
}

void Graph::replace_node(Slot node) { hnsw_->updatePoint(&node, node, 1); }

void GraphSearch::reset(const Graph& graph, const float* query) {
  hnsw_ = graph.hnsw_.get();
  query_ = query;
  for (Slot node : visited_) is_visited_[node] = false;
  is_visited_.resize(std::max<size_t>(is_visited_.size(), graph.size()));
  visited_.clear();
  frontier_.clear();
  scored_count_ = 0;
  visit_node(hnsw_->find_entry_point(query));
}

void GraphSearch::visit_node(Slot node) {
  if (is_visited_[node]) return;
  visited_.push_back(node);
  is_visited_[node] = true;
  prefetch(hnsw_->rows[node]);
}

ScoredItem GraphSearch::pop_node() {
  const size_t node_count = hnsw_->cur_element_count.load();
  while (true) {
    const size_t count = visited_.size() - scored_count_;
    frontier_.append(count,
                     [&](float* out) { hnsw_->score_nodes(query_, &visited_[scored_count_], count, out); });
    scored_count_ += count;
    ScoredItem best = frontier_.pop_best();
    if (best.score != kWorstScore) {
      best.item = visited_[best.item];
      const Links links = hnsw_->get_links(best.item, 0);
      for (size_t i = 0; i < links.count; ++i) visit_node(links.nodes[i]);
      return best;
    }
    if (visited_.size() == node_count) return best;
    // The remaining nodes are unreachable from the entry point.
    for (Slot node = 0; node < node_count; ++node) visit_node(node);
  }
}

}  // namespace gaitsdk
