"""A PostgreSQL connection with a timeout on every reply, no session state, and no password in its errors."""

import math
import os
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from gaitsdk.errors import ReadOnlyGallery, StoreError, StoreUnavailable
from gaitsdk.stores.schema import Row

# Connections inherited through fork. Closing one would end the parent's session.
_inherited_connections: list[psycopg.Connection[Row]] = []


class ConnectionLost(StoreUnavailable):
    """The connection could not be established, or was closed."""

    is_timeout = False


class _ReplyTimeout(psycopg.OperationalError): ...


class _TimedConnection(psycopg.Connection[Row]):
    """Closes when the server has neither sent nor received a byte for `reply_timeout` seconds."""

    reply_timeout = math.inf

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._enforce_timeout(gen), *args, **kwargs)

    def _enforce_timeout(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # psycopg sends the events that the socket is ready for, or a false value after 0.1 s without any.
        try:
            awaited_events, last_activity = next(steps), time.monotonic()
            while True:
                if ready_events := (yield awaited_events):
                    last_activity = time.monotonic()
                elif time.monotonic() - last_activity > self.reply_timeout:
                    self.pgconn.finish()
                    raise _ReplyTimeout(f"no reply in {self.reply_timeout:.1f} s")
                awaited_events = steps.send(ready_events)
        except StopIteration as stop:
            return stop.value


class Connection:
    """Connects on demand with libpq's `parameters`, and raises only StoreError. `name` is for messages."""

    def __init__(self, parameters: dict[str, str], name: str) -> None:
        self._parameters, self._name = parameters, name
        self._connection: _TimedConnection | None = None
        self._warning_count = 0
        # Set by `close`: the server may not notice, and keep an open transaction's locks.
        self.may_have_abandoned_transaction = False

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def connect(self, timeout: float) -> None:
        """Connect unless already connected, and allow each reply `timeout` seconds."""
        if self._connection is None:
            parameters: dict[str, Any] = {
                "connect_timeout": math.ceil(timeout),
                "application_name": "gaitsdk",
            }
            parameters |= self._parameters | {"client_encoding": "utf8"}
            with self._translate_errors():
                # A prepared statement belongs to one backend, which a pooler shares between clients.
                connection = _TimedConnection.connect(autocommit=True, prepare_threshold=None, **parameters)
            connection.add_notice_handler(self._count_warning)
            self._connection = connection
        self._connection.reply_timeout = timeout

    def get_startup_options(self) -> str:
        """Return the `options` that libpq sent, which may come from PGOPTIONS or a service file."""
        return self._get_connection().pgconn.options.decode()

    def execute_script(self, statements: str) -> list[Row]:
        """Run statements without parameters in one round trip, and return the rows of the last."""
        with self._translate_errors():
            cursor = self._get_connection().execute(statements)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        """Run one statement, in which ? marks each of `values`, and return its rows."""
        with self._translate_errors():
            cursor = self._get_connection().execute(sql.replace("?", "%s"), values, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def copy_rows(self, sql: str, rows: Iterable[Row]) -> None:
        """Run a COPY FROM STDIN statement."""
        with self._translate_errors(), self._get_connection().cursor().copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def commit(self) -> bool:
        """Send COMMIT, and return whether the server confirmed it without a warning.

        A cancelled wait for a synchronous standby reports success with a warning. That warning has no
        SQLSTATE of its own and its text is localized, so any warning counts.
        """
        self._warning_count = 0
        with self._translate_errors():
            status = self._get_connection().execute("COMMIT").statusmessage
        return status == "COMMIT" and not self._warning_count

    def rollback(self) -> None:
        """End any transaction, by disconnecting if necessary. Never raises StoreError."""
        if self._connection:
            status = self._connection.pgconn.transaction_status
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                try:
                    self.execute_script("ROLLBACK")
                except StoreError:
                    self.close()
            elif status != TransactionStatus.IDLE:
                # An exception interrupted a statement, whose reply is still unread.
                self.close()

    def detach_after_fork(self) -> None:
        """Release the child's copy of the socket without ending the parent's session."""
        if self._connection:
            with suppress(psycopg.Error):
                os.close(self._connection.fileno())
            _inherited_connections.append(self._connection)
            self._connection = None

    def close(self) -> None:
        if self._connection:
            self.may_have_abandoned_transaction = True
            self._connection.close()
            self._connection = None

    def _count_warning(self, notice: errors.Diagnostic) -> None:
        self._warning_count += notice.severity_nonlocalized == "WARNING"

    def _get_connection(self) -> _TimedConnection:
        if self._connection is None:
            raise ConnectionLost(f"The connection to {self._name} was lost. Try again.")
        return self._connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: psycopg.Error) -> StoreError:
        # The detail field is omitted because it may quote a row.
        cause = " ".join((error.diag.message_primary or str(error)).split())
        if password := self._parameters.get("password"):
            cause = cause.replace(password, "***")
        if self._connection is None or self._connection.closed:
            self.close()
            lost = ConnectionLost(
                f"Cannot reach {self._name} ({cause}). Check the server, the network and the credentials."
            )
            lost.is_timeout = isinstance(error, _ReplyTimeout)
            return lost
        match error:
            case (
                errors.LockNotAvailable()
                | errors.QueryCanceled()
                | errors.DeadlockDetected()
                | errors.SerializationFailure()
            ):
                return StoreUnavailable(
                    f"{self._name} is busy ({cause}). Try again.",
                    parameter="timeout",
                    remedy="To wait longer, increase {}.",
                )
            case errors.ReadOnlySqlTransaction():
                # The next connection may reach another host of the URL, or a new primary.
                self.close()
                return ReadOnlyGallery(f"{self._name} is read-only ({cause}). Connect to the primary.")
            case errors.InsufficientPrivilege():
                return ReadOnlyGallery(
                    f"{self._name} reports: {cause}. Reading requires SELECT on the tables, writing "
                    "also INSERT, UPDATE and DELETE, and creating them requires CREATE."
                )
        return StoreError(f"{self._name} reports: {cause}. Nothing was changed.")
