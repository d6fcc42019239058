"""One model's conditions and profiles, and the signed manifest that lists the live ones."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acclimate.cloud.database import Database
from acclimate.errors import InputError
from acclimate.formats.arrays import Floats
from acclimate.formats.manifest import Entry, Manifest
from acclimate.formats.pack import Pack
from acclimate.formats.signing import public_key, sign, verify


@dataclass(frozen=True)
class Condition:
    number: int
    descriptor: Floats
    retired: bool
    """Its frames were merged into another cluster. Its profile stays live."""
    trained_on: int
    converged: bool
    paused: bool
    """Rolled back by an operator, so nothing more is published for it."""
    narrow: bool
    """Its last round saw few classes."""
    version: int
    """The live profile's, or 0."""

    @property
    def id(self) -> str:
        return condition_id(self.number)

    @property
    def learning(self) -> bool:
        return self.stage == "learning"

    @property
    def stage(self) -> str:
        flags = {"rolled back": self.paused, "merged": self.retired, "converged": self.converged}
        return next((name for name, flag in flags.items() if flag), "learning")


class Version(NamedTuple):
    number: int
    withdrawn: bool
    frames: int
    agreement_before: float
    agreement_after: float
    size: int


def condition_id(number: int) -> str:
    return f"c{number}"


class Catalogue:
    def __init__(self, database: Database, model_id: str) -> None:
        self._database, self.model_id = database, model_id

    @classmethod
    def all(cls, database: Database) -> list["Catalogue"]:
        """One for each model that has been served from this state."""
        return [cls(database, model) for (model,) in database.query("SELECT model FROM manifests")]

    def conditions(self) -> list[Condition]:
        rows = self._database.query(
            """
            SELECT number, descriptor, retired, trained_on, converged, paused, narrow,
                (SELECT max(version) FROM profiles
                 WHERE model = ? AND condition = number AND NOT withdrawn)
            FROM conditions LEFT JOIN progress ON model = ? AND condition = number ORDER BY number
            """,
            *[self.model_id] * 2,
        )
        return [
            Condition(
                number,
                np.frombuffer(raw, np.float32),
                bool(retired),
                trained_on or 0,
                bool(converged),
                bool(paused),
                bool(narrow),
                version or 0,
            )
            for number, raw, retired, trained_on, converged, paused, narrow, version in rows
        ]

    def describe(self, number: int, descriptor: Floats) -> None:
        """Record a condition, or its newer descriptor."""
        self._database.query(
            "INSERT INTO conditions (number, descriptor) VALUES (?, ?) "
            "ON CONFLICT (number) DO UPDATE SET descriptor = excluded.descriptor",
            number,
            descriptor.astype(np.float32).tobytes(),
        )

    def retire(self, number: int) -> None:
        self._database.query("UPDATE conditions SET retired = 1 WHERE number = ?", number)

    def drop_if_unused(self, number: int) -> None:
        """For a condition that has lost its frames. One with a profile stays."""
        if not self._database.query("SELECT 1 FROM profiles WHERE condition = ?", number):
            self._database.query("DELETE FROM conditions WHERE number = ?", number)
            self._database.query("DELETE FROM progress WHERE condition = ?", number)

    def record_round(
        self, number: int, trained_on: int, *, converged: bool, narrow: bool = False
    ) -> None:
        self._database.query(
            "INSERT INTO progress (model, condition, trained_on, converged, narrow) "
            "VALUES (?, ?, ?, ?, ?) ON CONFLICT (model, condition) DO UPDATE SET trained_on = "
            "excluded.trained_on, converged = excluded.converged, narrow = excluded.narrow",
            *(self.model_id, number, trained_on, converged, narrow),
        )

    def versions(self, number: int) -> list[Version]:
        """The newest first."""
        rows = self._database.query(
            "SELECT version, withdrawn, frames, agreement_before, agreement_after, length(signed) "
            "FROM profiles WHERE model = ? AND condition = ? ORDER BY version DESC",
            *(self.model_id, number),
        )
        return [Version(*row) for row in rows]

    def next_version(self, number: int) -> int:
        """Withdrawn versions count, so that a number never names two profiles."""
        return len(self.versions(number)) + 1

    def add_profile(
        self, number: int, version: int, data: bytes, frames: int, agreements: tuple[float, float]
    ) -> None:
        """`agreements` are with the teacher on held-out frames, before and after."""
        self._database.query(
            "INSERT INTO profiles VALUES (?, ?, ?, 0, ?, ?, ?, ?)",
            *(self.model_id, number, version, frames, *agreements),
            sign(data, self._database.signing_key),
        )

    def signed_profile(self, condition: str, version: int) -> bytes | None:
        rows = self._database.peek(
            "SELECT signed FROM profiles "
            "WHERE model = ? AND 'c' || condition = ? AND version = ? AND NOT withdrawn",
            *(self.model_id, condition, version),
        )
        return rows[0][0] if rows else None

    def live_profile(self, condition: Condition) -> bytes | None:
        signed = self.signed_profile(condition.id, condition.version)
        return signed and verify(signed, public_key(self._database.signing_key))

    def signed_manifest(self, after: int) -> bytes | None:
        sql = "SELECT signed FROM manifests WHERE model = ? AND sequence > ?"
        return next((row[0] for row in self._database.peek(sql, self.model_id, after)), None)

    def pack(self) -> Pack:
        with self._database.transaction():  # so that no round or rollback comes between
            manifest = self.signed_manifest(0)
            live = {c.id: self.signed_profile(c.id, c.version) for c in self.conditions()}
        if manifest is None:
            raise InputError("this state has served no model yet: run `acclimate serve` first")
        return Pack(manifest, {name: signed for name, signed in live.items() if signed})

    def publish(self) -> None:
        """Sign a new manifest of what is stored now."""
        database = self._database
        with database.transaction():
            entries = tuple(
                Entry(
                    c.id,
                    tuple(c.descriptor.tolist()),
                    c.version,
                    converged=not c.learning,
                    narrow=c.narrow and c.stage == "converged",
                )
                for c in self.conditions()
                if c.version or ((c.converged or c.paused) and not c.retired)
            )
            rows = database.query("SELECT sequence FROM manifests WHERE model = ?", self.model_id)
            # At least the time, so that it still rises after a backup has been restored.
            sequence = max(rows[0][0] + 1 if rows else 1, int(time.time()))
            manifest = Manifest(self.model_id, sequence, entries)
            signed = sign(manifest.encode(), database.signing_key)
            sql = "INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)"
            database.query(sql, self.model_id, manifest.sequence, signed)


