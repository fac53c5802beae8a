"""A gallery's memory as a replica of a store that other processes may write to."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from gaitsdk._core import GeneratorContext
from gaitsdk.decisions.engine import DecisionEngine, Snapshot
from gaitsdk.errors import Conflict, NotFound, StoreError, StoreUnavailable, UncertainWrite
from gaitsdk.gallery.in_doubt import InDoubtWrites
from gaitsdk.gallery.statistics_cache import decode_statistics, encode_statistics
from gaitsdk.gallery.transactions import Arguments, Plan, Steps, T, TransactionManager
from gaitsdk.state import mutations
from gaitsdk.state.records import Attachment, ChangeSet, GalleryRecord
from gaitsdk.state.settings import Settings, check_same_embedder
from gaitsdk.stores.schema import FORMAT_VERSION, StateRow
from gaitsdk.stores.store import Store, Update
from gaitsdk.validation import FloatArray

_logger = logging.getLogger(__name__)

# A reader waits this long for the store before it answers from memory.
_READ_TIMEOUT_SECONDS = 1.0
# Opening indexes the samples that have changed since the index was saved, so these are kept few.
_MAX_UNINDEXED_FRACTION, _MIN_UNINDEXED_COUNT = 0.01, 64

_read_memory = TransactionManager.read


class ReplicatingTransactionManager(TransactionManager):
    def __init__(self, engine: DecisionEngine, settings: Settings, store: Store) -> None:
        self.store, self.name, self.location = store, store.name, store.location
        self._may_be_stale = store.may_be_stale
        # The commit that memory holds. It is None while that changes, so an interrupt leads to a reload.
        self._replicated_state: StateRow | None = None
        self._stored_settings_json = ""
        self._deadline = 0.0
        self._is_index_saved = self._are_statistics_saved = True
        self._has_written = self._is_store_failing = self._is_committing = self._needs_confirmation = False
        self._in_doubt_writes = InDoubtWrites()
        super().__init__(engine, settings)
        with GeneratorContext(self._hold_writer_lock()):
            self._apply_update(store.read_update(None, store.options.timeout))
            if not (self._are_statistics_saved and self._is_index_saved):
                self._save_caches()
        _logger.info("Opened %s with %d samples.", self.name, self.state.get_counts().samples)

    def read(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self._may_be_stale():
            self._refresh(self._may_be_stale)
        return _read_memory(self, function, *arguments)

    def read_latest(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self.store.should_query():
            self._refresh(self.store.should_query)
        return _read_memory(self, function, *arguments)

    def read_payloads(self, attachments: Sequence[Attachment]) -> dict[int, bytes]:
        payloads = super().read_payloads(attachments)
        stored = [a for a in attachments if a.payload_checksum is not None and a.id not in payloads]
        if not stored:
            return payloads
        if self._is_in_transaction():
            return payloads | self.store.read_payloads(stored, in_write=True)
        with GeneratorContext(self._hold_writer_lock()):
            self._check_open()
            return payloads | self.store.read_payloads(stored, in_write=False)

    def write(self, plan: Plan[T], vectors: FloatArray | None = None) -> T:
        def run_plan() -> tuple[ChangeSet, T]:
            try:
                return plan()
            except (NotFound, Conflict):
                # A repeated `remove` must not report an erasure that a failover could undo.
                # Confirming ends the store's transaction, so an enclosing one does it when it ends.
                self._needs_confirmation = self._is_in_transaction()
                if not self._needs_confirmation:
                    self.store.confirm_state()
                raise

        if vectors is None or not self._in_doubt_writes.contains_any(vectors):
            return super().write(run_plan)
        with self.transaction(vectors):
            return super().write(run_plan)

    def reset_after_fork(self, *, was_locked: bool) -> None:
        super().reset_after_fork(was_locked=was_locked)
        self.store.reset_after_fork()
        if self._is_in_transaction():
            self._abandon("This process was forked inside a transaction, which stays with its parent.")

    # Synchronizing

    def _refresh(self, is_needed: Callable[[], bool]) -> None:
        if self._writer_lock._is_owned() or self._closed_reason:
            return
        options = self.store.options
        timeout = 0 if self._is_store_failing else min(_READ_TIMEOUT_SECONDS, options.timeout)
        if self.store.get_staleness() > options.max_staleness:
            timeout = options.timeout
        try:
            with GeneratorContext(self._hold_writer_lock(timeout)):
                self._recover_memory()
                if is_needed():
                    self._apply_update(self.store.read_update(self._replicated_state, timeout))
        except StoreUnavailable as error:
            if not self._is_store_failing:
                _logger.info("Reads are answered from memory: %s", error)
            self._is_store_failing = True
            if (staleness := self.store.get_staleness()) > options.max_staleness:
                prefix = f"This copy of the gallery is {staleness:.1f} s old, past max_staleness. "
                raise error.with_prefix(prefix, StoreUnavailable) from None

    def _recover_memory(self) -> None:
        super()._recover_memory()
        if self._replicated_state is None:
            self._apply_update(self.store.read_update(None, self.store.options.timeout))

    def _roll_back_memory(self, snapshot: Snapshot | None) -> None:
        # Without a known commit there is nothing to roll back to, and the epoch stays odd until the reload.
        if self._replicated_state is not None:
            super()._roll_back_memory(snapshot)

    def _apply_update(self, update: Update | None) -> None:
        if update:
            with self._memory_lock:
                self._epoch |= 1
                known, self._replicated_state = self._replicated_state, None
                self._undo_log.clear()
                self._is_reverting = False
                self._update_state(update)
                self._update_statistics(update, known is None or known.fit_count != update.state.fit_count)
                self._had_dimension = self.state.dimension is not None
                self._replicated_state = update.state
                self._epoch += 1
        if self._is_store_failing:
            _logger.info("%s can be read again.", self.name)
        self._is_store_failing = False
        self.store.mark_current()

    def _update_state(self, update: Update) -> None:
        try:
            if isinstance(update.content, GalleryRecord):
                self._is_index_saved = self.state.load(update.content, update.index_cache)
            else:
                self.state.apply(update.content)
            self._check_replica(update.state)
        except ValueError as error:
            raise self.store.build_corruption_error(error) from None
        if update.state.settings != self._stored_settings_json:
            # What is kept concerns every process that shares the store, so all follow the latest policy.
            if self._stored_settings_json:
                stored = self.store.decode_settings(update.state)
                # Another embedder's gallery may have been restored over this one.
                check_same_embedder(stored.embedder, self.settings.embedder)
                self._use_settings(
                    replace(self.settings, retention=stored.retention, keep_poses=stored.keep_poses)
                )
            self._stored_settings_json = update.state.settings

    def _update_statistics(self, update: Update, was_refitted: bool) -> None:
        if not self.state.dimension:
            self.engine.restore_snapshot(None)
        elif snapshot := decode_statistics(update.statistics_cache, self.engine, update.state.change_count):
            self.engine.restore_snapshot(snapshot)
            self._are_statistics_saved = not self.engine.record_change(ChangeSet())
        elif was_refitted or isinstance(update.content, GalleryRecord):
            self.engine.refit()
            self._are_statistics_saved = False
        elif self.engine.record_change(update.content):
            self._are_statistics_saved = False

    def _check_replica(self, stored: StateRow) -> None:
        self.state.check_invariants()
        counts = self.state.get_counts().samples, len(self.state.attachments.by_id)
        if counts != (stored.sample_count, stored.attachment_count):
            raise ValueError("its rows do not add up to its counts")

    # Writing

    def _acquire_writer_lock(self, timeout: float | None) -> None:
        timeout = self.store.options.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        if not self._writer_lock.acquire(timeout=timeout):
            raise StoreUnavailable(
                f"Another thread is still using {self.name}. Try again.",
                parameter="timeout",
                remedy="To wait longer, increase {}.",
            )
        self._deadline = deadline

    def _begin_write(self) -> None:
        super()._recover_memory()
        self._apply_update(self.store.begin_write(self._replicated_state, self._deadline))

    def _commit_change(self, change: ChangeSet) -> None:
        if change.erases or self.retention:
            # The new statistics and the retention policy's removals must be in the same commit.
            super()._commit_change(change)
            return
        # Committing first lets other threads read while the disk or the server is busy.
        mutations.cascade_removals(self.state, change)
        self._check_consistency(self.state.check_change, change)
        self.store.write_change(change)
        committed_state = self._commit_to_store(change)
        with self._memory_lock:
            self._epoch |= 1
            self._replicated_state = None
            self.state.apply(change)
            was_refitted = self.engine.record_change(change)
            self._finish_commit(committed_state)
            self._epoch += 1
        if was_refitted:
            self._are_statistics_saved = False
            self._save_caches()

    def _stage_then_commit(self, snapshot: Snapshot | None) -> Steps:
        self._needs_confirmation = False
        try:
            yield from super()._stage_then_commit(snapshot)
        except GeneratorExit:
            # The block raised, so no commit confirms the state that it has seen.
            if self._needs_confirmation and not self._closed_reason:
                self.store.confirm_state()
            raise

    def _stage(self, change: ChangeSet) -> None:
        self.store.keep_alive()
        super()._stage(change)

    def _stage_replacements(self, vectors: FloatArray | None) -> None:
        if vectors is not None and (ids := self._in_doubt_writes.find_stored_ids(vectors, self.state)):
            self._apply_revertibly(mutations.plan_removal(self.state, ids))

    def _commit_undo_log(self) -> None:
        change = self.state.compute_net_change(self._undo_log)
        self.store.write_change(change)
        self._check_consistency(self._check_replica, self.store.pending_state)
        if self._was_refitted:
            self._write_caches(with_statistics=True)
        committed_state = self._commit_to_store(change)
        self._replicated_state = None
        self._undo_log.clear()
        self._are_statistics_saved |= self._was_refitted
        self._finish_commit(committed_state)

    def _commit_to_store(self, change: ChangeSet) -> StateRow:
        self._is_committing = True
        try:
            committed_state = self.store.commit()
        except UncertainWrite:
            self._in_doubt_writes.add(change.added)
            raise
        if len(change.removed_samples):
            _logger.info("Erased %d samples from %s.", len(change.removed_samples), self.name)
        return committed_state

    def _finish_commit(self, committed_state: StateRow) -> None:
        self.state.attachments.payloads.clear()
        self._had_dimension, self._has_written = self.state.dimension is not None, True
        self._replicated_state, self._is_committing = committed_state, False

    def _end_store_transaction(self) -> None:
        self.store.rollback()
        if self._is_committing:
            self.store.mark_stale()
            self._is_committing = False

    def _save_caches(self) -> None:
        """Caches only save time, so a store that cannot take them now is no error."""
        if self._replicated_state and self._replicated_state.format_version == FORMAT_VERSION:
            with suppress(StoreError):
                deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
                self._apply_update(self.store.begin_write(self._replicated_state, deadline))
                self._write_caches(with_statistics=not self._are_statistics_saved)
                self._replicated_state, self._are_statistics_saved = self.store.commit(), True

    def _write_caches(self, *, with_statistics: bool) -> None:
        if self.state.dimension:
            pending = self.store.pending_state
            with_index = not self._is_index_saved or _is_index_outdated(pending)
            self.store.write_caches(
                encode_statistics(self.engine, pending.change_count) if with_statistics else None,
                self.state.serialize_index() if with_index else None,
            )
            self._is_index_saved = True

    def _close_store(self) -> None:
        try:
            state, is_healthy = self._replicated_state, not (self._epoch & 1 or self._is_store_failing)
            if self._has_written and is_healthy and state and _is_index_outdated(state):
                self._save_caches()
        finally:
            self.store.close()


def _is_index_outdated(state: StateRow) -> bool:
    unindexed_count = state.change_count - state.indexed_change_count
    return unindexed_count > max(_MIN_UNINDEXED_COUNT, _MAX_UNINDEXED_FRACTION * state.sample_count)
