"""When each device last polled. A poll must not wait for the disk, so they are saved in bulk."""

import asyncio
import sqlite3
import time
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool

from acclimate.cloud import devices
from acclimate.cloud.database import Database

_SAVE_INTERVAL_S = 5.0


class Polls:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, tuple[float, bytes | None]] = {}

    def note(self, device: str, report: str) -> None:
        """A poll with no report, such as `doctor` makes, leaves the last one standing."""
        earlier = self._unsaved.get(device, (0, None))[1]
        self._unsaved[device] = time.time(), report.encode() or earlier

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            with suppress(sqlite3.Error):  # the next polls will say the same
                devices.record_polls(self._database, unsaved.copy())

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_INTERVAL_S)
            await run_in_threadpool(self.save)

    def devices(self) -> list[devices.Device]:
        """All that are enrolled, up to date."""
        self.save()
        return devices.list_devices(self._database)
