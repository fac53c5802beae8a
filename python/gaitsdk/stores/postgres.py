"""A gallery in a PostgreSQL database, shared by many devices.

Writers lock the state row, so commits are serialized and readers follow its revision. Every setting and lock
is scoped to a transaction, because a pooler may run each transaction on a different backend.
"""

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from gaitsdk.errors import StoreError, StoreUnavailable, UncertainWrite
from gaitsdk.stores import StoreOptions
from gaitsdk.stores.postgres_connection import Connection, ConnectionLost
from gaitsdk.stores.postgres_schema import FORMAT_TABLE, GallerySchema
from gaitsdk.stores.postgres_standby import StandbyMonitor
from gaitsdk.stores.postgres_url import parse_url
from gaitsdk.stores.schema import FORMAT_VERSION, STATE, ColumnType, Row, StateRow, Table
from gaitsdk.stores.store import Store, Update

T = TypeVar("T")

# A reply gets at least this long, however little of the caller's timeout remains.
_MIN_REPLY_TIMEOUT_SECONDS = 1.0
_RETRY_INTERVAL_SECONDS = 0.1
# While the server is unreachable, readers spend at most a tenth of their time on retries.
_BACKOFF_FACTOR, _MIN_BACKOFF_SECONDS = 9, 0.5
# The server ends a transaction that is idle for this multiple of `timeout`, which releases its locks.
_IDLE_TIMEOUT_FACTOR, _MIN_IDLE_TIMEOUT_SECONDS = 6, 60.0

