"""Replication lag of a standby, from functions that need no privilege."""

import math
import time
from typing import NamedTuple

from gaitsdk.stores.postgres_connection import Connection

# Without pg_read_all_stats, pg_stat_wal_receiver shows only `pid`. It has no row while disconnected.
_READ_STATUS = """
    SELECT (SELECT pid FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming'),
        pg_is_wal_replay_paused(),
        (pg_last_wal_receive_lsn() - '0/0')::bigint,
        (pg_last_wal_replay_lsn() - '0/0')::bigint,
        extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp())::float8,
        (SELECT setting::float8 / 1000 FROM pg_settings WHERE name = 'wal_receiver_timeout')
    WHERE pg_is_in_recovery()
"""
_RESAMPLE_SECONDS = 0.1


class _Status(NamedTuple):
    receiver_pid: int | None
    is_paused: bool
    received_position: int | None
    replayed_position: int
    last_commit_age: float | None
    receiver_timeout: float


class Lag(NamedTuple):
    """An upper bound on the age of a standby's data. `cause` is None if the standby is current."""

    seconds: float
    cause: str | None = None


class StandbyMonitor:
    """Measures the lag of the standby behind `connection`."""

    def __init__(self, connection: Connection, max_staleness: float) -> None:
        self._connection, self._max_staleness = connection, max_staleness
        self._receiver_pid: int | None = None

    def measure_lag(self) -> Lag:
        """Return the lag. It bounds the age of any snapshot that is taken after this call."""
        status = first_status = self._read_status()
        if first_status and first_status.receiver_pid and not first_status.is_paused:
            # A receiver that fails repeatedly, as on a removed WAL segment, is connected for an instant.
            is_new_receiver = first_status.receiver_pid != self._receiver_pid
            # After an idle period the last commit is old, so WAL that is about to be replayed looks like lag.
            is_replaying = not _has_replayed(first_status, first_status)
            if (is_new_receiver or is_replaying) and _get_commit_age(first_status) > self._max_staleness / 2:
                time.sleep(_RESAMPLE_SECONDS)
                status = self._read_status()
        if not (first_status and status):
            return Lag(0.0)  # Promoted.
        is_stable = status.receiver_pid == self._receiver_pid or (
            status is not first_status and status.receiver_pid == first_status.receiver_pid
        )
        if is_stable:
            self._receiver_pid = status.receiver_pid
        commit_age = _get_commit_age(status)
        if status.is_paused:
            return Lag(commit_age, "its WAL replay is paused")
        if not (status.receiver_pid and is_stable):
            return Lag(commit_age, "it is not streaming from the primary")
        if not _has_replayed(status, first_status):
            return Lag(commit_age, "its WAL replay is behind")
        # The receiver takes up to wal_receiver_timeout to detect a network partition. Zero disables that.
        return Lag(min(commit_age, status.receiver_timeout or math.inf, self._max_staleness / 2))

    def _read_status(self) -> _Status | None:
        rows = self._connection.execute(_READ_STATUS)
        return _Status(*rows[0]) if rows else None


def _has_replayed(status: _Status, earlier_status: _Status) -> bool:
    return status.replayed_position >= (earlier_status.received_position or 0)


def _get_commit_age(status: _Status) -> float:
    return math.inf if status.last_commit_age is None else max(status.last_commit_age, 0.0)
