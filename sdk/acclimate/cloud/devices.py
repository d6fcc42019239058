"""Who may talk to the trainer, and what each device last said of itself."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from acclimate.cloud.database import Database
from acclimate.cloud.uploads import Uploads
from acclimate.errors import InputError
from acclimate.formats.report import Report
from acclimate.formats.signing import Token, public_key

SILENT_S = 300.0


class Device(NamedTuple):
    name: str
    revoked: bool
    uploads: int
    seen: float | None
    report: Report | None

    def problems(self, now: float) -> list[str]:
        """What an operator should look into."""
        if self.revoked or self.seen is None:
            return []
        found = ["silent"] if now - self.seen > SILENT_S else []
        if self.report:
            found += self.report.faults
            if self.report.budget_used_bytes > 0.75 * self.report.budget_bytes:
                found.append("budget low")
        return found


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
    _require(database, name)
    database.query("UPDATE devices SET revoked = 1 WHERE name = ?", name)


def forget(database: Database, name: str) -> int:
    """Erase a device's frames and its report. Returns the number of frames."""
    _require(database, name)
    database.query("UPDATE devices SET seen = NULL, report = NULL WHERE name = ?", name)
    return Uploads(database).erase(name)


def authenticate(database: Database, secret: str) -> str | None:
    """The name of the device that holds this secret, unless it is revoked."""
    sql = "SELECT name FROM devices WHERE secret_hash = ? AND NOT revoked"
    return next((name for (name,) in database.peek(sql, _hash(secret))), None)


def list_devices(database: Database) -> list[Device]:
    rows = database.query("SELECT name, revoked, uploads, seen, report FROM devices ORDER BY name")
    return [
        Device(name, bool(revoked), uploads, seen, _report(report))
        for name, revoked, uploads, seen, report in rows
    ]


def record_polls(database: Database, polls: Mapping[str, tuple[float, bytes | None]]) -> None:
    """For each device, the time of its last poll and the report that came with it."""
    sql = "UPDATE devices SET seen = ?, report = coalesce(?, report) WHERE name = ?"
    with database.transaction():
        for name, poll in polls.items():
            database.query(sql, *poll, name)


def new_password(database: Database) -> str:
    """For the operator's pages, in place of any earlier one. It too is kept as a hash."""
    database.set("operator", _hash(password := secrets.token_urlsafe(18)))
    return password


def is_operator(database: Database, password: str) -> bool:
    return secrets.compare_digest(database.setting("operator") or b"", _hash(password))


def _require(database: Database, name: str) -> None:
    if not (name.isprintable() and database.query("SELECT 1 FROM devices WHERE name = ?", name)):
        raise InputError(f"no device is named {name}: see `acclimate fleet list`")


def _report(text: bytes | None) -> Report | None:
    try:
        return msgspec.json.decode(text or b"", type=Report)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
