#include "index/index.h"

#include <algorithm>
#include <cmath>

namespace gaitsdk {
namespace {

// Identifies the layout of a saved index.
constexpr uint32_t kIndexTag = 0x32465649;

constexpr SearchEffort kSampleEffort{0.25f, 0.25f, 1.75f};
// Missing the mated identity would split it, so the search is thorough until it has found a clear match.
constexpr SearchEffort kShortlistEffort{0.23f, 0.5f, 0};

// The hardware prefetcher continues a longer row by itself.
void prefetch_values(const float* values, size_t width) {
  prefetch(values, std::min<size_t>(width * sizeof(float), 512));
}

class SampleRows : public RowSource {
 public:
  SampleRows(const Samples& samples, const Identities& identities)
      : samples_(samples), identities_(identities) {}

  size_t dimension() const override { return samples_.dimension(); }
  size_t size() const override { return identities_.assigned_sample_count(); }
  std::vector<Slot> list_slots() const override {
    std::vector<Slot> slots;
    for (Slot slot = 0; slot < samples_.slot_count(); ++slot)
      if (samples_[slot].is_assigned()) slots.push_back(slot);
    return slots;
  }
  RowView get_row(Slot slot) const override { return {samples_.values(slot), samples_[slot].inverse_norm}; }
  void prefetch_row(Slot slot) const override {
    prefetch(&samples_[slot]);
    prefetch_values(samples_.values(slot), samples_.width());
  }
  void write_cosines(const float* normalized, const Slot* slots, size_t count, float* out) const override {
    samples_.write_cosines(normalized, slots, count, out);
  }
  int64_t get_key(Slot slot) const override { return samples_[slot].id; }
  Slot find_slot(int64_t key) const override {
    const Slot slot = samples_.find(key);
    return slot != kNoSlot && samples_[slot].is_assigned() ? slot : kNoSlot;
  }

 private:
  const Samples& samples_;
  const Identities& identities_;
};

// The key is the id of the identity's first sample, which stays meaningful if identities are renumbered.
class MeanRows : public RowSource {
 public:
  MeanRows(const Samples& samples, const Identities& identities)
      : samples_(samples), identities_(identities) {}

  size_t dimension() const override { return samples_.dimension(); }
  size_t size() const override { return identities_.active_slots().size(); }
  std::vector<Slot> list_slots() const override { return identities_.active_slots(); }
  RowView get_row(Slot slot) const override { return {identities_.mean(slot), get_inverse_norm(slot)}; }
  void prefetch_row(Slot slot) const override {
    prefetch(&identities_[slot]);
    prefetch_values(identities_.mean(slot), samples_.width());
  }
  void write_cosines(const float* normalized, const Slot* slots, size_t count, float* out) const override {
    constexpr size_t kChunk = 32;
    for (size_t first = 0; first < count; first += kChunk) {
      const size_t chunk_size = std::min(kChunk, count - first);
      const float* rows[kChunk];
      for (size_t i = 0; i < chunk_size; ++i) {
        rows[i] = identities_.mean(slots[first + i]);
        prefetch(&identities_[slots[first + i]]);
        prefetch(rows[i], 2 * 64);
      }
      get_kernels().compute_dots(normalized, rows, chunk_size, samples_.width(), out + first);
      for (size_t i = first; i < first + chunk_size; ++i) out[i] *= get_inverse_norm(slots[i]);
    }
  }
  int64_t get_key(Slot slot) const override { return samples_[identities_.members(slot).front()].id; }
  Slot find_slot(int64_t key) const override {
    const Slot slot = samples_.find(key);
    return slot != kNoSlot && samples_[slot].is_assigned() ? samples_[slot].identity : kNoSlot;
  }

 private:
  float get_inverse_norm(Slot slot) const { return 1 / std::sqrt(identities_[slot].squared_norm + 1e-20f); }

  const Samples& samples_;
  const Identities& identities_;
};

// Searches for `fetch_count` rows, then for more, until `k` of them are not excluded.
template <class IsExcluded>
void search_with_exclusions(const VectorIndex& index, const float* normalized, size_t k, size_t fetch_count,
                            SearchEffort effort, IsExcluded is_excluded_row, std::vector<ScoredItem>& out) {
  for (;; fetch_count *= 4) {
    index.search(normalized, fetch_count, effort, out);
    const bool is_exhausted = out.size() < fetch_count;
    out.erase(std::remove_if(out.begin(), out.end(), is_excluded_row), out.end());
    if (out.size() >= k || is_exhausted) return out.resize(std::min(k, out.size()));
  }
}

}  // namespace

Index::Index(const Samples& samples, const Identities& identities, const IndexLimits& limits)
    : samples_(samples),
      identities_(identities),
      limits_(limits),
      sample_rows_(std::make_unique<SampleRows>(samples, identities)),
      mean_rows_(std::make_unique<MeanRows>(samples, identities)),
      sample_index_(*sample_rows_, limits),
      mean_index_(*mean_rows_, limits) {}

void Index::find_nearest_samples(const float* normalized, size_t k, const ExcludedSlots& excluded,
                                 std::vector<ScoredItem>& out) const {
  if (excluded.empty()) return sample_index_.search(normalized, k, kSampleEffort, out);
  const auto is_excluded_row = [&](const ScoredItem& row) {
    return is_excluded(excluded, samples_[row.item].identity);
  };
  search_with_exclusions(sample_index_, normalized, k, 2 * k, kSampleEffort, is_excluded_row, out);
}

void Index::find_shortlist(const float* normalized, size_t requested, const ExcludedSlots& excluded,
                           std::vector<Slot>& out) const {
  out.clear();
  const size_t identity_count = identities_.active_slots().size();
  if (identity_count <= limits_.max_scanned_identities) {
    for (Slot identity : identities_.active_slots())
      if (!is_excluded(excluded, identity)) out.push_back(identity);
    return;
  }
  thread_local std::vector<ScoredItem> nearest;
  const size_t spare_count = std::min(excluded.size(), 4 + 2 * requested * excluded.size() / identity_count);
  const auto is_excluded_row = [&](const ScoredItem& row) { return is_excluded(excluded, row.item); };
  search_with_exclusions(mean_index_, normalized, requested, requested + spare_count, kShortlistEffort,
                         is_excluded_row, nearest);
  for (const ScoredItem& identity : nearest) out.push_back(identity.item);
}

void Index::flush_updates(const std::vector<Slot>& added_samples, std::vector<Slot> changed_identities) {
  sample_index_.flush_updates(added_samples);
  for (Slot identity : changed_identities) mean_index_.erase_row(identity);
  const auto is_removed = [this](Slot identity) { return identities_.members(identity).empty(); };
  changed_identities.erase(std::remove_if(changed_identities.begin(), changed_identities.end(), is_removed),
                           changed_identities.end());
  mean_index_.flush_updates(changed_identities);
}

void Index::rebuild() {
  sample_index_.rebuild();
  mean_index_.rebuild();
}

void Index::save(BinaryWriter& writer) const {
  writer.write(kIndexTag);
  sample_index_.save(writer);
  mean_index_.save(writer);
}

void Index::restore(BinaryReader& reader) {
  check_cache(reader.read<uint32_t>() == kIndexTag);
  sample_index_.restore(reader);
  mean_index_.restore(reader);
}

}  // namespace gaitsdk