# Role defaults must neither skip the wait for a synchronous standby nor hide its cancellation warning.
_REQUIRE_DURABLE_COMMIT = (
    "SET LOCAL client_min_messages = warning; SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
# Only a backend that is waiting for its client or for a lock is terminated. One that is committing may next
# serve another client of a pooler, and one that waits for a standby would publish an unconfirmed commit.
_TERMINATE_TAGGED_TRANSACTIONS = """
    SELECT CASE WHEN wait_event_type IN ('Client', 'Lock') THEN pg_terminate_backend(pid) END
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = ?
"""


class PostgresStore(Store):
    _min_commits_retained = 100_000

    def __init__(self, url: str, options: StoreOptions) -> None:
        parsed_url = parse_url(url, options.schema)
        super().__init__(parsed_url.display_name, parsed_url.location, options)
        self._connection = Connection(parsed_url.parameters, self.name)
        self._standby_monitor = StandbyMonitor(self._connection, options.max_staleness)
        # Monotonic times. `_current_as_of` is when the caller's copy last held every commit.
        self._query_time = self._current_as_of = self._next_poll_time = self._keep_alive_time = -math.inf
        self._replication_lag = 0.0
        self._is_unreachable = False
        # Each write transaction holds this advisory lock, which identifies it after a connection is lost.
        self._transaction_tag = _generate_transaction_tag()
        self._has_unconfirmed_commit = self._has_synchronous_standby = False
        self._format_version = FORMAT_VERSION
        try:
            self._open_gallery(parsed_url.search_path)
        except BaseException:
            self.close()
            raise

    def may_be_stale(self) -> bool:
        return time.monotonic() >= self._next_poll_time

    def should_query(self) -> bool:
        return not self._is_unreachable or self.may_be_stale()

    def get_staleness(self) -> float:
        return time.monotonic() - self._current_as_of

    def mark_current(self) -> None:
        self._current_as_of = max(self._current_as_of, self._query_time - self._replication_lag)
        self._is_unreachable = False
        self._schedule_poll(self._query_time + self.options.refresh_interval)

    def mark_stale(self) -> None:
        self._next_poll_time = -math.inf

    def keep_alive(self) -> None:
        if time.monotonic() - self._keep_alive_time > _MIN_IDLE_TIMEOUT_SECONDS / 10:
            self._execute("SELECT")
            self._keep_alive_time = time.monotonic()

    def rollback(self) -> None:
        self._connection.rollback()

    def reset_after_fork(self) -> None:
        self._transaction_tag = _generate_transaction_tag()
        self._connection.detach_after_fork()

    def close(self) -> None:
        self._connection.close()

    # Opening

    def _open_gallery(self, search_path: list[str] | None) -> None:
        self._schema = self._start_request(
            lambda: GallerySchema(self._connection, search_path, self.name, create=self.options.create),
            self.options.timeout,
        )
        if not self._schema.has_gallery:
            self._connection.execute_script(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._build_idle_timeout()}"
            )
            if self._schema.create_tables():
                self._insert_initial_rows()
            # An empty gallery needs no durable commit: that of the first write covers it.
            self._connection.commit()
        rows = self._execute(f"SELECT version FROM {self._qualify(FORMAT_TABLE.name)}")
        self._format_version = self._run_checked(lambda: max(rows)[0])
        self._check_format(self._format_version)

    # Reading

    def read_update(self, known: StateRow | None, timeout: float) -> Update | None:
        start_time = time.monotonic()
        sql = f"SELECT revision, stamp, pg_is_in_recovery() FROM {self._qualify(STATE.name)}"
        try:
            rows = self._start_request(lambda: self._execute(sql), timeout)
            revision, stamp, is_standby = self._run_checked(lambda: max(rows))
            self._replication_lag = 0.0
            if is_standby:
                is_current = self._check_standby()
                # After a reconnection, a lagging standby may lack commits that the caller already has.
                if known and revision < known.revision and not is_current:
                    return None
            elif known and (revision, stamp) == known[:2]:
                return None
            return super().read_update(known, timeout)
        except StoreUnavailable:
            self._back_off(start_time)
            raise

    def _check_standby(self) -> bool:
        """Return whether the standby is current. Raise StoreUnavailable if it is past `max_staleness`."""
        self._replication_lag, cause = self._standby_monitor.measure_lag()
        if cause and min(self._replication_lag, self.get_staleness()) > self.options.max_staleness:
            raise StoreUnavailable(
                f"{self.name} is a standby, and {cause}, so its data may be older than "
                f"max_staleness={self.options.max_staleness:g}. Restore replication, or use the primary."
            )
        return cause is None

    def _begin_read(self, timeout: float) -> None:
        # LOCK precedes the snapshot, so a concurrent migration is seen either completely or not at all.
        script = (
            f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {self._build_idle_timeout()}; "
            f"LOCK {self._qualify(STATE.name)} IN ACCESS SHARE MODE"
        )
        self._start_request(lambda: self._connection.execute_script(script), timeout)

    def _read_state(self) -> StateRow:
        state = super()._read_state()
        self._format_version = state.format_version
        return state

    def _back_off(self, start_time: float) -> None:
        now = time.monotonic()
        self._is_unreachable = True
        self._schedule_poll(now + max(_BACKOFF_FACTOR * (now - start_time), _MIN_BACKOFF_SECONDS))

    def _schedule_poll(self, poll_time: float) -> None:
        self._next_poll_time = min(poll_time, self._current_as_of + self.options.max_staleness)

    # Writing

    def confirm_state(self) -> None:
        if self._has_synchronous_standby:
            self._confirm_commit(None)

    def _lock(self, deadline: float) -> None:
        try:
            self._acquire_lock(deadline)
        except StoreUnavailable as error:
            if self._has_unconfirmed_commit:
                raise self._build_uncertain_write(error) from None
            raise

    def _acquire_lock(self, deadline: float) -> None:
        state_table = self._qualify(STATE.name)
        # A writer that waits for the row holds a table lock, which would deadlock with a migration.
        lock_table = (
            f"LOCK {state_table} IN EXCLUSIVE MODE; " if self._format_version < FORMAT_VERSION else ""
        )

        def request_lock() -> list[Row]:
            # The lock timeout expires shortly before the connection's reply timeout.
            lock_timeout = max(0.9 * (deadline - time.monotonic()), 0.001)
            return self._connection.execute_script(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._build_idle_timeout()}; "
                f"SET LOCAL lock_timeout = {math.ceil(1000 * lock_timeout)}; {_REQUIRE_DURABLE_COMMIT}; "
                f"SELECT pg_advisory_xact_lock_shared({self._transaction_tag}); {lock_table}"
                f"SELECT current_setting('synchronous_standby_names') <> '' FROM {state_table} FOR UPDATE"
            )

        try:
            rows = self._start_request(request_lock, deadline - time.monotonic(), retry=True)
        except ConnectionLost:
            self._back_off(time.monotonic())
            raise
        self._has_synchronous_standby = rows == [(True,)]
        # Holding the lock proves that earlier transactions have ended. Only a standby can still lack them.
        self._has_unconfirmed_commit &= self._has_synchronous_standby
        self._replication_lag = 0.0
        self._query_time = self._keep_alive_time = time.monotonic()

    def _upgrade_tables(self) -> None:
        self._connection.execute_script(
            f"SET LOCAL lock_timeout = {math.ceil(900 * self.options.timeout) or 1}"
        )
        self._schema.upgrade_tables()

    def _commit(self, state: StateRow) -> StateRow:
        self._write_state(state)
        try:
            if self._send_commit():
                return state
            failure: StoreError = StoreUnavailable(
                f"{self.name} did not commit. Nothing was changed. Try again."
            )
        except StoreError as error:
            failure = error
        if not self._confirm_commit(state):
            raise failure
        return state

    def _send_commit(self) -> bool:
        """Commit, and return whether the server and any synchronous standby confirmed it."""
        self._has_unconfirmed_commit = True
        is_confirmed = self._connection.commit()
        self._has_unconfirmed_commit = not is_confirmed
        return is_confirmed

    def _confirm_commit(self, state: StateRow | None) -> bool:
        """Make all visible commits durable or raise UncertainWrite. Return whether `state` is among them.

        Locking the state row writes WAL, so committing waits for the standby to flush all earlier WAL.
        """
        try:
            self._acquire_lock(time.monotonic() + self.options.timeout)
            is_committed = state is not None and self._has_commit(state)
            if self._has_synchronous_standby and not self._send_commit():
                raise StoreUnavailable("The server cancelled the wait for the standby.")
            return is_committed
        except StoreError as error:
            raise self._build_uncertain_write(error) from None
        finally:
            self.rollback()

    def _build_uncertain_write(self, cause: StoreError) -> UncertainWrite:
        source = "its synchronous standby" if self._has_synchronous_standby else "the server"
        return UncertainWrite(
            f"The last commit to {self.name} was not confirmed by {source}, and may or may not persist. "
            f"Repeat the call on this Gallery until it returns: nothing will be stored twice. {cause}"
        )

    # Statements

    def _start_request(self, request: Callable[[], T], timeout: float, *, retry: bool = False) -> T:
        """Run the first statement of an operation, reconnecting if necessary.

        With `retry`, connection attempts continue until `timeout`, which covers a restart or a failover.
        """
        deadline = time.monotonic() + timeout
        while True:
            self.rollback()
            self._query_time, was_open = time.monotonic(), self._connection.is_open
            try:
                self._connection.connect(max(deadline - self._query_time, _MIN_REPLY_TIMEOUT_SECONDS))
                self._terminate_abandoned_transactions()
                result = request()
            except ConnectionLost as error:
                was_closed_while_idle = was_open and not error.is_timeout
                if not was_closed_while_idle:
                    if not retry or time.monotonic() + _RETRY_INTERVAL_SECONDS >= deadline:
                        raise
                    time.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                self._connection.connect(max(self.options.timeout, _MIN_REPLY_TIMEOUT_SECONDS))
                return result

    def _terminate_abandoned_transactions(self) -> None:
        if self._connection.may_have_abandoned_transaction:
            remaining = self._execute(_TERMINATE_TAGGED_TRANSACTIONS, [self._transaction_tag])
            self._connection.may_have_abandoned_transaction = bool(remaining)

    def _build_idle_timeout(self) -> str:
        seconds = max(_IDLE_TIMEOUT_FACTOR * self.options.timeout, _MIN_IDLE_TIMEOUT_SECONDS)
        return f"SET LOCAL idle_in_transaction_session_timeout = {math.ceil(1000 * seconds)}"

    def _qualify(self, table_name: str) -> str:
        return self._schema.qualify(table_name)

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        return self._connection.execute(sql, values)

    def _insert(self, table: Table, rows: Iterable[Row], row_count: int) -> None:
        target = f"{self._qualify(table.name)} ({', '.join(table.columns)})"
        if row_count == 1:
            placeholders = (
                "? <> 0" if kind is ColumnType.BOOLEAN else "?" for kind in table.columns.values()
            )
            self._execute(f"INSERT INTO {target} VALUES ({', '.join(placeholders)})", *rows)
        elif row_count:
            self._connection.copy_rows(f"COPY {target} FROM STDIN", rows)


def _generate_transaction_tag() -> int:
    return int.from_bytes(os.urandom(8)) >> 1
