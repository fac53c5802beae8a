// Compares random operations with a reference model, for every search method.
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <set>

#include "tests/check.h"

namespace gaitsdk {
namespace {

struct Entry {
  int64_t identity;
  std::vector<float> values;
};
using Model = std::map<int64_t, Entry>;

double compute_distance(const std::vector<float>& a, const std::vector<float>& b) {
  const auto compute_dot = [](const auto& x, const auto& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  return 1 - compute_dot(a, b) / std::sqrt(compute_dot(a, a) * compute_dot(b, b));
}

// Returns the recall of the search.
double check_search(const Core& core, const Model& model, const std::vector<float>& probe) {
  std::vector<double> distances;
  for (const auto& [id, entry] : model)
    if (entry.identity != kUnassigned) distances.push_back(compute_distance(probe, entry.values));
  std::sort(distances.begin(), distances.end());
  const auto result = core.search(probe.data(), 8);
  CHECK(result.size() == std::min<size_t>(8, distances.size()));
  double hit_count = 0;
  for (const Neighbour& neighbour : result) {
    CHECK(model.at(neighbour.sample).identity != kUnassigned);
    CHECK(std::abs(neighbour.distance - compute_distance(probe, model.at(neighbour.sample).values)) < 1e-5);
    hit_count += neighbour.distance <= distances[result.size() - 1] + 1e-5;
  }
  return result.empty() ? 1 : hit_count / static_cast<double>(result.size());
}

void check_candidates(const Core& core, const Model& model, const std::vector<float>& probe,
                      int64_t excluded) {
  std::set<int64_t> identities;
  for (const auto& [id, entry] : model) identities.insert(entry.identity);
  identities.erase(kUnassigned);
  CHECK(core.get_counts().identities == identities.size());
  identities.erase(excluded);
  std::vector<float> tokens(kTokenCount * kFeatureCount);
  const Shortlists result = core.write_tokens({probe.data(), 1}, {excluded}, {}, tokens.data());
  CHECK(result.counts[0] == std::min(kMaxCandidates, identities.size()));
  for (size_t i = 0; i < result.counts[0]; ++i) CHECK(identities.erase(result[0][i].identity) == 1);
  for (float value : tokens) CHECK(std::isfinite(value));
}

std::unique_ptr<Core> reload_core(const Core& core, const IndexLimits& limits, const std::string& index,
                                  bool* usable) {
  const Ids ids = core.get_sample_ids();
  std::vector<float> values(ids.size() * core.dimension());
  core.write_vectors(ids, values.data());
  auto copy = std::make_unique<Core>(core.dimension(), limits);
  *usable = copy->load({values.data(), ids.size()}, core.get_records(ids), index);
  return copy;
}

void run_operations(size_t dimension, const IndexLimits& limits) {
  constexpr size_t kSteps = 150, kIdentityCount = 60;
  EmbeddingGenerator generator(dimension, static_cast<unsigned>(dimension));
  auto core = std::make_unique<Core>(dimension, limits);
  Model model;
  std::string old_index = core->save_index();
  double recall = 0;
  const auto draw_identity = [&] { return static_cast<int64_t>(generator.draw_index(kIdentityCount)); };
  const auto draw_sample_ids = [&](size_t one_in) {
    Ids ids;
    for (const auto& [id, entry] : model)
      if (generator.draw_index(one_in) == 0) ids.push_back(id);
    return ids;
  };
  for (size_t step = 0; step < kSteps; ++step) {
    const size_t choice = generator.draw_index(20);
    if (choice < 11) {
      std::vector<float> values;
      Records records;
      for (size_t remaining = generator.draw_index(24); remaining > 0; --remaining) {
        generator.append_sample(generator.draw_index(4) ? draw_identity() : 1, values, records);
        model[records.ids.back()] = {records.identities.back(),
                                     {values.end() - static_cast<ptrdiff_t>(dimension), values.end()}};
      }
      core->add({values.data(), records.ids.size()}, records);
    } else if (choice < 14) {
      const Ids ids = draw_sample_ids(30);
      Ids identities;
      for (int64_t id : ids) identities.push_back(model[id].identity = draw_identity());
      core->move(ids, identities, std::vector<uint8_t>(ids.size()));
    } else if (choice < 17) {
      const Ids ids = draw_sample_ids(step == kSteps / 2 ? 1 : 1 + generator.draw_index(20));
      for (int64_t id : ids) model.erase(id);
      core->remove(ids);
    } else if (choice < 19) {
      core->refit(step % 2);
    } else {
      bool usable;
      const std::string statistics = core->save_statistics();
      core = reload_core(*core, limits, old_index, &usable);
      CHECK(usable && core->restore_statistics(statistics));
      old_index = core->save_index();
    }
    const std::vector<float> probe = generator.draw_sample(draw_identity());
    recall += check_search(*core, model, probe) / kSteps;
    check_candidates(*core, model, probe, draw_identity());
  }
  CHECK(recall > (limits.max_scanned_samples ? 0.99999 : 0.95));
}

}  // namespace

void test_random_operations() {
  for (size_t dimension : {2u, 37u, 128u})
    for (const IndexLimits& limits : {kScanOnly, kAlwaysClusters, kAlwaysGraph})
      run_operations(dimension, limits);
}

// A corrupt cache must cause no out-of-bounds access and no missing results.
void test_corrupt_caches() {
  constexpr size_t kDimension = 8;
  EmbeddingGenerator generator(kDimension, 5);
  Core core(kDimension, kAlwaysGraph);
  std::vector<float> values, tokens(kTokenCount * kFeatureCount);
  Records records;
  for (int64_t i = 0; i < 120; ++i) generator.append_sample(1 + i / 2, values, records);
  core.add({values.data(), records.ids.size()}, records);
  core.refit(false);
  const auto corrupt_bytes = [&](std::string bytes) {
    if (generator.draw_index(4) == 0) return bytes.substr(0, generator.draw_index(bytes.size()));
    for (size_t remaining = 1 + generator.draw_index(3); remaining > 0; --remaining)
      bytes[generator.draw_index(bytes.size())] = static_cast<char>(generator.rng());
    return bytes;
  };
  size_t rejected_count = 0;
  for (int trial = 0; trial < 200; ++trial) {
    bool usable;
    const auto copy = reload_core(core, kAlwaysGraph, corrupt_bytes(core.save_index()), &usable);
    rejected_count += !usable;
    copy->restore_statistics(corrupt_bytes(core.save_statistics()));
    std::vector<float> added_values;
    Records added;
    generator.append_sample(100, added_values, added);
    copy->add({added_values.data(), 1}, added);
    CHECK(copy->search(added_values.data(), 200).size() == 121);
    CHECK(copy->write_tokens({added_values.data(), 1}, {}, {}, tokens.data()).counts[0] == kMaxCandidates);
  }
  CHECK(rejected_count > 50);
}

}  // namespace gaitsdk
