"""The trainer's state directory: one SQLite file, which also holds the signing key."""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acclimate.errors import TrainerError

_VERSION = 1
_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE devices (
    name TEXT PRIMARY KEY,
    secret_hash BLOB NOT NULL UNIQUE,
    revoked INTEGER NOT NULL DEFAULT 0,
    uploads INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE conditions (
    number INTEGER PRIMARY KEY,
    descriptor BLOB NOT NULL,
    retired INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE uploads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    device TEXT NOT NULL,
    received REAL NOT NULL,
    condition INTEGER,  -- null until the teacher has seen the frame
    held_out INTEGER,
    teacher TEXT,
    features BLOB,
    thumbnail BLOB,
    descriptor BLOB,
    data BLOB NOT NULL
);
CREATE INDEX uploads_by_condition ON uploads (condition);
CREATE TABLE progress (
    model TEXT, condition INTEGER,
    trained_on INTEGER NOT NULL,
    converged INTEGER NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (model, condition)
);
CREATE TABLE profiles (
    model TEXT, condition INTEGER, version INTEGER,
    withdrawn INTEGER NOT NULL DEFAULT 0,
    frames INTEGER NOT NULL,
    agreement_before REAL NOT NULL,
    agreement_after REAL NOT NULL,
    signed BLOB NOT NULL,
    PRIMARY KEY (model, condition, version)
);
CREATE TABLE manifests (model TEXT PRIMARY KEY, sequence INTEGER NOT NULL, signed BLOB NOT NULL)
"""


class Database:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, state_dir: Path, *, create: bool = True) -> None:
        path = state_dir / "trainer.sqlite"
        if not create and not path.exists():
            raise TrainerError(
                f"{state_dir} holds no trainer state: pass the --state folder of `acclimate serve`"
            )
        self._lock = threading.RLock()
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds frames and the key
            self._connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA synchronous = FULL")
            with self.transaction():
                self._prepare()
        except (OSError, sqlite3.DatabaseError) as error:
            raise TrainerError(
                f"cannot open {path} ({error}): choose a writable folder, or restore a backup"
            ) from error
        self.signing_key: bytes = self.query("SELECT value FROM settings WHERE name = 'key'")[0][0]

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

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

    def url(self) -> str | None:
        """Where the trainer last listened."""
        rows = self.query("SELECT value FROM settings WHERE name = 'url'")
        return rows[0][0] if rows else None

    def set_url(self, url: str) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES ('url', ?)", url)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        version = self.query("PRAGMA user_version")[0][0]
        if version > _VERSION:
            raise TrainerError(
                f"the trainer's state has format version {version} and this release reads "
                f"version {_VERSION}: upgrade Acclimate"
            )
        if version == 0:
            for statement in _SCHEMA.split(";"):
                self.query(statement)
            self.query("INSERT INTO settings VALUES ('key', ?)", secrets.token_bytes(32))
            self.query(f"PRAGMA user_version = {_VERSION}")
