"""The trainer's state directory: one SQLite file, which also holds the signing key."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from acclimate.cloud.schema import STEPS
from acclimate.errors import TrainerError

_FILE = "trainer.sqlite"


class Database:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, state_dir: Path, *, create: bool = True) -> None:
        path = state_dir / _FILE
        if not create and not path.exists():
            raise TrainerError(
                f"{state_dir} holds no trainer state: pass the --state folder of `acclimate serve`"
            )
        self.folder, self._lock, self._peeking = state_dir, threading.RLock(), threading.Lock()
        try:
            self._connection, self._reader = _connect(state_dir), _connect(state_dir)
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA synchronous = FULL")
            self._connection.execute("PRAGMA secure_delete = ON")
            with self.transaction():
                self._upgrade()
        except (OSError, sqlite3.DatabaseError) as error:
            raise TrainerError(
                f"cannot open {path} ({error}): choose a writable folder, or restore a backup"
            ) from error
        self.signing_key: bytes = self.setting("key")

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def peek(self, sql: str, *values: object) -> list[Any]:
        """Read what is committed, without waiting for a writer."""
        with self._peeking:
            return self._reader.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One that is opened within another joins it."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def setting(self, name: str) -> Any:
        """Its value, or `None`."""
        rows = self.peek("SELECT value FROM settings WHERE name = ?", name)
        return rows[0][0] if rows else None

    def set(self, name: str, value: str | bytes) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    def back_up(self, folder: Path) -> None:
        """A consistent copy, as a state folder of its own, while all else carries on."""
        if (folder / _FILE).exists():
            raise TrainerError(f"{folder} already holds a trainer's state: choose another folder")
        with closing(_connect(folder, f".{_FILE}.partial")) as copy, self._peeking:
            self._reader.backup(copy)
        (folder / f".{_FILE}.partial").rename(folder / _FILE)

    def close(self) -> None:
        with self._lock, self._peeking:
            self._reader.close()
            self._connection.close()

    def _upgrade(self) -> None:
        version = self.query("PRAGMA user_version")[0][0]
        if version > len(STEPS):
            raise TrainerError(
                f"the trainer's state has format version {version} and this release reads "
                f"version {len(STEPS)}: upgrade Acclimate"
            )
        statement = ""
        for line in "".join(STEPS[version:]).splitlines(keepends=True):
            # One by one, since `executescript` would commit the transaction first.
            if sqlite3.complete_statement(statement := statement + line):
                self.query(statement)
                statement = ""
        if version < len(STEPS):
            self.query("INSERT OR IGNORE INTO settings VALUES ('key', ?)", secrets.token_bytes(32))
            self.query(f"PRAGMA user_version = {len(STEPS)}")


def _connect(folder: Path, name: str = _FILE) -> sqlite3.Connection:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path := folder / name).exists():  # closing any handle would drop SQLite's locks
        path.touch(0o600)  # it holds frames and the key
    return sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
