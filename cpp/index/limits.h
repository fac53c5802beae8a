#pragma once

#include <cstddef>

namespace gaitsdk {

// The sizes at which the index changes its method. Tests lower them to reach every path with little data.
struct IndexLimits {
  // A search of samples, or of identity means, is exact up to this many rows.
  size_t max_scanned_samples = 4096;
  // A decision compares the probe with every identity up to this identity count.
  size_t max_scanned_identities = 512;
  // Centroids are scanned up to this count, and searched through a graph above it.
  size_t max_scanned_clusters = 16384;
};

}  // namespace gaitsdk
