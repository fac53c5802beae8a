"""The contract of a store: report what other writers have committed, and commit."""

import os
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

import msgspec

from gaitsdk.errors import ReadOnlyGallery, StoreError
from gaitsdk.state.records import Attachment, ChangeSet, GalleryRecord
from gaitsdk.state.settings import Settings
from gaitsdk.stores import StoreOptions
from gaitsdk.stores.schema import FORMAT_VERSION, INDEX_CACHE, STATISTICS_CACHE, Row, StateRow
from gaitsdk.stores.tables import Tables

T = TypeVar("T")


class Update(NamedTuple):
    """What others have committed: a change set, or the whole record. The caches are opaque bytes."""

    state: StateRow
    content: ChangeSet | GalleryRecord
    statistics_cache: bytes = b""
    index_cache: bytes = b""


class Store(Tables):
    """One thread at a time may use it, apart from `may_be_stale` and `should_query`.

    `name` is for messages, and `location` opens it again. Only `location` may hold a password.
    """

    def __init__(self, name: str, location: str, options: StoreOptions) -> None:
        self.name, self.location, self.options = name, location, options
        # Between `begin_write` and `commit`: the state that was read, and the one to be written.
        self._initial_state = self.pending_state = StateRow()

    @abstractmethod
    def may_be_stale(self) -> bool:
        """Return whether to look for other writers' commits first. It runs on every decision."""

    def should_query(self) -> bool:
        """The same, for a caller that prefers being current to being fast."""
        return self.may_be_stale()

    @abstractmethod
    def get_staleness(self) -> float:
        """Return the seconds during which commits may have been missed."""

    @abstractmethod
    def mark_current(self) -> None:
        """Record that the caller holds all that was last read."""

    @abstractmethod
    def mark_stale(self) -> None:
        """Make `may_be_stale` true, because an interrupted commit may have succeeded."""

    def confirm_state(self) -> None:
        """Raise UncertainWrite unless the state that was read under the lock is durable."""

    def keep_alive(self) -> None:
        """Called periodically during a long transaction."""

    @abstractmethod
    def rollback(self) -> None:
        """End any transaction, even one that was interrupted. Idempotent, and never raises StoreError."""

    @abstractmethod
    def reset_after_fork(self) -> None:
        """In a child process, abandon the parent's connection without disturbing it."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _begin_read(self, timeout: float) -> None:
        """Start a transaction that sees one commit throughout."""

    @abstractmethod
    def _lock(self, deadline: float) -> None:
        """Start a transaction that excludes all other writers."""

    @abstractmethod
    def _commit(self, state: StateRow) -> StateRow:
        """Write the state, end the transaction durably, and return the state as written."""

    @abstractmethod
    def _upgrade_tables(self) -> None:
        """Turn format 1's tables into the current ones, with identities, samples, moves and edits empty."""

    def _descends_from(self, known: StateRow, state: StateRow) -> bool:
        """Return False if the gallery has been replaced by a copy that lacks the commit `known`."""
        return self._has_commit(known)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Reading

    def read_state(self) -> StateRow:
        return self._read_snapshot(lambda state: state, self.options.timeout)

    def read_record(self, *, with_payloads: bool = False) -> tuple[Settings, GalleryRecord]:
        def read_all(state: StateRow) -> tuple[Settings, GalleryRecord]:
            record = self._read_record(state)
            if with_payloads:
                record = record._replace(payloads=self._read_payloads(state, record.attachments))
            return self.decode_settings(state), record

        return self._read_snapshot(read_all, self.options.timeout)

    def read_unverified_rows(self) -> dict[str, list[Row]]:
        """Return the rows of one snapshot by table name, for `check` and `repair`."""
        try:
            self._begin_read(self.options.timeout)
            return self._read_unverified_rows()
        finally:
            self.rollback()

    def read_update(self, known: StateRow | None, timeout: float) -> Update | None:
        """Return what has been committed since `known`, or everything if that is None."""
        return self._read_snapshot(lambda state: self._read_update(known, state), timeout)

    def read_payloads(self, attachments: Iterable[Attachment], *, in_write: bool) -> dict[int, bytes]:
        """Return the payloads by id, omitting those that have been erased."""
        if in_write:
            return self._run_checked(lambda: self._read_payloads(self.pending_state, attachments))
        return self._read_snapshot(
            lambda state: self._read_payloads(state, attachments), self.options.timeout
        )

    def decode_settings(self, state: StateRow) -> Settings:
        return self._run_checked(lambda: msgspec.json.decode(state.settings, type=Settings))

    # Writing

    def update_settings(self, choose: Callable[[Settings, int | None], Settings]) -> Settings:
        """Choose settings from the stored ones and the dimension, and store them if writing is allowed."""
        state = self.read_state()
        if (settings := choose(self.decode_settings(state), state.dimension)) != self.decode_settings(state):
            try:
                with suppress(ReadOnlyGallery):
                    if (locked_state := self.lock(time.monotonic() + self.options.timeout)) != state:
                        settings = choose(self.decode_settings(locked_state), locked_state.dimension)
                    self.write_settings(settings)
                    self.commit()
            finally:
                self.rollback()
        return settings

    def lock(self, deadline: float) -> StateRow:
        if self.options.read_only:
            raise ReadOnlyGallery(f"{self.name} was opened with read_only=True, so it cannot be changed.")
        self._lock(deadline)
        self._initial_state = self.pending_state = self._run_checked(self._read_state)
        return self._initial_state

    def begin_write(self, known: StateRow | None, deadline: float) -> Update | None:
        """Take the write lock, and return what others have committed since `known`."""
        state = self.lock(deadline)
        return self._run_checked(lambda: self._read_update(known, state))

    def write_change(self, change: ChangeSet) -> None:
        if not change.is_empty():
            self._migrate()
        if self.pending_state.format_version == FORMAT_VERSION:
            self.pending_state = self._run_checked(lambda: self._write_change(self.pending_state, change))

    def write_settings(self, settings: Settings) -> None:
        self._migrate()
        self.pending_state = self.pending_state._replace(settings=msgspec.json.encode(settings).decode())

    def write_caches(self, statistics: bytes | None, index: bytes | None) -> None:
        """Replace those that are not None. They are no reason to migrate, so format 1 ignores them."""
        state = self.pending_state
        if state.format_version != FORMAT_VERSION:
            return
        if statistics is not None:
            self._write_cache(STATISTICS_CACHE, statistics)
            state = state._replace(fit_count=state.fit_count + 1)
        if index is not None:
            self._write_cache(INDEX_CACHE, index)
            revision = self._initial_state.revision + 1
            state = state._replace(indexed_change_count=state.change_count, revision=revision)
        self.pending_state = state

    def commit(self) -> StateRow:
        """Commit, unless nothing was written, and return the state that the store now has."""
        if self.pending_state == self._initial_state:
            self.confirm_state()
            self.rollback()
            return self._initial_state
        # Not from `random`, which an application may have seeded identically on every device.
        stamp = int.from_bytes(os.urandom(8), signed=True)
        return self._commit(StateRow(self._initial_state.revision + 1, stamp, *self.pending_state[2:]))

    def build_corruption_error(self, cause: object) -> StoreError:
        return StoreError(
            f"{self.name} is corrupt or truncated ({cause}). "
            "Restore it from a backup, or recover its intact samples with `gaitsdk repair`."
        )

    def _migrate(self) -> None:
        """Rewrite a format 1 gallery in the current format, as part of the open transaction."""
        state = self.pending_state
        if state.format_version == FORMAT_VERSION:
            return
        record = self._run_checked(lambda: self._read_record(state))
        self._upgrade_tables()
        empty = StateRow(state.revision, state.stamp, fit_count=state.fit_count, settings=state.settings)
        self.pending_state = self._write_change(empty, record.to_change_set())._replace(
            change_count=state.change_count, indexed_change_count=state.indexed_change_count
        )

    def _check_format(self, format_version: int) -> None:
        if format_version not in range(1, FORMAT_VERSION + 1):
            raise StoreError(
                f"{self.name} has gallery format {format_version}, and this version reads formats 1 to "
                f"{FORMAT_VERSION}. Upgrade gaitsdk."
            )

    def _read_snapshot(self, read: Callable[[StateRow], T], timeout: float) -> T:
        try:
            self._begin_read(timeout)
            return self._run_checked(lambda: read(self._read_state()))
        finally:
            self.rollback()

    def _read_update(self, known: StateRow | None, state: StateRow) -> Update | None:
        if known == state:
            return None
        if (
            known
            and known.format_version == state.format_version
            and self._descends_from(known, state)
            and (change := self._read_change(known, state))
        ):
            was_refitted = state.fit_count != known.fit_count
            return Update(state, change, self._read_cache(STATISTICS_CACHE) if was_refitted else b"")
        record = self._read_record(state)
        return Update(state, record, self._read_cache(STATISTICS_CACHE), self._read_cache(INDEX_CACHE))

    def _run_checked(self, function: Callable[[], T]) -> T:
        """Report the errors that inconsistent rows cause as corruption."""
        try:
            return function()
        except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
            raise self.build_corruption_error(error) from None
