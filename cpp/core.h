// The in-memory state of a gallery: samples, identities, index and fitted statistics, under one lock.
//
// Identities are referenced by id, and id 0 holds the unsure samples. A method that throws
// std::invalid_argument has modified nothing.
#pragma once

#include <optional>
#include <shared_mutex>
#include <string>

#include "decision/decision_rule.h"
#include "decision/tokens.h"

namespace gaitsdk {

constexpr size_t kMinDimension = 2, kMaxDimension = 16384;

using Ids = std::vector<int64_t>;

// Rows of `dimension` floats.
struct Vectors {
  const float* values;
  size_t count;
};

// The columns of a batch of samples.
struct Records {
  Ids ids, identities, recordings, sources;
  std::vector<double> times;
  std::vector<uint8_t> by_user;
};

struct Neighbour {
  int64_t sample;
  float distance;
};

// The paper's context for a batch. Each probe has `k` neighbours, the mean of each neighbour's identity, and
// that identity's index among the candidates, or -1 if the gallery has fewer than `k` samples.
struct NeighbourTensors {
  size_t k;
  float *probes, *neighbours, *means;
  int64_t* codes;
};

// How the rows of a batch form probes. An empty vector means the default.
struct ProbeOptions {
  // The number of consecutive rows in each probe. By default each row is one.
  std::vector<size_t> group_sizes;
  // For each row.
  std::vector<float> weights;
  Ids recordings;
  // For each probe.
  Ids sources;
  CandidatePool pool = CandidatePool::kIdentities;
  // Unsure samples to leave out, such as the probe's own.
  Ids excluded_samples;

  size_t count_probes(size_t row_count) const { return group_sizes.empty() ? row_count : group_sizes.size(); }
};

struct Counts {
  size_t identities, assigned, unsure;
};

class Core {
 public:
  explicit Core(size_t dimension, const IndexLimits& limits = {});

  size_t dimension() const { return samples_.dimension(); }
  Counts get_counts() const;
  std::string get_method() const;
  // Returns the ids of all samples, or of the samples of `identity`, in ascending order.
  Ids get_sample_ids(std::optional<int64_t> identity = {}) const;
  std::vector<size_t> get_sample_counts(const Ids& identities) const;
  bool contains(int64_t sample) const;
  Records get_records(const Ids& ids) const;
  void write_vectors(const Ids& ids, float* out) const;
  void write_mean(int64_t identity, float* out) const;

  void add(Vectors vectors, const Records& records);
  void move(const Ids& ids, const Ids& identities, const std::vector<uint8_t>& by_user);
  void remove(const Ids& ids);

  // Fills an empty core, reusing `saved_index` (from `save_index`) if it is valid. Returns whether it was.
  bool load(Vectors vectors, const Records& records, std::string_view saved_index);
  std::string save_index() const;

  // Refits the statistics, and returns the tokens and candidates of the non-mated cross-validation probes.
  // `precompute` fills the length cache now, in time linear in the gallery size, instead of during decisions.
  std::pair<std::vector<float>, Shortlists> refit(bool precompute);
  std::string save_statistics() const;
  // Returns false, and modifies nothing, if `saved` is invalid.
  bool restore_statistics(std::string_view saved);
  ScoreNormalization normalization() const;
  // Takes effect at the next `refit` or `restore_statistics`. Null removes the background.
  void set_background(std::shared_ptr<const Background> background);
  // Returns what a background needs to know about this gallery's identities.
  std::pair<Scatter, ScoreNormalization> fit_background() const;

  std::vector<Neighbour> search(const float* probe, size_t k) const;
  Shortlists write_tokens(Vectors probes, const Ids& excluded, const ProbeOptions& options,
                          float* tokens) const;
  // The probes are these identities' samples, each compared with all other identities.
  Shortlists write_identity_tokens(const Ids& identities, float* tokens) const;
  Shortlists write_neighbours(Vectors probes, const Ids& excluded, const ProbeOptions& options,
                              const NeighbourTensors& out) const;

  // For a forked child process, which may have inherited the lock in a locked state.
  void reset_lock();

 private:
  std::vector<Slot> find_sample_slots(const Ids& ids) const;
  std::vector<Slot> find_distinct_sample_slots(const Ids& ids) const;
  ExcludedSlots find_identity_slots(const Ids& ids) const;
  // Calls `visit(index, probe)` for each probe of a batch.
  template <class Visit>
  void visit_probes(Vectors rows, const ProbeOptions& options, Visit visit) const;
  const float* normalize_probe(const float* probe) const;
  std::vector<Slot> store_samples(Vectors vectors, const Records& records);
  void flush_updates(std::vector<Slot> changed);
  void prepare_token_writer();
  void write_context(const Comparison& comparison, size_t row, float* tokens, Shortlists& shortlists) const;

  mutable std::shared_mutex mutex_;
  Samples samples_;
  Identities identities_;
  Index index_;
  std::optional<Comparator> comparator_;
  ScoreNormalization normalization_;
  // The one that was set, and the one that the statistics were fitted with.
  std::shared_ptr<const Background> background_, fitted_background_;
  std::optional<TokenWriter> token_writer_;
};

}  // namespace gaitsdk
