"""The device's state folder, which outlasts power cuts, damage and a full disk."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from acclimate.errors import FormatError
from acclimate.formats.container import write_atomically

Content = TypeVar("Content")
_log = logging.getLogger("acclimate")


class StateFolder:
    """One model's files under the state directory. With no directory it keeps nothing."""

    def __init__(self, root: Path | None, model_id: str) -> None:
        self._folder = None if root is None else root / model_id
        self._warned = False
        self.remove(".*.partial")

    def read(self, name: str, parse: Callable[[bytes], Content]) -> Content | None:
        """A file's content, or else its last good one. One that does not parse is set aside."""
        if self._folder is None:
            return None
        for path in (self._folder / name, self._folder / f"{name}.previous"):
            try:
                return parse(path.read_bytes())
            except FormatError as error:
                _log.warning("Setting %s aside and carrying on without it: %s", path, error)
                with suppress(OSError):
                    path.replace(path.with_name(f"{path.name}.unreadable"))
            except FileNotFoundError:
                pass
            except OSError as error:
                self._warn(error)
        return None

    def write(self, name: str, data: bytes) -> bool:
        """Returns whether the data is now on disk. What was there stays, for `read`."""
        if self._folder is None:
            return False
        path = self._folder / name
        try:
            with suppress(FileNotFoundError):
                path.replace(path.with_name(f"{name}.previous"))
            write_atomically(path, data)
        except OSError as error:
            self._warn(error)
            return False
        return True

    def names(self, pattern: str) -> list[str]:
        try:
            return sorted(path.name for path in self._folder.glob(pattern)) if self._folder else []
        except OSError as error:
            self._warn(error)
            return []

    def remove(self, pattern: str, keep: Iterable[str] = ()) -> None:
        for name in set(self.names(pattern)).difference(keep):
            assert self._folder is not None
            try:
                (self._folder / name).unlink(missing_ok=True)
            except OSError as error:
                self._warn(error)

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                "Cannot use the state folder %s (%s), so what is learned will be lost on a "
                "restart. Free some space, or choose a writable folder.",
                self._folder,
                error.strerror,
            )
