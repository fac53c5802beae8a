"""The one write path (lock, synchronize, plan, commit, apply), and reads that never see half of it.

It tolerates an exception at any line, such as KeyboardInterrupt, by three rules:
- Memory changes only while `_epoch` is odd, and only success makes it even. An odd epoch with no writer
  means that memory is in doubt, and the next call recovers it first.
- A change's inverse is logged before the change is applied, and reverting is idempotent.
- Cleanup is idempotent and stands in two nested `finally` blocks, so that one finishes if the other is
  interrupted. Each context manager is a `GeneratorContext`, whose exit cannot be skipped.

This class is all that a gallery in memory needs. `replication` adds the steps that concern a store.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar, TypeVarTuple

from gaitsdk._core import GeneratorContext
from gaitsdk.decisions.engine import DecisionEngine, Snapshot
from gaitsdk.errors import Conflict, GalleryClosed, StoreError
from gaitsdk.gallery import forking
from gaitsdk.state import mutations
from gaitsdk.state.records import Attachment, ChangeSet
from gaitsdk.state.retention import RetentionEnforcer
from gaitsdk.state.settings import Settings
from gaitsdk.validation import FloatArray

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Plan = Callable[[], tuple[ChangeSet, T]]
Steps = Generator[None, None, None]


class TransactionManager:
    # Where the store is: for messages, and to open it again.
    name: str | None = None
    location: str | None = None

    def __init__(self, engine: DecisionEngine, settings: Settings) -> None:
        self.engine, self.state = engine, engine.state
        self._use_settings(settings)
        # The stubs omit `_is_owned`, which lets cleanup ask the lock itself whether it was acquired.
        self._writer_lock: Any = threading.RLock()
        self._memory_lock: Any = threading.RLock()
        self._epoch = 0
        self._transaction_thread_id: int | None = None
        # The inverse of each change that is applied and not committed.
        self._undo_log: list[ChangeSet] = []
        self._had_dimension = self._is_reverting = self._was_refitted = False
        self._closed_reason: str | None = None
        forking.register(self)

    # Reading

    def read(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Run `function` without a lock. If it overlaps a write, it runs again afterwards."""
        epoch = self._epoch
        if not epoch & 1:
            try:
                result = function(*arguments)
            except Exception:
                if epoch == self._epoch:
                    raise
            else:
                if epoch == self._epoch:
                    return result
        return self._read_locked(function, *arguments)

    def read_latest(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A read for which being current matters more than speed."""
        return self.read(function, *arguments)

    def read_exclusively(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A current read that is too slow to risk repeating. Writers wait for it."""
        self.read_latest(self._check_open)
        return self._read_locked(function, *arguments)

    def get_dimension(self) -> int | None:
        """Return the dimension without waiting, or None if it is not fixed or memory may be changing."""
        return None if self._epoch & 1 else self.state.dimension

    def read_payloads(self, attachments: Sequence[Attachment]) -> dict[int, bytes]:
        """Return the payloads by attachment id, omitting those that have been erased meanwhile."""

        def get_resident_payloads() -> dict[int, bytes]:
            payloads = self.state.attachments.payloads
            return {a.id: payloads[a.id] for a in attachments if a.id in payloads}

        return self.read(get_resident_payloads)

    def _read_locked(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self._is_in_transaction():
            self._check_usable()
            return function(*arguments)
        while True:
            with self._memory_lock:
                self._check_open()
                if not self._epoch & 1:
                    return function(*arguments)
            with GeneratorContext(self._hold_writer_lock()):
                self._recover_memory()

    # Writing

    def write(self, plan: Plan[T], vectors: FloatArray | None = None) -> T:
        """Run `plan` on the latest state, with no other writer in between, and commit its change.

        `vectors` are those that it will store, by which the repetition of an in-doubt write is recognized.
        """
        if self._is_in_transaction():
            self._check_usable()
            change, result = plan()
            with GeneratorContext(self._revert_on_error(None)):
                self._stage(change)
            return result
        # The same as `_hold_writer_lock`, whose generator would slow down every `enroll`.
        self._check_not_reentered()
        try:
            try:
                self._acquire_writer_lock(None)
                self._begin_write()
                change, result = plan()
                self._commit_change(change)
                return result
            finally:
                self._release_locks()
        finally:
            self._release_locks()

    def transaction(self, vectors: FloatArray | None = None) -> GeneratorContext:
        return GeneratorContext(self._run_transaction(vectors))

    def apply_retention(self) -> list[int]:
        """Apply the retention policy to every sample, and return the ids of those erased."""

        def plan() -> tuple[ChangeSet, list[int]]:
            change = self.retention.plan_full_scan() if self.retention else ChangeSet()
            return change, list(change.removed_samples)

        return self.write(plan)

    def close(self) -> None:
        if self._is_in_transaction():
            raise Conflict("The gallery is in a transaction. Close it after the `with` block.")
        with self._writer_lock:
            try:
                self._close_store()
            finally:
                with self._memory_lock:
                    self._epoch |= 1
                    self._closed_reason = "The gallery is closed. Open a new one."
                    self._undo_log.clear()
                    self.state.clear()

    def _run_transaction(self, vectors: FloatArray | None) -> Steps:
        if self._is_in_transaction():
            self._check_usable()
            with GeneratorContext(self._revert_on_error(self.engine.take_snapshot())):
                self._stage_replacements(vectors)
                yield
            return
        with GeneratorContext(self._hold_writer_lock()):
            self._begin_write()
            with GeneratorContext(self._stage_then_commit(self.engine.take_snapshot())):
                self._transaction_thread_id = threading.get_ident()
                self._stage_replacements(vectors)
                yield

    def _commit_change(self, change: ChangeSet) -> None:
        with GeneratorContext(self._stage_then_commit(None)):
            self._stage(change)

    def _stage_then_commit(self, snapshot: Snapshot | None) -> Steps:
        """Other threads see none of the changes that the block stages until all are committed."""
        with self._memory_lock:
            self._had_dimension, self._was_refitted = self.state.dimension is not None, False
            self._epoch |= 1
            is_committed = False
            try:
                yield
                self._check_usable()
                self._check_consistency(self.state.check_invariants)
                self._commit_undo_log()
                is_committed = True
                self._epoch += 1
            finally:
                if not is_committed and not self._closed_reason:
                    self._roll_back_memory(snapshot)

    def _revert_on_error(self, snapshot: Snapshot | None) -> Steps:
        """A savepoint inside a transaction, whose caller may catch the error and continue."""
        log_length, had_dimension = len(self._undo_log), self.state.dimension is not None
        is_settled = False
        try:
            try:
                yield
                is_settled = True
            finally:
                if not is_settled:
                    self._revert_to(log_length, had_dimension, snapshot)
                    is_settled = True
        finally:
            if not is_settled:
                self._revert_to(log_length, had_dimension, snapshot)

    def _stage(self, change: ChangeSet) -> None:
        self._apply_revertibly(change)
        if self.retention and not (removal := self.retention.plan_after_change(change)).is_empty():
            self._apply_revertibly(removal)

    def _apply_revertibly(self, change: ChangeSet) -> None:
        mutations.cascade_removals(self.state, change)
        self._undo_log.append(self.state.compute_inverse(change))
        self.state.apply(change)
        self._was_refitted |= self.engine.record_change(change)

    def _revert_to(self, log_length: int, had_dimension: bool, snapshot: Snapshot | None) -> None:
        """Idempotent. Without a snapshot, the statistics are fitted again."""
        if len(self._undo_log) == log_length and not self._is_reverting:
            return
        self._is_reverting = True
        while len(self._undo_log) > log_length:
            self.state.revert(self._undo_log[-1])
            self._undo_log.pop()
        self.state.rebuild_identity_indexes()
        if not had_dimension:
            self.state.discard_core()
        self.engine.restore_snapshot(snapshot)
        self._is_reverting = False

    def _roll_back_memory(self, snapshot: Snapshot | None) -> None:
        with self._memory_lock:
            self._revert_to(0, self._had_dimension, snapshot)
            self._epoch += self._epoch & 1

    def _recover_memory(self) -> None:
        """Finish a rollback that was interrupted. The caller holds the writer lock."""
        self._check_open()
        if self._epoch & 1:
            self._roll_back_memory(None)

    # Locking

    def _check_not_reentered(self) -> None:
        if self._writer_lock._is_owned():
            raise Conflict(
                "This thread is in the middle of another call on the gallery, as in a signal handler."
            )

    def _hold_writer_lock(self, timeout: float | None = None) -> Steps:
        self._check_not_reentered()
        try:
            try:
                self._acquire_writer_lock(timeout)
                yield
            finally:
                self._release_locks()
        finally:
            self._release_locks()

    def _release_locks(self) -> None:
        if self._writer_lock._is_owned():
            self._transaction_thread_id = None
            self._end_store_transaction()
            while self._memory_lock._is_owned():
                self._memory_lock.release()
            self._writer_lock.release()

    def _is_in_transaction(self) -> bool:
        return self._transaction_thread_id == threading.get_ident()

    def get_locks(self) -> "tuple[threading.RLock, ...]":
        """Return the locks that keep every other thread from changing the gallery."""
        return self._writer_lock, self._memory_lock

    def reset_after_fork(self, *, was_locked: bool) -> None:
        """`was_locked` tells whether the forking thread held the locks."""
        self.state.reset_lock()
        if not was_locked:
            self._writer_lock, self._memory_lock = threading.RLock(), threading.RLock()
            self._transaction_thread_id = None
            self._abandon("This process was forked while another thread held a transaction on the gallery.")

    def _abandon(self, cause: str) -> None:
        self._epoch |= 1
        self._closed_reason = self._closed_reason or f"{cause} Fork outside transactions."

    # The steps in which a store takes part

    def _acquire_writer_lock(self, timeout: float | None) -> None:
        self._writer_lock.acquire()

    def _begin_write(self) -> None:
        self._recover_memory()

    def _stage_replacements(self, vectors: FloatArray | None) -> None:
        """Remove the samples that an in-doubt write of the same vectors has stored."""

    def _commit_undo_log(self) -> None:
        self._undo_log.clear()

    def _end_store_transaction(self) -> None: ...

    def _close_store(self) -> None: ...

    # Checks

    def _use_settings(self, settings: Settings) -> None:
        self.retention = RetentionEnforcer(settings.retention, self.state) if settings.retention else None
        self.settings = settings

    def _check_open(self) -> None:
        if self._closed_reason:
            raise GalleryClosed(self._closed_reason)

    def _check_usable(self) -> None:
        self._check_open()
        if self._is_reverting:
            raise Conflict("A rollback inside this transaction was interrupted. Start the transaction again.")

    @staticmethod
    def _check_consistency(check: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        try:
            check(*arguments)
        except ValueError as error:
            raise StoreError(
                f"The write was refused, since it would corrupt the gallery ({error}). "
                "Nothing was changed. This is a fault in gaitsdk: please report it."
            ) from None
