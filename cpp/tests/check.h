// Minimal test support without dependencies, so that the tests build offline and cross-compiled.
#pragma once

#include <random>
#include <stdexcept>
#include <string>

#include "core.h"

#define CHECK(condition) \
  ((condition) ? void() : throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition))

namespace gaitsdk {

void test_kernels();
void test_random_operations();
void test_corrupt_caches();
void test_threads();

// Generates simulated samples: a fixed centre for each identity, plus noise.
class EmbeddingGenerator {
 public:
  EmbeddingGenerator(size_t dimension, unsigned seed) : rng(seed), dimension_(dimension) {}

  size_t draw_index(size_t limit) { return rng() % limit; }

  std::vector<float> draw_sample(int64_t identity) {
    std::minstd_rand identity_rng(static_cast<unsigned>(hash_id(identity + 1)));
    std::normal_distribution<float> centre, noise(0, 0.3f);
    std::vector<float> sample(dimension_);
    for (float& value : sample) value = centre(identity_rng) + noise(rng);
    return sample;
  }

  // Appends a sample with the next id.
  void append_sample(int64_t identity, std::vector<float>& values, Records& records) {
    const std::vector<float> sample = draw_sample(identity);
    values.insert(values.end(), sample.begin(), sample.end());
    records.ids.push_back(++last_id_);
    records.identities.push_back(identity);
    records.recordings.push_back(0);
    records.sources.push_back(last_id_ % 3);
    records.times.push_back(static_cast<double>(last_id_) * 20000);
    records.by_user.push_back(1);
  }

  std::mt19937 rng;

 private:
  size_t dimension_;
  int64_t last_id_ = 0;
};

constexpr IndexLimits kScanOnly{}, kAlwaysClusters{0, 0, 4096}, kAlwaysGraph{0, 0, 0};

}  // namespace gaitsdk
