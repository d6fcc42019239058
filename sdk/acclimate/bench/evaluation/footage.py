"""The user's folders and videos, as streams of frames with their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from acclimate.bench.evaluation.label_file import Labels, read_labels
from acclimate.bench.photos import shuffled
from acclimate.device.sources import Frame, open_source
from acclimate.errors import InputError
from acclimate.formats.bundle import Header
from acclimate.formats.folders import list_images
from acclimate.formats.labels import folder_labels

Shot = tuple[Frame | InputError, int | None]
"""A frame and its label. A file that cannot be opened comes as its error."""


@dataclass(frozen=True)
class Clip:
    name: str
    files: list[Path]
    labels: Labels
    shuffled: bool = False

    def __length_hint__(self) -> int:
        return len(self.files) if len(self.files) > 1 else 0

    def __iter__(self) -> Iterator[Shot]:
        for file in self.files:
            whole = self.labels.get((file, None))
            try:
                for number, frame in enumerate(open_source(file).frames):
                    yield frame, self.labels.get((file, number), whole)
            except InputError as error:
                yield error, None


def find_clips(sources: Sequence[Path], label_file: Path | None, header: Header) -> list[Clip]:
    """A table's labels come before class folders. A folder may hold its own `labels.csv`."""
    for source in sources:
        if not source.is_dir() and not source.is_file():
            name = "a source" if "@" in str(source) else source  # it may be a camera's URL
            raise InputError(f"{name} does not exist: give folders of images, or video files")
    contents = [list_images(source) if source.is_dir() else [source] for source in sources]
    everything = [file for files in contents for file in files]
    given = read_labels(label_file, everything, header) if label_file else None
    return [_clip(*pair, given, header) for pair in zip(sources, contents, strict=True)]


def _clip(source: Path, files: list[Path], given: Labels | None, header: Header) -> Clip:
    if not source.is_dir():
        return Clip(str(source), files, given or {})
    own = next((path for path in source.iterdir() if path.name.lower() == "labels.csv"), None)
    table = given or (read_labels(own, files, header) if own else {})
    if table and any((file, None) in table for file in files):
        # In class folders, name order would play one class at a time.
        classes = {(file.parent, table[file, None]) for file in files if (file, None) in table}
        foldered = 1 < len({label for _, label in classes}) == len(classes) == len(dict(classes))
        return Clip(str(source), shuffled(files, 0) if foldered else files, table, foldered)
    pairs = zip(files, folder_labels(source, files, header), strict=True)
    labels: Labels = {(file, None): label for file, label in pairs if label is not None}
    return Clip(str(source), shuffled(files, 0) if labels else files, labels, bool(labels))
