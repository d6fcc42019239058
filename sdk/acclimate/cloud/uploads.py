"""The stored uploads, from their arrival until the memory evicts them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from acclimate.cloud.database import Database
from acclimate.errors import FormatError, TrainerError
from acclimate.formats.arrays import Floats
from acclimate.formats.upload import Upload

MAX_WAITING = 20_000


@dataclass
class Labelled:
    """What the trainer keeps in memory of a frame that the teacher has seen."""

    key: int
    received: float
    condition: int
    held_out: bool
    features: Floats
    thumbnail: Floats
    descriptor: Floats


class Uploads:
    def __init__(self, database: Database) -> None:
        self._database = database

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
            waiting = database.query("SELECT count(*) FROM uploads WHERE condition IS NULL")
            if waiting[0][0] >= MAX_WAITING:
                raise TrainerError("too many uploads are waiting for the teacher")
            sql = "INSERT INTO uploads (digest, device, received, data) VALUES (?, ?, ?, ?)"
            database.query(sql, digest, device, now, data)
            database.query("UPDATE devices SET uploads = uploads + 1 WHERE name = ?", device)

    def waiting(self, limit: int) -> list[tuple[int, float, Upload]]:
        """The oldest that the teacher has not seen, with their keys and times."""
        sql = "SELECT key, received, data FROM uploads WHERE condition IS NULL ORDER BY key LIMIT ?"
        rows = self._database.query(sql, limit)
        return [(key, received, Upload.decode(data)) for key, received, data in rows]

    def get(self, key: int) -> Upload:
        sql = "SELECT data FROM uploads WHERE key = ?"
        return Upload.decode(self._database.query(sql, key)[0][0])

    def label(self, frame: Labelled, teacher: str) -> None:
        arrays = (frame.features, frame.thumbnail, frame.descriptor)
        self._database.query(
            "UPDATE uploads SET condition = ?, held_out = ?, teacher = ?, features = ?, "
            "thumbnail = ?, descriptor = ? WHERE key = ?",
            *(frame.condition, frame.held_out, teacher),
            *(array.astype(np.float32).tobytes() for array in arrays),
            frame.key,
        )

    def labelled(self) -> list[tuple[Labelled, str]]:
        """Each with the name of the teacher that saw it."""
        rows = self._database.query(
            "SELECT teacher, key, received, condition, held_out, features, thumbnail, descriptor "
            "FROM uploads WHERE condition IS NOT NULL ORDER BY key"
        )
        return [
            (Labelled(key, at, number, bool(held), *(np.frombuffer(b, "f4") for b in blobs)), name)
            for name, key, at, number, held, *blobs in rows
        ]

    def move(self, old_condition: int, new_condition: int) -> None:
        sql = "UPDATE uploads SET condition = ? WHERE condition = ?"
        self._database.query(sql, new_condition, old_condition)

    def delete(self, keys: Iterable[int]) -> None:
        for key in keys:
            self._database.query("DELETE FROM uploads WHERE key = ?", key)
