// Concurrent readers and writers, for ThreadSanitizer.
#include <future>
#include <thread>

#include "tests/check.h"

namespace gaitsdk {
namespace {

constexpr size_t kDimension = 24;

void run_writer(Core& core, int64_t first_id) {
  EmbeddingGenerator generator(kDimension, static_cast<unsigned>(first_id));
  for (int64_t step = 0; step < 120; ++step) {
    std::vector<float> values;
    Records records;
    for (int i = 0; i < 3; ++i)
      generator.append_sample(1 + static_cast<int64_t>(generator.draw_index(80)), values, records);
    for (int64_t& id : records.ids) id += first_id;
    core.add({values.data(), 3}, records);
    core.move({records.ids[0]}, {records.identities[1]}, {0});
    core.remove({records.ids[2]});
    if (step % 30 == 0) core.refit(false);
  }
}

void run_reader(const Core& core, unsigned seed, const std::atomic<bool>& done) {
  EmbeddingGenerator generator(kDimension, seed);
  std::vector<float> tokens(kTokenCount * kFeatureCount);
  while (!done) {
    const std::vector<float> probe = generator.draw_sample(static_cast<int64_t>(generator.draw_index(80)));
    const auto result = core.search(probe.data(), 5);
    for (size_t i = 1; i < result.size(); ++i) CHECK(result[i - 1].distance <= result[i].distance);
    CHECK(core.write_tokens({probe.data(), 1}, {}, {}, tokens.data()).counts[0] <= kMaxCandidates);
    CHECK(!core.save_index().empty());
    // The lock favours readers; in use, the runtime makes them wait for a writer.
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace

void test_threads() {
  for (const IndexLimits& limits : {kScanOnly, IndexLimits{40, 20, 40}}) {
    Core core(kDimension, limits);
    std::atomic<bool> done{false};
    std::vector<std::future<void>> readers, writers;
    for (unsigned seed : {1u, 2u, 3u})
      readers.push_back(std::async(std::launch::async, [&, seed] { run_reader(core, seed, done); }));
    for (int64_t first_id : {1000, 2000})
      writers.push_back(std::async(std::launch::async, [&, first_id] { run_writer(core, first_id); }));
    for (auto& writer : writers) writer.wait();
    done = true;
    for (auto& writer : writers) writer.get();
    for (auto& reader : readers) reader.get();
    CHECK(core.get_counts().assigned == 480);
  }
}

}  // namespace gaitsdk
