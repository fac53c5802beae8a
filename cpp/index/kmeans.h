// k-means clustering of projected rows.
#pragma once

#include <vector>

#include "storage/samples.h"

namespace gaitsdk {

// Returns the mean of the rows with each label below `cluster_count`. That of an unused label is zero.
AlignedMatrix<float> compute_means(const AlignedMatrix<float>& rows, const std::vector<Slot>& labels,
                                   size_t cluster_count);

// Returns at most `cluster_count` centroids, which must not exceed the number of rows.
AlignedMatrix<float> fit_centroids(const AlignedMatrix<float>& rows, size_t dimension, size_t cluster_count);

}  // namespace gaitsdk
