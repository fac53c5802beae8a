#include "core.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

namespace gaitsdk {
namespace {

// Incremented when the layout or meaning of a saved cache changes. Caches of other versions are rebuilt.
constexpr uint32_t kCacheVersion = 1, kStatisticsVersion = 2;

void check_argument(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

size_t validate_dimension(size_t dimension) {
  check_argument(dimension >= kMinDimension && dimension <= kMaxDimension,
                 "dimension must be from 2 to 16384.");
  return dimension;
}

template <class T>
bool are_distinct(std::vector<T> values) {
  if (!std::is_sorted(values.begin(), values.end())) std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

ProbeBuffer& get_probe_buffer() {
  thread_local ProbeBuffer buffer;
  return buffer;
}

float to_cosine_distance(float cosine) { return std::clamp(1 - cosine, 0.f, 2.f); }

}  // namespace

Core::Core(size_t dimension, const IndexLimits& limits)
    : samples_(validate_dimension(dimension)), identities_(samples_), index_(samples_, identities_, limits) {
  comparator_.emplace(samples_, identities_, index_, Metric(Scatter(samples_.width()), dimension, nullptr));
  prepare_token_writer();
}

void Core::reset_lock() { new (&mutex_) std::shared_mutex; }

std::vector<Slot> Core::find_sample_slots(const Ids& ids) const {
  std::vector<Slot> slots;
  slots.reserve(ids.size());
  for (int64_t id : ids) {
    slots.push_back(samples_.find(id));
    check_argument(slots.back() != kNoSlot, "A sample id does not exist.");
  }
  return slots;
}

std::vector<Slot> Core::find_distinct_sample_slots(const Ids& ids) const {
  check_argument(are_distinct(ids), "The sample ids contain a duplicate.");
  return find_sample_slots(ids);
}

ExcludedSlots Core::find_identity_slots(const Ids& ids) const {
  ExcludedSlots slots;
  for (int64_t id : ids) slots.push_back(identities_.find(id));
  std::sort(slots.begin(), slots.end());
  return slots;
}

const float* Core::normalize_probe(const float* probe) const {
  return get_probe_buffer().pool(probe, 1, dimension(), samples_.width(), nullptr, nullptr).direction;
}

Counts Core::get_counts() const {
  std::shared_lock lock(mutex_);
  return {identities_.active_slots().size(), identities_.assigned_sample_count(),
          identities_.members(kUnassigned).size()};
}

std::string Core::get_method() const {
  std::shared_lock lock(mutex_);
  return index_.get_method();
}

Ids Core::get_sample_ids(std::optional<int64_t> identity) const {
  std::shared_lock lock(mutex_);
  Ids ids;
  if (!identity) {
    for (Slot slot = 0; slot < samples_.slot_count(); ++slot)
      if (samples_[slot].is_stored()) ids.push_back(samples_[slot].id);
    std::sort(ids.begin(), ids.end());
  } else if (const Slot result = identities_.find(*identity); result != kNoSlot) {
    for (Slot slot : identities_.members(result)) ids.push_back(samples_[slot].id);
  }
  return ids;
}

std::vector<size_t> Core::get_sample_counts(const Ids& identities) const {
  std::shared_lock lock(mutex_);
  std::vector<size_t> counts;
  for (int64_t id : identities) {
    const Slot identity = identities_.find(id);
    counts.push_back(identity == kNoSlot ? 0 : identities_.members(identity).size());
  }
  return counts;
}

bool Core::contains(int64_t sample) const {
  std::shared_lock lock(mutex_);
  return samples_.find(sample) != kNoSlot;
}

Records Core::get_records(const Ids& ids) const {
  std::shared_lock lock(mutex_);
  Records result;
  result.ids = ids;
  for (Slot slot : find_sample_slots(ids)) {
    const Sample& sample = samples_[slot];
    result.identities.push_back(identities_[sample.identity].id);
    result.recordings.push_back(sample.recording);
    result.sources.push_back(sample.source);
    result.times.push_back(sample.time);
    result.by_user.push_back(sample.by_user);
  }
  return result;
}

void Core::write_vectors(const Ids& ids, float* out) const {
  std::shared_lock lock(mutex_);
  for (Slot slot : find_sample_slots(ids)) out = std::copy_n(samples_.values(slot), dimension(), out);
}

void Core::write_mean(int64_t identity, float* out) const {
  std::shared_lock lock(mutex_);
  const Slot slot = identities_.find(identity);
  check_argument(slot != kNoSlot && slot != kUnassigned, "The identity id does not exist.");
  std::copy_n(identities_.mean(slot), dimension(), out);
}

std::vector<Slot> Core::store_samples(Vectors vectors, const Records& records) {
  const size_t count = vectors.count;
  check_argument(records.ids.size() == count && records.identities.size() == count &&
                     records.recordings.size() == count && records.sources.size() == count &&
                     records.times.size() == count && records.by_user.size() == count,
                 "The sample columns must have equal lengths.");
  check_argument(count < kNoSlot - samples_.slot_count(), "The sample count would exceed 2^32 - 1.");
  check_argument(are_distinct(records.ids), "The sample ids contain a duplicate.");
  std::vector<float> inverse_norms(count);
  for (size_t row = 0; row < count; ++row) {
    check_argument(samples_.find(records.ids[row]) == kNoSlot, "A sample id already exists.");
    inverse_norms[row] = compute_inverse_norm(vectors.values + row * dimension(), dimension());
    if (inverse_norms[row] == 0) throw InvalidVector();
  }
  // Samples of one identity are read together, so they get adjacent slots.
  std::vector<Slot> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Slot a, Slot b) {
    return std::make_pair(records.identities[a], records.ids[a]) <
           std::make_pair(records.identities[b], records.ids[b]);
  });
  samples_.reserve_additional(count);
  for (Slot& item : order) {
    const size_t row = item;
    const Sample sample{inverse_norms[row],       kUnassigned,      records.recordings[row],
                        records.sources[row],     records.ids[row], records.times[row],
                        records.by_user[row] != 0};
    item = samples_.add(vectors.values + row * dimension(), sample);
    identities_.assign_sample(item, records.identities[row]);
  }
  return order;
}

void Core::flush_updates(std::vector<Slot> changed) {
  std::vector<Slot> changed_identities = identities_.flush_updates();
  comparator_->invalidate_lengths(changed, changed_identities);
  prepare_token_writer();
  const auto unassigned = [this](Slot slot) { return !samples_[slot].is_assigned(); };
  changed.erase(std::remove_if(changed.begin(), changed.end(), unassigned), changed.end());
  index_.flush_updates(changed, std::move(changed_identities));
}

void Core::add(Vectors vectors, const Records& records) {
  std::unique_lock lock(mutex_);
  flush_updates(store_samples(vectors, records));
}

void Core::move(const Ids& ids, const Ids& identities, const std::vector<uint8_t>& by_user) {
  std::unique_lock lock(mutex_);
  check_argument(identities.size() == ids.size() && by_user.size() == ids.size(),
                 "The sample columns must have equal lengths.");
  std::vector<Slot> slots = find_distinct_sample_slots(ids);
  for (size_t i = slots.size(); i-- > 0;) {
    if (samples_[slots[i]].is_assigned()) index_.erase(slots[i]);
    identities_.unassign_sample(slots[i]);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    samples_[slots[i]].by_user = by_user[i] != 0;
    identities_.assign_sample(slots[i], identities[i]);
  }
  flush_updates(std::move(slots));
}

void Core::remove(const Ids& ids) {
  std::unique_lock lock(mutex_);
  const std::vector<Slot> slots = find_distinct_sample_slots(ids);
  // Reverse order removes each sample from the end of its member lists, which avoids shifting them.
  for (auto slot = slots.rbegin(); slot != slots.rend(); ++slot) {
    if (samples_[*slot].is_assigned()) index_.erase(*slot);
    identities_.unassign_sample(*slot);
    samples_.remove(*slot);
  }
  flush_updates({});
}

bool Core::load(Vectors vectors, const Records& records, std::string_view saved_index) {
  std::unique_lock lock(mutex_);
  check_argument(samples_.slot_count() == 0, "load requires an empty core.");
  const std::vector<Slot> slots = store_samples(vectors, records);
  comparator_->invalidate_lengths(slots, identities_.flush_updates());
  prepare_token_writer();
  try {
    BinaryReader reader(saved_index);
    check_cache(reader.read<uint32_t>() == kCacheVersion);
    index_.restore(reader);
    return true;
  } catch (const InvalidCache&) {
    index_.rebuild();
    return false;
  }
}

std::string Core::save_index() const {
  std::shared_lock lock(mutex_);
  BinaryWriter writer;
  writer.write(kCacheVersion);
  index_.save(writer);
  return std::move(writer.bytes);
}

void Core::prepare_token_writer() {
  token_writer_.emplace(identities_, dimension(), comparator_->metric().statistics(), normalization_,
                        fitted_background_.get());
}

void Core::set_background(std::shared_ptr<const Background> background) {
  check_argument(!background || background->dimension == dimension(),
                 "The background has another dimension.");
  std::unique_lock lock(mutex_);
  background_ = std::move(background);
}

std::pair<Scatter, ScoreNormalization> Core::fit_background() const {
  std::shared_lock lock(mutex_);
  const CrossValidator validator(samples_, identities_, index_, nullptr, kMaxBackgroundWeight);
  return {validator.compute_scatter(), validator.cross_validate().normalization};
}

std::pair<std::vector<float>, Shortlists> Core::refit(bool precompute) {
  std::unique_lock lock(mutex_);
  const auto background =
      identities_.active_slots().size() < kMaxIdentitiesWithBackground ? background_ : nullptr;
  const CrossValidator validator(samples_, identities_, index_, background ? background->metric : nullptr,
                                 INFINITY);
  const CrossValidationResult validation = validator.cross_validate();
  comparator_.emplace(samples_, identities_, index_, validator.fit_metric());
  normalization_ = validation.normalization;
  fitted_background_ = background;
  prepare_token_writer();
  if (precompute) comparator_->precompute_lengths();
  const size_t count = validation.non_mated.size();
  std::vector<float> tokens(count * kTokenCount * kFeatureCount);
  Shortlists shortlists(count, kMaxCandidates);
  for (size_t row = 0; row < count; ++row)
    write_context(validation.non_mated[row], row, tokens.data(), shortlists);
  return {std::move(tokens), std::move(shortlists)};
}

std::string Core::save_statistics() const {
  std::shared_lock lock(mutex_);
  BinaryWriter writer;
  writer.write(kStatisticsVersion);
  writer.write<uint64_t>(dimension());
  writer.write<uint64_t>(background_ ? background_->checksum : 0);
  writer.write<uint8_t>(fitted_background_ != nullptr);
  writer.write(normalization_);
  comparator_->metric().save(writer);
  return std::move(writer.bytes);
}

bool Core::restore_statistics(std::string_view saved) {
  std::unique_lock lock(mutex_);
  try {
    BinaryReader reader(saved);
    check_cache(reader.read<uint32_t>() == kStatisticsVersion && reader.read<uint64_t>() == dimension());
    check_cache(reader.read<uint64_t>() == (background_ ? background_->checksum : 0));
    const auto background = reader.read<uint8_t>() ? background_ : nullptr;
    const auto normalization = reader.read<ScoreNormalization>();
    Metric metric(samples_.width(), reader, background ? background->metric : nullptr);
    comparator_.emplace(samples_, identities_, index_, std::move(metric));
    normalization_ = normalization;
    fitted_background_ = background;
    prepare_token_writer();
    return true;
  } catch (const InvalidCache&) {
    return false;
  }
}

ScoreNormalization Core::normalization() const {
  std::shared_lock lock(mutex_);
  return normalization_;
}

std::vector<Neighbour> Core::search(const float* probe, size_t k) const {
  thread_local std::vector<ScoredItem> nearest;
  std::shared_lock lock(mutex_);
  index_.find_nearest_samples(normalize_probe(probe), k, {}, nearest);
  std::vector<Neighbour> result;
  result.reserve(nearest.size());
  for (const ScoredItem& sample : nearest)
    result.push_back({samples_[sample.item].id, to_cosine_distance(sample.score)});
  return result;
}

void Core::write_context(const Comparison& comparison, size_t row, float* tokens,
                         Shortlists& shortlists) const {
  token_writer_->write(comparison, tokens + row * kTokenCount * kFeatureCount);
  shortlists.counts[row] = comparison.count;
  for (size_t i = 0; i < comparison.count; ++i) {
    const Match& match = comparison.matches[i];
    const bool is_identity = comparison.pool == CandidatePool::kIdentities;
    shortlists[row][i] = {is_identity ? identities_[match.slot].id : samples_[match.slot].id, match.distance};
  }
}

template <class Visit>
void Core::visit_probes(Vectors rows, const ProbeOptions& options, Visit visit) const {
  const std::vector<size_t>& sizes = options.group_sizes;
  const size_t probe_count = options.count_probes(rows.count);
  const auto has_size = [](const auto& column, size_t size) {
    return column.empty() || column.size() == size;
  };
  const auto is_valid_size = [&](size_t size) { return size > 0 && size <= rows.count; };
  check_argument(std::all_of(sizes.begin(), sizes.end(), is_valid_size) &&
                     (sizes.empty() || std::accumulate(sizes.begin(), sizes.end(), size_t{0}) == rows.count),
                 "The group sizes do not add up to the number of rows.");
  check_argument(has_size(options.weights, rows.count) && has_size(options.recordings, rows.count) &&
                     has_size(options.sources, probe_count),
                 "The sample columns must have equal lengths.");
  for (size_t index = 0, row = 0; index < probe_count; ++index) {
    const size_t size = sizes.empty() ? 1 : sizes[index];
    Probe probe =
        get_probe_buffer().pool(rows.values + row * dimension(), size, dimension(), samples_.width(),
                                options.weights.empty() ? nullptr : &options.weights[row],
                                options.recordings.empty() ? nullptr : &options.recordings[row]);
    if (!options.sources.empty()) probe.source = options.sources[index];
    visit(index, probe);
    row += size;
  }
}

Shortlists Core::write_tokens(Vectors probes, const Ids& excluded, const ProbeOptions& options,
                              float* tokens) const {
  std::shared_lock lock(mutex_);
  const ExcludedSlots excluded_identities = find_identity_slots(excluded);
  std::vector<Slot> excluded_samples = find_sample_slots(options.excluded_samples);
  std::sort(excluded_samples.begin(), excluded_samples.end());
  Shortlists shortlists(options.count_probes(probes.count), kMaxCandidates);
  visit_probes(probes, options, [&](size_t index, const Probe& probe) {
    write_context(comparator_->compare_probe(probe, excluded_identities, options.pool, excluded_samples),
                  index, tokens, shortlists);
  });
  return shortlists;
}

Shortlists Core::write_identity_tokens(const Ids& identities, float* tokens) const {
  std::shared_lock lock(mutex_);
  Shortlists shortlists(identities.size(), kMaxCandidates);
  for (size_t row = 0; row < identities.size(); ++row) {
    const Slot identity = identities_.find(identities[row]);
    check_argument(identity != kNoSlot && identity != kUnassigned, "The identity id does not exist.");
    const std::vector<Slot>& members = identities_.recent_members(identity);
    Probe probe = get_probe_buffer().wrap_mean(identities_.mean(identity), samples_.width(),
                                               static_cast<float>(members.size()));
    if (samples_[members.front()].source == samples_[members.back()].source)
      probe.source = samples_[members.back()].source;
    write_context(comparator_->compare_probe(probe, {identity}), row, tokens, shortlists);
  }
  return shortlists;
}

Shortlists Core::write_neighbours(Vectors probes, const Ids& excluded, const ProbeOptions& options,
                                  const NeighbourTensors& out) const {
  std::shared_lock lock(mutex_);
  const ExcludedSlots excluded_slots = find_identity_slots(excluded);
  const size_t size = dimension(), probe_count = options.count_probes(probes.count);
  Shortlists shortlists(probe_count, out.k);
  std::vector<ScoredItem> nearest;
  std::fill_n(out.neighbours, probe_count * out.k * size, 0.f);
  std::fill_n(out.means, probe_count * out.k * size, 0.f);
  std::fill_n(out.codes, probe_count * out.k, -1);
  visit_probes(probes, options, [&](size_t row, const Probe& probe) {
    const float* normalized = probe.direction;
    std::copy_n(normalized, size, out.probes + row * size);
    index_.find_nearest_samples(normalized, out.k, excluded_slots, nearest);
    Candidate* const candidates = shortlists[row];
    size_t& count = shortlists.counts[row];
    for (size_t rank = 0; rank < nearest.size(); ++rank) {
      const size_t index = row * out.k + rank;
      const Sample& sample = samples_[nearest[rank].item];
      const Identity& identity = identities_[sample.identity];
      const float *values = samples_.values(nearest[rank].item), *mean = identities_.mean(sample.identity);
      std::transform(values, values + size, out.neighbours + index * size,
                     [&](float value) { return value * sample.inverse_norm; });
      std::copy_n(mean, size, out.means + index * size);
      size_t code = 0;
      while (code < count && candidates[code].identity != identity.id) ++code;
      out.codes[index] = static_cast<int64_t>(code);
      if (code < count) continue;
      const float cosine =
          dot(normalized, mean, samples_.width()) / std::sqrt(identity.squared_norm + 1e-20f);
      candidates[count++] = {identity.id, to_cosine_distance(cosine)};
    }
  });
  return shortlists;
}

}  // namespace gaitsdk
