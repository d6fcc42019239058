"""Sends uploads to the trainer and fetches its signed manifest and profiles."""

import logging
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Protocol

from acclimate.device.fleet import Fleet, ProfileId
from acclimate.device.state import StateFolder
from acclimate.errors import FormatError, TrainerError
from acclimate.formats.arrays import Floats
from acclimate.formats.bundle import Bundle
from acclimate.formats.manifest import Manifest
from acclimate.formats.profile import Profile
from acclimate.formats.signing import verify

_SPOOL_FRAMES = 512
_UPLOADS_PER_SYNC = 32
_EAGER_POLL_S = 2.0  # while the trainer is likely to be working on this device's uploads
_EAGER_FOR_S = 600.0
_IDLE_POLL_S = 30.0
_MAX_BACKOFF_S = 60.0
_CLOSE_TIMEOUT_S = 5.0

_log = logging.getLogger("acclimate")


class Transport(Protocol):
    """A way to the trainer. Each call raises `TrainerError` if it cannot be made now."""

    def upload(self, data: bytes) -> None:
        """Raises `FormatError` if the trainer will never take this upload."""

    def manifest(self, after: int) -> bytes | None:
        """The signed manifest, or `None` if its sequence number is not above `after`."""

    def profile(self, condition: str, version: int) -> bytes: ...

    def close(self) -> None: ...


class Uplink:
    """Without a transport it sends nothing, and serves the profiles that it has stored."""

    def __init__(
        self,
        bundle: Bundle,
        folder: StateFolder,
        transport: Transport | None = None,
        key: bytes | None = None,
    ) -> None:
        self._bundle, self._folder, self._transport = bundle, folder, transport
        stored_key = folder.read("trainer.key", bytes)
        if key is not None and key != stored_key:
            folder.remove("*.signed")
            folder.write("trainer.key", key)
        self.key = key or stored_key or b""
        manifest = folder.read("manifest.signed", self._read_manifest)
        self.fleet = Fleet(bundle.whiten, manifest or Manifest(bundle.header.model_id, 0))
        self.uploaded_frames = self.uploaded_bytes = self.downloaded_bytes = 0
        self.problem: str | None = None
        self._spool: deque[tuple[str, int, bytes]] = deque()
        self._watched: dict[str, Sequence[Floats]] = {}
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="acclimate-uplink", daemon=True)

    @property
    def has_room(self) -> bool:
        return self._transport is not None and len(self._spool) < _SPOOL_FRAMES

    def offer(self, camera: str, condition: int, upload: bytes) -> None:
        self._spool.append((camera, condition, upload))
        self._wake.set()

    def unsent(self, camera: str) -> Counter[int]:
        return Counter(condition for name, condition, _ in self._spool.copy() if name == camera)

    def watch(self, camera: str, descriptors: Sequence[Floats]) -> None:
        """Name a camera's conditions, so that their profiles are fetched."""
        self._watched[camera] = descriptors
        self._wake.set()

    def restore(self) -> None:
        """Load the stored profiles of the watched conditions."""
        stored = {
            wanted: self._folder.read(_file_name(wanted), partial(self._read_profile, wanted))
            for wanted in self._wanted(self.fleet) - self.fleet.profiles.keys()
        }
        if found := {name: data for name, data in stored.items() if data}:
            self.fleet = replace(self.fleet, profiles={**self.fleet.profiles, **found})

    def sync(self) -> None:
        """One exchange with the trainer, on the calling thread."""
        if self._transport is not None:
            try:
                self._send(self._transport)
            finally:  # a trainer that takes no uploads may still have a rollback to tell of
                self._fetch(self._transport)

    def start(self) -> None:
        """Keep calling `sync` in the background."""
        if self._transport is not None:
            self._thread.start()

    def close(self) -> None:
        """Give the spool a few seconds to drain."""
        self._closing.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        assert self._transport is not None
        backoff_s, eager_until = 1.0, 0.0
        while True:
            self._wake.clear()
            closing = self._closing.is_set()
            if self._spool:
                eager_until = time.monotonic() + _EAGER_FOR_S
            try:
                self.sync()
            except (TrainerError, FormatError) as error:
                if str(error) != self.problem:
                    _log.warning("%s. Inference carries on, and the device will retry.", error)
                self.problem = str(error)
                if self._closing.wait(backoff_s * random.uniform(0.5, 1)):
                    break
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
                continue
            self.problem, backoff_s = None, 1.0
            if not self._spool:
                if closing:
                    break
                self._wake.wait(_EAGER_POLL_S if time.monotonic() < eager_until else _IDLE_POLL_S)
        self._transport.close()

    def _send(self, transport: Transport) -> None:
        for _ in range(min(len(self._spool), _UPLOADS_PER_SYNC)):
            data = self._spool[0][-1]
            try:
                transport.upload(data)
                self.uploaded_frames += 1
            except FormatError as error:
                _log.warning("Dropping a frame that the trainer refused: %s", error)
            self.uploaded_bytes += len(data)
            self._spool.popleft()

    def _fetch(self, transport: Transport) -> None:
        fleet = self.fleet
        if signed := transport.manifest(fleet.manifest.sequence):
            self.downloaded_bytes += len(signed)
            manifest = self._read_manifest(signed)
            if manifest.sequence <= fleet.manifest.sequence:
                raise FormatError("the manifest is older than one that this device has seen")
            self._folder.write("manifest.signed", signed)
            fleet = replace(fleet, manifest=manifest)
        wanted, profiles = self._wanted(fleet), dict(fleet.profiles)
        try:
            for missing in sorted(wanted - profiles.keys()):
                signed = transport.profile(*missing)
                self.downloaded_bytes += len(signed)
                profiles[missing] = self._read_profile(missing, signed)
                self._folder.write(_file_name(missing), signed)
            if profiles.keys() - wanted:
                profiles = {name: profiles[name] for name in wanted}
                self._folder.remove("profile-*.signed", keep=map(_file_name, wanted))
        finally:  # a rollback must take effect even if a download fails
            if fleet is not self.fleet or profiles.keys() != fleet.profiles.keys():
                self.fleet = replace(fleet, profiles=profiles)

    def _wanted(self, fleet: Fleet) -> set[ProfileId]:
        matches = (fleet.match(descriptor) for descriptor in chain(*self._watched.values()))
        return {match.profile for match in matches if match.profile}

    def _read_manifest(self, signed: bytes) -> Manifest:
        manifest = Manifest.decode(verify(signed, self.key))
        if manifest.model_id != self._bundle.header.model_id:
            raise FormatError("the manifest is for another model: serve this device's bundle")
        return manifest

    def _read_profile(self, wanted: ProfileId, signed: bytes) -> bytes:
        data = verify(signed, self.key)
        header = Profile.decode(data, self._bundle).header
        if (header.condition, header.version) != wanted:
            raise FormatError("the profile is not the one that the manifest lists")
        return data


def _file_name(profile: ProfileId) -> str:
    return "profile-{}-{}.signed".format(*profile)
