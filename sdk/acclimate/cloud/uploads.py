"""The stored uploads, from their arrival until the memory, their age or an operator ends them."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acclimate.cloud.database import Database
from acclimate.errors import FormatError, TrainerError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.upload import Upload

MAX_WAITING = 20_000
MAX_WAITING_PER_DEVICE = 1_000
_ALL = ""
_RETRY_AFTER_S = 30.0
_TRIM_AT = 0.9  # of the cap, which leaves room for what arrives between two trims
_log = logging.getLogger("acclimate")


@dataclass(frozen=True)
class Retention:
    max_bytes: int = 10**10
    max_age_s: float = 90 * 86_400


class Holdings(NamedTuple):
    frames: int = 0
    bytes: int = 0
    waiting: int = 0
    """Frames that the teacher has not seen."""
    waiting_bytes: int = 0


class Arrival(NamedTuple):
    key: int
    device: str
    received: float
    upload: Upload
    frame: Pixels


@dataclass
class Labelled:
    """What the trainer keeps in memory of a frame that the teacher has seen."""

    key: int
    device: str
    received: float
    condition: int
    held_out: bool
    features: Floats
    thumbnail: Floats
    descriptor: Floats
    """Of its condition, as the device gave it."""
    look: Floats
    """Of the frame, as the trainer measured it."""


class Uploads:
    def __init__(self, database: Database, retention: Retention | None = None) -> None:
        self._database, self._retention = database, retention or Retention()

    def accept(self, data: bytes, device: str, model_id: str, now: float) -> None:
        """Once this returns, the upload is on disk. A repeated one is stored once."""
        upload = Upload.decode(data)
        if upload.header.model_id != model_id:
            raise FormatError("the upload is for another model")
        upload.frame()  # refuse now what could not be decoded later
        database, digest = self._database, hashlib.sha256(data).digest()
        with database.transaction():
            if database.query("SELECT 1 FROM uploads WHERE digest = ?", digest):
                return
            own, whole, cap = self.holdings(device), self.holdings(), self._retention.max_bytes
            if own.waiting >= MAX_WAITING_PER_DEVICE or own.waiting_bytes > cap / 4:
                reason = "too many of this device's uploads are waiting for the teacher"
                raise TrainerError(reason, _RETRY_AFTER_S)
            if whole.waiting >= MAX_WAITING or whole.bytes + len(data) > cap:
                raise TrainerError("too many uploads are waiting for the teacher", _RETRY_AFTER_S)
            sql = "INSERT INTO uploads (digest, device, received, data) VALUES (?, ?, ?, ?)"
            database.query(sql, digest, device, now, data)
            database.query("UPDATE devices SET uploads = uploads + 1 WHERE name = ?", device)

    def holdings(self, device: str = _ALL) -> Holdings:
        sql = "SELECT frames, bytes, waiting, waiting_bytes FROM holdings WHERE device = ?"
        return Holdings(*next(iter(self._database.query(sql, device)), ()))

    def waiting(self, limit: int) -> list[Arrival]:
        """Some that the teacher has not seen. Devices take turns, the shortest queues first."""
        rows = self._database.query(
            "SELECT key FROM (SELECT device, waiting FROM holdings WHERE waiting AND device != '' "
            "ORDER BY waiting LIMIT ?) JOIN uploads USING (device) WHERE condition IS NULL "
            "ORDER BY row_number() OVER (PARTITION BY device ORDER BY key), waiting, key LIMIT ?",
            *(limit, limit),
        )
        return [arrival for (key,) in rows if (arrival := self.get(key))]

    def get(self, key: int) -> Arrival | None:
        """`None` if it has been deleted, or has decayed on disk and is deleted now."""
        sql = "SELECT device, received, data FROM uploads WHERE key = ?"
        for device, received, data in self._database.query(sql, key):
            try:
                upload = Upload.decode(data)
                return Arrival(key, device, received, upload, upload.frame())
            except FormatError as error:
                _log.warning("Deleting a stored frame from %s: %s", device, error)
                self.delete([key])
        return None

    def label(self, frame: Labelled, teacher: str) -> None:
        arrays = (frame.features, frame.thumbnail, frame.descriptor, frame.look)
        self._database.query(
            "UPDATE uploads SET condition = ?, held_out = ?, teacher = ?, features = ?, "
            "thumbnail = ?, descriptor = ?, look = ? WHERE key = ?",
            *(frame.condition, frame.held_out, teacher),
            *(array.astype(np.float32).tobytes() for array in arrays),
            frame.key,
        )

    def labelled(self) -> list[tuple[Labelled, str]]:
        """Each with the name of the teacher that saw it."""
        rows = self._database.query(
            "SELECT teacher, key, device, received, condition, held_out, features, thumbnail, "
            "descriptor, coalesce(look, descriptor) FROM uploads WHERE condition IS NOT NULL "
            "ORDER BY key"
        )
        return [
            (Labelled(key, who, at, number, bool(held), *map(_floats, blobs)), teacher)
            for teacher, key, who, at, number, held, *blobs in rows
        ]

    def keys(self, condition: int | None = None) -> list[int]:
        """Of a condition's frames, or of all that the teacher has seen."""
        sql = "SELECT key FROM uploads WHERE condition " + ("= ?" if condition else "> ?")
        return sorted(key for (key,) in self._database.query(sql, condition or 0))

    def move(self, old_condition: int, new_condition: int) -> None:
        sql = "UPDATE uploads SET condition = ? WHERE condition = ?"
        self._database.query(sql, new_condition, old_condition)

    def delete(self, keys: Iterable[int]) -> None:
        for key in keys:
            self._database.query("DELETE FROM uploads WHERE key = ?", key)

    def erase(self, device: str) -> int:
        """Overwrite a device's frames, in the log too. Returns how many there were."""
        with self._database.transaction():
            count = self.holdings(device).frames
            self._database.query("DELETE FROM uploads WHERE device = ?", device)
        self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def expire(self, now: float) -> None:
        """Delete what is too old. Near the cap, whoever holds most loses labelled frames."""
        database, retention = self._database, self._retention
        with database.transaction():
            database.query("DELETE FROM uploads WHERE received < ?", now - retention.max_age_s)
            while self.holdings().bytes > _TRIM_AT * retention.max_bytes and (
                rows := database.query(
                    "SELECT min(key) FROM uploads WHERE condition IS NOT NULL AND device = (SELECT "
                    "device FROM holdings WHERE device != '' AND frames > waiting "
                    "ORDER BY bytes DESC) GROUP BY device"
                )
            ):
                self.delete(rows[0])


def _floats(blob: bytes) -> Floats:
    return np.frombuffer(blob, np.float32)
