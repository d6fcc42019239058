"""Reads which file shows which class from a CSV."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from acclimate.errors import InputError
from acclimate.formats.bundle import Header
from acclimate.formats.folders import IMAGE_SUFFIXES
from acclimate.formats.labels import class_indices, listed, name_key
from acclimate_export.tables import read_text, split_table

_LABEL = re.compile(r"(true |actual )?(labels?|class|category|target|(ground )?truth|gt)( ?name)?")
_FILE = re.compile(r"(image|img|file|frame|photo|source|video)? ?(name|path|id|file)?")
_FRAME = re.compile(r"(.+)#([0-9]{1,9})")

Labels = dict[tuple[Path, int | None], int]
"""By file, and for a single frame of a video also by its number."""


class _Files:
    """Finds a file by the end of its path, in any case and with or without its extension."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in dict.fromkeys(files):
            for name in {_plain(file.name), name_key(file.stem)}:
                self._by_name[name].append(file)
        self._by_tail: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in dict.fromkeys(files):
            parts = PurePosixPath(_plain(file.absolute().as_posix())).parts
            for start in range(len(parts) - 1):
                self._by_tail[parts[start:]].append(file)

    def find(self, cell: str) -> tuple[list[Path], int | None]:
        parts = PurePosixPath(_plain(cell).replace("\\", "/")).parts or ("",)
        # The longest end that fits, since the table may have been made on another machine.
        for start in range(len(parts) - 1):
            if found := self._by_tail.get(parts[start:]):
                return found, None
        if found := self._by_name.get(parts[-1]) or self._by_name.get(name_key(parts[-1])):
            return found, None
        if (frame := _FRAME.fullmatch(cell)) and "#" not in frame[1][-10:]:
            return self.find(frame[1])[0], int(frame[2])
        return [], None


def read_labels(path: Path, files: Sequence[Path], header: Header) -> Labels:
    """Columns are known by their headings, or else by what they hold."""
    rows = [(line, row) for line, row in enumerate(split_table(read_text(path)), 1) if any(row)]
    known = _Files(files)
    columns = range(len(rows[0][1]) if rows else 0)
    hits = [[bool(known.find(row[column])[0]) for _, row in rows] for column in columns]
    if len(columns) < 2 or not any(map(any, hits)):
        raise InputError(
            f"{path} needs a column of labels, and one of file names such as {files[0].name}"
        )
    headings = next(
        (row for _, row in rows[:4] if any(map(_heads_labels, row))), [""] * len(columns)
    )
    file_column = max(
        (column for column in columns if any(hits[column])),
        key=lambda c: (
            not _heads_labels(headings[c]),
            any(Path(row[c]).suffix.lower() in IMAGE_SUFFIXES for _, row in rows),
            sum(hits[c]),
            bool(headings[c] and _FILE.fullmatch(name_key(headings[c]))),
        ),
    )
    # Titles, headings, totals and the rows of other files name no file here.
    rows = [
        entry
        for entry, hit in zip(rows, hits[file_column], strict=True)
        if hit and entry[1] is not headings
    ]
    others = [column for column in columns if column != file_column]
    column = _label_column(path, [row for _, row in rows], headings, others, header)
    indices = class_indices(header, {row[column] for _, row in rows})
    labels: Labels = {}
    owners: dict[tuple[Path, int | None], str] = {}
    for line, row in rows:
        name, label, place = row[file_column], row[column], f"row {line} of {path}"
        if not label:
            continue
        if label not in indices:
            raise InputError(
                f"{place}: no class is named {label!r}. They are {listed(header.classes)}"
            )
        found, frame = known.find(name)
        if len(found) > 1:
            raise InputError(f"{place}: {name} fits {found[0]} and {found[1]}: add its folder")
        key = found[0], frame
        if labels.setdefault(key, indices[label]) != indices[label]:
            raise InputError(f"{place}: {name} has another label than {owners[key]}: keep one")
        owners[key] = f"{name} in row {line}"
    if not labels:
        raise InputError(f"{path} gives none of these files a label")
    return labels


def _label_column(
    path: Path, rows: list[list[str]], headings: list[str], columns: list[int], header: Header
) -> int:
    columns = [column for column in columns if _heads_labels(headings[column])] or columns
    keys = {name_key(name) for name in (*header.classes, *header.class_ids)}
    cells = {column: [name_key(row[column]) for row in rows] for column in columns}
    named = [c for c in columns if 2 * sum(k in keys for k in cells[c]) > sum(map(bool, cells[c]))]
    columns = named or columns
    if any(cells[column] != cells[columns[0]] for column in columns):
        raise InputError(f"several columns of {path} could hold the labels: head only one 'label'")
    return columns[0]


def _heads_labels(cell: str) -> bool:
    return bool(_LABEL.fullmatch(name_key(cell)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