def roll_back(
    database: Database, condition: str | None, only: int | None = None
) -> tuple[Condition, int]:
    """Withdraw a condition's live profile, or the newest of all, and pause its training.

    With `only`, it must be that version. Returns the condition as it now stands, and the version
    that was withdrawn.
    """
    with database.transaction():
        rows = database.query(
            "SELECT model, condition, version FROM profiles WHERE NOT withdrawn "
            "AND (? IS NULL OR 'c' || condition = ?) AND model = coalesce(?, model) "
            "ORDER BY rowid DESC LIMIT 1",
            *(condition, condition, database.setting("model")),
        )
        if not rows:
            raise InputError(
                f"{condition or 'the fleet'} has no live profile: see `acclimate fleet list`"
            )
        model, number, version = rows[0]
        if only not in (None, version):
            raise InputError(f"the live version of {condition} is {version}, not {only}")
        where = "WHERE model = ? AND condition = ? AND version = ?"
        database.query(f"UPDATE profiles SET withdrawn = 1 {where}", *rows[0])
        database.query(
            "INSERT INTO progress (model, condition, trained_on, converged, paused) "
            "VALUES (?, ?, 0, 0, 1) ON CONFLICT (model, condition) DO UPDATE SET paused = 1",
            *(model, number),
        )
        catalogue = Catalogue(database, model)
        catalogue.publish()
        return next(c for c in catalogue.conditions() if c.number == number), version


def resume(database: Database, condition: str) -> None:
    """Let a condition that was rolled back, or has converged, train again on its frames."""
    with database.transaction():
        where = "WHERE 'c' || condition = ?"
        if not database.query(f"SELECT 1 FROM progress {where}", condition):
            raise InputError(f"{condition} has never been trained: see `acclimate fleet list`")
        database.query(f"DELETE FROM progress {where}", condition)
        for catalogue in Catalogue.all(database):
            catalogue.publish()
