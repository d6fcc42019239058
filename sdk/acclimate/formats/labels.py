"""Matches names to classes, as people write them in folders and spreadsheets."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from acclimate.errors import InputError
from acclimate.formats.bundle import Header


def name_key(name: str) -> str:
    """The same for `Fire_Truck` and `fire truck`, and for `007` and a spreadsheet's `7.0`."""
    text = re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFKC", name).casefold())
    number = re.fullmatch(r"0*([0-9]+?)([.,]0+)?", text := text.strip())
    return number[1] if number else text


def class_indices(header: Header, names: Iterable[str]) -> dict[str, int]:
    """The class of each of the names that has one.

    If none is a class's name or id, numbers count as positions, provided that they show whether
    they start at 0 or at 1.
    """
    keys = {name: name_key(name) for name in names}
    known = {name_key(name): index for index, name in enumerate(header.classes)}
    known |= {name_key(name): index for index, name in enumerate(header.class_ids)}
    if found := {name: known[key] for name, key in keys.items() if key in known}:
        return found
    numbers = {name: int(key) for name, key in keys.items() if re.fullmatch("[0-9]{1,6}", key)}
    values, count = set(numbers.values()), len(header.classes)
    if not values or max(values) > count:
        return {}
    if (0 in values) == (count in values):
        raise InputError(
            f"the labels are numbers from {min(values)} to {max(values)}, which does not show "
            f"whether the first of the {count} classes is 0 or 1: use the classes' names"
        )
    return {name: number - (count in values) for name, number in numbers.items()}


def folder_labels(root: Path, paths: Sequence[Path], header: Header) -> list[int | None]:
    """For each image, the class of the outermost folder under `root` that is named after one.

    All are `None` if there are no class folders. An image beside the class folders has none.
    """
    folders = {path.parent: path.parent.relative_to(root).parts for path in paths}
    names: set[str] = set()
    for depth in range(max(map(len, folders.values()))):
        names = {parts[depth] for parts in folders.values() if len(parts) > depth}
        if indices := class_indices(header, names):
            break
    else:
        return [None] * len(paths)
    if unknown := sorted(names - indices.keys()):
        raise InputError(
            f"{root} has class folders, but no class is named {', '.join(map(repr, unknown[:5]))}: "
            f"rename or move them. The classes are {listed(header.classes)}"
        )
    return [
        indices[parts[depth]] if len(parts := folders[p.parent]) > depth else None for p in paths
    ]


def listed(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
