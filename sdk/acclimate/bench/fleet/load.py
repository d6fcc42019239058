"""Many simulated devices against a real `acclimate serve`, while it trains."""

import asyncio
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from acclimate.bench.process import resident_mb, serving
from acclimate.bench.shifts import shifted
from acclimate.bench.simulation import uploads_of
from acclimate.bench.speed.changing import SHIFTS
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.devices import enroll
from acclimate.cloud.server import allow_many_connections
from acclimate.device.selection import BUDGET
from acclimate.formats import report
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.manifest import Manifest
from acclimate.formats.signing import Token, verify
from acclimate.formats.upload import Upload

POLL_S, EAGER_POLL_S, UPLOADING = 30, 2, 0.02
UPLOADS_PER_S = 3
_TIMEOUT_S = 20
_REPORT = msgspec.json.encode(report.Report("onnxruntime (INT8)", 4, ("home",), (), 0, 1)).decode()


@dataclass
class Result:
    poll_ms: list[float] = field(default_factory=list)
    """From when each poll was due, so that a stall counts against all that it holds up."""
    replies: Counter[str] = field(default_factory=Counter)
    memory_mb: list[float] = field(default_factory=list)
    profiles: int = 0


def measure(path: Path, clean: Pixels, devices: int, seconds: float) -> Result:
    allow_many_connections()
    bundle, result = Bundle.load(path), Result()
    conditions = [
        uploads_of(bundle, [shifted(f, shift, 5, seed) for seed, f in enumerate(clean)])
        for shift in SHIFTS
    ]
    with tempfile.TemporaryDirectory() as state:
        database = Database(Path(state))
        with database.transaction():
            tokens = [enroll(database, f"camera-{n}")[1] for n in range(devices)]
        with serving(path, Path(state)) as (url, pid):
            port, model = int(url.rpartition(":")[2]), bundle.header.model_id
            fleet = [_Device(port, model, token, result) for token in tokens]
            asyncio.run(_play(fleet, conditions, pid, seconds, result))
        result.profiles = sum(c.version for c in Catalogue(database, model).conditions())
        database.close()
    return result


class _Device:
    """Speaks bare HTTP on one connection: a full client would cost more than the trainer does."""

    def __init__(self, port: int, model: str, token: Token, result: Result) -> None:
        self._port, self._model, self._token, self._result = port, model, token, result
        self._link: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._sequence = 0

    async def live(self, due: float, uploads: Iterator[bytes] | None) -> None:
        while True:
            await asyncio.sleep(due - time.monotonic())
            if signed := await self._call("GET", f"manifest?after={self._sequence}"):
                self._sequence = Manifest.decode(verify(signed, self._token.key)).sequence
            self._result.poll_ms.append(1000 * (time.monotonic() - due))
            for _ in range(UPLOADS_PER_S * EAGER_POLL_S):
                if uploads and (data := next(uploads, None)):
                    await self._call("POST", "uploads", data)
            due = max(due + EAGER_POLL_S, time.monotonic()) if uploads else due + POLL_S

    async def _call(self, method: str, path: str, body: bytes = b"") -> bytes:
        kind = "upload" if body else "poll"
        try:
            head, reply = await asyncio.wait_for(self._exchange(method, path, body), _TIMEOUT_S)
        except (OSError, EOFError, asyncio.TimeoutError) as error:
            self._result.replies[f"{kind} {type(error).__name__}"] += 1
            self._link = None
            return b""
        self._result.replies[f"{kind} {head[9:12]}"] += 1
        if wait := re.search(r"retry-after: (\d+)", head):
            await asyncio.sleep(int(wait[1]))
        return reply if head[9:12] == "200" else b""

    async def _exchange(self, method: str, path: str, body: bytes) -> tuple[str, bytes]:
        self._link = self._link or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._link
        writer.write(
            f"{method} /v1/models/{self._model}/{path} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {self._token.secret}\r\n{report.HEADER}: {_REPORT}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = re.search(r"content-length: (\d+)", head)
        return head, await reader.readexactly(int(length[1]) if length else 0)


async def _play(
    fleet: Sequence[_Device],
    conditions: Sequence[Sequence[Upload]],
    pid: int,
    seconds: float,
    result: Result,
) -> None:
    rng, start, tasks = random.Random(0), time.monotonic() + 2, []
    for number, device in enumerate(fleet):
        uploading = number < UPLOADING * len(fleet)
        uploads = _own_copies(conditions[number % len(conditions)], number) if uploading else None
        tasks.append(asyncio.create_task(device.live(start + rng.uniform(0, POLL_S), uploads)))
    for _ in range(6):
        await asyncio.sleep(seconds / 6)
        result.memory_mb.append(resident_mb(pid))
    for task in tasks:
        if task.done():
            task.result()
        task.cancel()


def _own_copies(uploads: Sequence[Upload], number: int) -> Iterator[bytes]:
    """Each differs from every other device's after the image's end, so that all are stored."""
    for upload in random.Random(number).sample(uploads, min(BUDGET, len(uploads))):
        yield Upload(upload.header, upload.jpeg + str(number).encode()).encode()
