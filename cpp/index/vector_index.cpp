#include "index/vector_index.h"

#include <utility>

namespace gaitsdk {
namespace {

// The projection is refitted after this many outliers, or this fraction of the rows if that is more.
constexpr size_t kMinOutlierCount = 256, kRowsPerOutlier = 50;
constexpr size_t kMigratedRowsPerInsertion = 4;

}  // namespace

VectorIndex::VectorIndex(const RowSource& source, const IndexLimits& limits)
    : source_(source), limits_(limits), flat_(std::make_unique<FlatIndex>(source, std::vector<Slot>())) {}

void VectorIndex::search(const float* normalized, size_t k, SearchEffort effort,
                         std::vector<ScoredItem>& out) const {
  k = std::min(k, source_.size());
  if (k == 0) return out.clear();
  thread_local Reranker thread_reranker;
  Reranker& reranker = thread_reranker;
  reranker.reset(source_, normalized, k);
  if (flat_) flat_->search(normalized, reranker);
  if (clustered_) clustered_->search(normalized, effort, reranker);
  if (previous_) previous_->search(normalized, effort, reranker);
  reranker.write_results(out);
}

void VectorIndex::erase_row(Slot slot) {
  if (flat_) flat_->erase_row(slot);
  if (clustered_) clustered_->erase_row(slot);
  if (previous_) previous_->erase_row(slot);
}

void VectorIndex::flush_updates(const std::vector<Slot>& added) {
  const size_t size = source_.size(), max_flat_size = limits_.max_scanned_samples;
  inserted_count_ += added.size();
  if (flat_) {
    // The margin keeps a size that oscillates around the limit from rebuilding the index at every write.
    if (inserted_count_ > size_at_fit_ || size > max_flat_size + max_flat_size / 8) return rebuild();
    for (Slot slot : added) flat_->insert_row(slot);
    return;
  }
  if (size <= max_flat_size || 2 * added.size() > size) return rebuild();
  for (Slot slot : added) clustered_->insert_row(slot);
  if (previous_) {
    migrate_rows(kMigratedRowsPerInsertion * added.size());
  } else if (clustered_->outlier_count() >
             outlier_count_at_fit_ + std::max(kMinOutlierCount, size / kRowsPerOutlier)) {
    auto refitted = std::make_unique<ClusteredIndex>(source_, source_.list_slots(), limits_);
    previous_ = std::exchange(clustered_, std::move(refitted));
    next_migrated_slot_ = 0;
    migrate_rows(kMigratedRowsPerInsertion * added.size());
  }
  clustered_->flush_updates();
}

void VectorIndex::migrate_rows(size_t count) {
  for (size_t i = 0; i < count && previous_->size() > 0; ++i) {
    while (!previous_->contains(next_migrated_slot_)) ++next_migrated_slot_;
    previous_->erase_row(next_migrated_slot_);
    clustered_->insert_row(next_migrated_slot_);
  }
  if (previous_->size() > 0) return;
  previous_.reset();
  outlier_count_at_fit_ = clustered_->outlier_count();
}

void VectorIndex::rebuild() {
  const std::vector<Slot> slots = source_.list_slots();
  std::unique_ptr<FlatIndex> flat;
  std::unique_ptr<ClusteredIndex> clustered;
  if (slots.size() <= limits_.max_scanned_samples) {
    flat = std::make_unique<FlatIndex>(source_, slots);
  } else {
    clustered = std::make_unique<ClusteredIndex>(source_, slots, limits_);
    clustered->insert_clusters(clustered->partition_rows(slots));
  }
  install_index(std::move(flat), std::move(clustered));
}

void VectorIndex::install_index(std::unique_ptr<FlatIndex> flat, std::unique_ptr<ClusteredIndex> clustered) {
  flat_ = std::move(flat);
  clustered_ = std::move(clustered);
  previous_.reset();
  size_at_fit_ = source_.size();
  inserted_count_ = outlier_count_at_fit_ = 0;
}

void VectorIndex::save(BinaryWriter& writer) const {
  for (const ClusteredIndex* index : {clustered_.get(), previous_.get()})
    for (const std::vector<Slot>& members : index ? index->list_clusters() : SlotLists()) {
      writer.write<uint64_t>(members.size());
      for (Slot slot : members) writer.write(source_.get_key(slot));
    }
  // An empty list ends the clusters.
  writer.write<uint64_t>(0);
}

void VectorIndex::restore(BinaryReader& reader) {
  const std::vector<Slot> slots = source_.list_slots();
  std::vector<bool> is_restored(slots.empty() ? 0
                                              : size_t{*std::max_element(slots.begin(), slots.end())} + 1);
  SlotLists clusters;
  size_t restored_count = 0;
  for (std::vector<int64_t> keys; !(keys = reader.read_list<int64_t>()).empty();) {
    std::vector<Slot>& members = clusters.emplace_back();
    for (int64_t key : keys) {
      const Slot slot = source_.find_slot(key);
      if (slot == kNoSlot || is_restored[slot]) continue;
      is_restored[slot] = true;
      members.push_back(slot);
    }
    restored_count += members.size();
  }
  if (slots.size() <= limits_.max_scanned_samples || 2 * restored_count < slots.size()) return rebuild();
  auto clustered = std::make_unique<ClusteredIndex>(source_, slots, limits_);
  clustered->insert_clusters(clusters);
  for (Slot slot : slots)
    if (!is_restored[slot]) clustered->insert_row(slot);
  install_index(nullptr, std::move(clustered));
}

}  // namespace gaitsdk
