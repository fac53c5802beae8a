"""Where a gallery's record is kept: one SQLite file, or a PostgreSQL database."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument, StoreError

if TYPE_CHECKING:
    from gaitsdk.stores.store import Store

Location = str | os.PathLike[str]

_POSTGRES_SCHEME = re.compile(r"postgres(ql)?://", re.IGNORECASE)
_DATABASE_ADDRESS = re.compile(r"^\s*[a-z][\w+.-]+:[/\\]|\b(password|dbname)\s*=", re.IGNORECASE)
# The longest timeout that locks and sockets accept on every platform.
_MAX_TIMEOUT_SECONDS = 86_400.0


@dataclass(frozen=True)
class StoreOptions:
    """The arguments of `Gallery` that concern its store."""

    read_only: bool = False
    create: bool = True
    timeout: float = 10.0
    refresh_interval: float = 0.1
    max_staleness: float = 300.0
    schema: str | None = None

    def __post_init__(self) -> None:
        for name in ("timeout", "refresh_interval", "max_staleness"):
            object.__setattr__(self, name, validation.validate_duration(getattr(self, name), name))
        object.__setattr__(self, "timeout", min(self.timeout, _MAX_TIMEOUT_SECONDS))
        object.__setattr__(self, "create", self.create and not self.read_only)


def is_database(location: Location) -> bool:
    return isinstance(location, str) and _POSTGRES_SCHEME.match(location) is not None


def validate_file_path(location: Location) -> str:
    """Return the path. The error for a mistyped URL does not quote it, since it may hold a password."""
    path = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(path, str):
        raise InvalidArgument(f"A gallery is opened by its path or URL, not by a {type(location).__name__}.")
    if _DATABASE_ADDRESS.search(path):
        raise InvalidArgument(
            "That looks like a database's address, not a file's path. "
            "Open a database with a string that starts with postgresql://."
        )
    if path in ("", ":memory:") or "\0" in path:
        raise InvalidArgument(f"{path!r} is not a file's path. For a gallery in memory, call Gallery().")
    return path


def open_store(location: Location, options: StoreOptions) -> "Store":
    if not is_database(location):
        if options.schema is not None:
            raise InvalidArgument("schema applies only to a postgresql:// URL.")
        from gaitsdk.stores.sqlite import SqliteStore

        return SqliteStore(validate_file_path(location), options)
    try:
        from gaitsdk.stores.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(f"PostgreSQL needs psycopg ({error}). Install gaitsdk[postgres].") from None
    return PostgresStore(str(location), options)
