"""Temporary PostgreSQL servers, standbys and PgBouncer, each on a Unix socket in its own directory."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PORT = 5432
CANCEL_REPLICATION_WAITS = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
# PostgreSQL and PgBouncer refuse to run as root.
_SYSTEM_USER = "postgres" if os.geteuid() == 0 else None


def find_binaries():
    """Return the directory of the PostgreSQL programs, which Debian does not put on PATH, or None."""
    candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in reversed(candidates) if path), None)


def find_pgbouncer():
    """Return the path of the PgBouncer program, or None."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(0.01)


def build_url(*directories, database="postgres"):
    hosts = quote(",".join(map(str, directories)))
    return f"postgresql://owner@/{database}?host={hosts}&port={PORT}"


def _create_socket_directory():
    directory = Path(tempfile.mkdtemp(prefix="gaitsdk-postgres-"))
    if _SYSTEM_USER:
        shutil.chown(directory, _SYSTEM_USER)
    return directory


class Server:
    """A primary, or a streaming standby of `primary`. `durable=False` disables fsync.

    The role `owner` needs no password. Every other role needs one.
    """

    def __init__(self, durable=False, primary=None):
        self._binaries, self._durable, self._primary = find_binaries(), durable, primary
        self._schema_numbers = itertools.count()
        self.directory = _create_socket_directory()
        self.socket = self.directory / f".s.PGSQL.{PORT}"
        self.url = build_url(self.directory)

    def __enter__(self):
        if self._primary:
            source = f"--dbname={self._primary.url}"
            self._run_program(
                "pg_basebackup", source, "-R", "--checkpoint=fast", "--no-sync", "--no-manifest"
            )
        else:
            self._run_program(
                "initdb", "-U", "owner", "--auth=trust", "-E", "UTF8", "--locale=C", "--no-sync"
            )
            (self.directory / "data/pg_hba.conf").write_text(
                "local all,replication owner trust\nlocal all all scram-sha-256\n"
            )
        self.start()
        if self._primary:
            self.wait_for_replay()
        return self

    def __exit__(self, *_):
        if (self.directory / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-c listen_addresses= -k {self.directory} -p {PORT} -c wal_retrieve_retry_interval=50"
        options += "" if self._durable else " -F"
        self._run_program("pg_ctl", "start", "--wait", f"--log={self.directory}/log", f"--options={options}")

    def crash(self):
        """Stop without a checkpoint."""
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_schema_url(self):
        """Create an empty schema and return its URL."""
        schema = f"gallery_{next(self._schema_numbers)}"
        self.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}&options=-csearch_path%3D{schema}"

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def set_parameter(self, name, value):
        self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self.execute(f"SHOW {name}") == [(value,)])

    def require_synchronous_standby(self):
        self.set_parameter("synchronous_standby_names", "*")
        wait_until(lambda: self.execute("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def wait_for_replay(self):
        """Wait until this standby is streaming and has replayed all that its primary has flushed."""
        ((position,),) = self._primary.execute("SELECT pg_current_wal_flush_lsn()::text")
        sql = f"SELECT pg_last_wal_replay_lsn() >= '{position}', status FROM pg_stat_wal_receiver"
        wait_until(lambda: self.execute(sql) == [(True, "streaming")])

    @contextmanager
    def suspend_replication(self):
        """Suspend the WAL sender of this primary. The standby stays connected and receives nothing."""
        ((pid,),) = self.execute("SELECT pid FROM pg_stat_replication")
        os.kill(pid, signal.SIGSTOP)
        try:
            yield pid
        finally:
            if (self.directory / "data/postmaster.pid").exists():
                os.kill(pid, signal.SIGCONT)

    def crash_with_suspended_sender(self, sender_pid):
        """Crash without letting the suspended WAL sender transmit what it has not yet sent."""
        pid_file = self.directory / "data/postmaster.pid"
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
        os.kill(sender_pid, signal.SIGQUIT)
        os.kill(sender_pid, signal.SIGCONT)
        wait_until(lambda: not pid_file.exists())

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def _run_program(self, program, *arguments):
        command = [self._binaries / program, f"--pgdata={self.directory}/data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, user=_SYSTEM_USER, cwd=self.directory)


class PgBouncer:
    """Transaction pooling in front of `server`, with the `options` startup parameter ignored."""

    def __init__(self, server, pool_size=2):
        self.directory = _create_socket_directory()
        self.url = build_url(self.directory)
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.directory} port={PORT} user=owner\n"
            f"[pgbouncer]\nunix_socket_dir = {self.directory}\nlisten_port = {PORT}\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
            "ignore_startup_parameters = options\n"
        )

    def __enter__(self):
        command = [find_pgbouncer(), "--quiet", "pgbouncer.ini"]
        self._process = subprocess.Popen(command, user=_SYSTEM_USER, cwd=self.directory)
        wait_until((self.directory / f".s.PGSQL.{PORT}").exists)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.directory)
