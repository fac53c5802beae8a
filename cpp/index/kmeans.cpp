#include "index/kmeans.h"

#include "index/centroids.h"

namespace gaitsdk {
namespace {

constexpr int kIterationCount = 4;

}  // namespace

AlignedMatrix<float> compute_means(const AlignedMatrix<float>& rows, const std::vector<Slot>& labels,
                                   size_t cluster_count) {
  std::vector<float> counts(cluster_count);
  for (Slot label : labels) ++counts[label];
  AlignedMatrix<float> means(rows.width(), cluster_count);
  for (size_t i = 0; i < labels.size(); ++i) {
    const float weight = 1 / counts[labels[i]], *row = rows[i];
    get_kernels().add_weighted_rows(&weight, &row, 1, rows.width(), means[labels[i]]);
  }
  return means;
}

AlignedMatrix<float> fit_centroids(const AlignedMatrix<float>& rows, size_t dimension, size_t cluster_count) {
  AlignedMatrix<float> means(rows.width(), cluster_count);
  for (size_t i = 0; i < cluster_count; ++i)
    std::copy_n(rows[i * rows.rows() / cluster_count], rows.width(), means[i]);
  std::vector<Slot> labels(rows.rows());
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    Centroids centroids(dimension, means.rows());
    for (size_t i = 0; i < means.rows(); ++i) centroids.add_centroid(means[i]);
    // Labels are numbered by first use, which drops the empty clusters.
    std::vector<Slot> label_by_cluster(means.rows(), kNoSlot);
    Slot label_count = 0;
    for (size_t i = 0; i < labels.size(); ++i) {
      Slot& label = label_by_cluster[centroids.find_nearest(rows[i])];
      if (label == kNoSlot) label = label_count++;
      labels[i] = label;
    }
    means = compute_means(rows, labels, label_count);
  }
  return means;
}

}  // namespace gaitsdk
