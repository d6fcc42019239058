"""The trainer's signed files on a device: each is verified whenever it is read or received."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import msgspec

from acclimate.device.fleet import Fleet, ProfileId
from acclimate.device.folder import StateFolder
from acclimate.errors import FormatError, InputError
from acclimate.formats.arrays import Floats
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import Container
from acclimate.formats.manifest import Manifest
from acclimate.formats.pack import Pack
from acclimate.formats.profile import Profile
from acclimate.formats.signing import verify


class _Trainer(msgspec.Struct):
    key: bytes


_KEY_FILE = Container("trainer", 1, _Trainer, max_bytes=2**10)


def pinned_key(folder: StateFolder) -> bytes | None:
    return folder.read("trainer", lambda data: _KEY_FILE.unpack(data)[0].key)


class Shelf:
    """A `key` other than the pinned one replaces it, and discards all that was the old one's."""

    def __init__(self, bundle: Bundle, folder: StateFolder, key: bytes | None = None) -> None:
        self._bundle, self._folder = bundle, folder
        pinned = pinned_key(folder)
        if key is not None and key != pinned:
            for pattern in ("*.signed*", "spool-*") if pinned else ():
                folder.remove(pattern)
            for _ in range(2):  # the second leaves the first as the last good copy
                folder.write("trainer", _KEY_FILE.pack(_Trainer(key), {}))
        self.key = key or pinned or b""
        manifest = folder.read("manifest.signed", partial(_read_manifest, bundle, self.key))
        self.fleet = Fleet(bundle.whiten, manifest or Manifest(bundle.header.model_id, 0))
        self._watched: dict[str, Sequence[Floats]] = {}
        self._replacing = threading.Lock()  # never held across I/O

    def watch(self, camera: str, descriptors: Sequence[Floats]) -> None:
        """Name a camera's conditions, so that their profiles are kept at hand."""
        self._watched[camera] = descriptors

    def missing(self, fleet: Fleet | None = None) -> list[ProfileId]:
        fleet = fleet or self.fleet
        return sorted(self._wanted(fleet) - fleet.profiles.keys())

    def stored(self, names: Iterable[ProfileId]) -> dict[ProfileId, bytes]:
        """Those of these profiles that are on disk."""
        read = partial(_read_profile, self._bundle, self.key)
        found = {name: self._folder.read(_file_name(name), partial(read, name)) for name in names}
        return {name: data for name, data in found.items() if data}

    def adopt(self, profiles: dict[ProfileId, bytes], manifest: Manifest | None = None) -> None:
        if profiles or manifest:
            with self._replacing:
                self.fleet = Fleet(
                    self._bundle.whiten,
                    manifest or self.fleet.manifest,
                    {**self.fleet.profiles, **profiles},
                )

    def update(self, signed: bytes | None, download: Callable[[str, int], bytes]) -> None:
        """Take a newer manifest, if there is one, and get the profiles that are missing."""
        fleet, manifest = self.fleet, None
        if signed:
            manifest = _read_manifest(self._bundle, self.key, signed)
            if manifest.sequence <= fleet.manifest.sequence:
                raise FormatError("the manifest is older than one that this device has seen")
            self._folder.write("manifest.signed", signed)
            fleet = replace(fleet, manifest=manifest)
        profiles = self.stored(missing := self.missing(fleet))
        try:
            for name in missing:
                if name not in profiles:
                    signed = download(*name)
                    profiles[name] = _read_profile(self._bundle, self.key, name, signed)
                    self._folder.write(_file_name(name), signed)
        finally:  # a rollback must take effect even if a download fails
            self.adopt(profiles, manifest)
        if manifest or profiles:
            self._prune()

    def _prune(self) -> None:
        wanted = self._wanted(self.fleet)
        with self._replacing:
            if self.fleet.profiles.keys() - wanted:
                kept = {name: data for name, data in self.fleet.profiles.items() if name in wanted}
                self.fleet = replace(self.fleet, profiles=kept)
        self._folder.remove("profile-*.signed*", map(_file_name, _live(self.fleet.manifest)))

    def _wanted(self, fleet: Fleet) -> set[ProfileId]:
        matches = (fleet.match(descriptor) for descriptor in chain(*self._watched.values()))
        return {match.profile for match in matches if match.profile}


def install(bundle: Bundle, folder: StateFolder, pack: Pack, key: bytes | None) -> int:
    """Store a pack's profiles, or nothing if any part is refused. Returns how many."""
    if (key := key or pinned_key(folder)) is None:
        raise InputError(
            "this state folder trusts no trainer yet: put a token from `acclimate fleet enroll` "
            "in ACCLIMATE_TOKEN or --token-file"
        )
    manifest = _read_manifest(bundle, key, pack.manifest)
    signed = {name: pack.profiles.get(name[0], b"") for name in _live(manifest)}
    for name, data in signed.items():
        _read_profile(bundle, key, name, data)
    if manifest.sequence < Shelf(bundle, folder, key).fleet.manifest.sequence:
        raise FormatError("these profiles are older than the device's: export them again")
    files = {_file_name(name): data for name, data in signed.items()}
    if not all(
        folder.write(*file) for file in (*files.items(), ("manifest.signed", pack.manifest))
    ):
        raise InputError("the profiles were not imported, since the state folder is not writable")
    folder.remove("profile-*.signed*", files)
    return len(signed)


def _read_manifest(bundle: Bundle, key: bytes, signed: bytes) -> Manifest:
    manifest = Manifest.decode(verify(signed, key))
    if manifest.model_id != bundle.header.model_id:
        raise FormatError("the manifest is for another model: serve this device's bundle")
    return manifest


def _read_profile(bundle: Bundle, key: bytes, name: ProfileId, signed: bytes) -> bytes:
    data = verify(signed, key)
    header = Profile.decode(data, bundle).header
    if (header.condition, header.version) != name:
        raise FormatError("the profile is not the one that the manifest lists")
    return data


def _live(manifest: Manifest) -> list[ProfileId]:
    return [(entry.condition, entry.version) for entry in manifest.entries if entry.version]


def _file_name(profile: ProfileId) -> str:
    return "profile-{}-{}.signed".format(*profile)
