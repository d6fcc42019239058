"""Enrolment: which devices may talk to the trainer."""

import hashlib
import secrets
from typing import NamedTuple

from acclimate.cloud.database import Database
from acclimate.errors import InputError
from acclimate.formats.signing import Token, public_key


class Device(NamedTuple):
    name: str
    revoked: bool
    uploads: int


def enroll(database: Database, name: str | None = None) -> tuple[str, Token]:
    """A name and its token. Only the token's hash is kept, so it cannot be shown again."""
    if name is None:
        name = f"device-{secrets.token_hex(3)}"
    if not 0 < len(name.strip()) <= 64 or not name.isprintable():
        raise InputError("a device's name is 1 to 64 printable characters")
    token = Token(secrets.token_hex(16), public_key(database.signing_key))
    with database.transaction():
        if database.query("SELECT 1 FROM devices WHERE name = ? AND NOT revoked", name):
            raise InputError(f"{name} is already enrolled: choose another name, or revoke it first")
        database.query(
            "INSERT INTO devices (name, secret_hash) VALUES (?, ?) ON CONFLICT (name) "
            "DO UPDATE SET secret_hash = excluded.secret_hash, revoked = 0",
            name,
            _hash(token.secret),
        )
    return name, token


def revoke(database: Database, name: str) -> None:
    with database.transaction():
        if not database.query("SELECT 1 FROM devices WHERE name = ?", name):
            raise InputError(f"no device is named {name}: see `acclimate fleet list`")
        database.query("UPDATE devices SET revoked = 1 WHERE name = ?", name)


def authenticate(database: Database, secret: str) -> str | None:
    """The name of the device that holds this secret, unless it is revoked."""
    sql = "SELECT name FROM devices WHERE secret_hash = ? AND NOT revoked"
    return next((name for (name,) in database.query(sql, _hash(secret))), None)


def list_devices(database: Database) -> list[Device]:
    rows = database.query("SELECT name, revoked, uploads FROM devices ORDER BY name")
    return [Device(name, bool(revoked), uploads) for name, revoked, uploads in rows]


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
