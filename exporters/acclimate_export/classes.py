"""Reads a model's classes from a text, CSV or JSON file, or from its training folder."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timm.data import ImageNetInfo

from acclimate.errors import ExportError, InputError
from acclimate.formats.folders import list_images
from acclimate.formats.labels import listed, name_key
from acclimate_export.tables import Rows, read_text, split_table

_NAME = re.compile(r"((class|label|category|display) ?)?names?|(class|label|categor)(e?s|y|ies)?")
_INDEX = re.compile(r"((class|label|category) ?)?(id|idx|index|no\.?|nr\.?|number|#)")
_DESCRIPTION = re.compile(r"(class )?(descriptions?|desc|prompts?)")
_WORDNET = re.compile(r"n[0-9]{8}")
_NUMBERED_LINE = re.compile(r"(n[0-9]{8}|[0-9]+)(?:\s*[:,;=)]\s*|\.?\s+)(.+)")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    ids: tuple[str, ...]
    descriptions: tuple[str, ...] = ()

    @classmethod
    def imagenet(cls) -> "Classes":
        info = ImageNetInfo()
        ids = tuple(info.label_names())
        return cls(tuple(info.label_name_to_description(key).split(",")[0] for key in ids), ids)

    @classmethod
    def of(
        cls, names: Sequence[str], ids: Sequence[str] = (), descriptions: Sequence[str] = ()
    ) -> "Classes":
        """A list of ImageNet's names, which repeats a few, gets ImageNet's ids."""
        usual = cls.imagenet()
        if not ids and len(names) == len(usual.names):
            firsts = (name_key(name.split(",")[0]) for name in names)
            if sum(map(str.__eq__, firsts, map(name_key, usual.names))) > len(names) / 2:
                ids = usual.ids
        if bad := [name for name in names if not name.strip() or re.search(r"[\0-\x1f]", name)]:
            raise ExportError(f"the class name {bad[0]!r} is empty, or holds a control character")
        names = [" ".join(name.split()) for name in names]  # spreadsheets add no-break spaces
        counts = Counter(map(name_key, ids or names))
        if repeated := [name for name in ids or names if counts[name_key(name)] > 1]:
            raise ExportError(f"classes need different names, and these repeat: {listed(repeated)}")
        return cls(tuple(names), tuple(ids or names), tuple(descriptions))


def read_classes(path: Path, count: int) -> Classes:
    """`count` is the number of the model's outputs."""
    try:
        text = read_text(path)
        if path.suffix.lower() == ".json":
            rows = _json_rows(json.loads(text))
        elif path.suffix.lower() in (".csv", ".tsv"):
            rows = split_table(text)
        else:
            rows = _text_rows(text)
        return _from_rows(rows, count)
    except (ValueError, RecursionError, ExportError) as error:
        raise ExportError(f"cannot take the classes from {path}: {error}") from error


def class_folders(folder: Path) -> dict[str, list[Path]]:
    """A training folder's images by class. A dataset's root stands for its `train` folder."""
    members: dict[str, list[Path]] = {}
    for path in list_images(folder):
        if len(parts := path.relative_to(folder).parts) > 1:
            members.setdefault(parts[0], []).append(path)
    for name, paths in members.items():
        if name.lower() == "train" and all(path.parent != folder / name for path in paths):
            return class_folders(folder / name)
    return members


def wrong_count(names: Sequence[str], count: int) -> ExportError:
    advice = f" If {names[0]!r} is a title, remove it." if len(names) == count + 1 else ""
    return ExportError(
        f"the model has {count} outputs, but there are {len(names)} classes "
        f"({listed(names)}). Give one name for each output.{advice}"
    )


def _json_rows(data: object) -> Rows:
    for key in (
        "id2label",
        "class_to_idx",
        "classes",
        "class_names",
        "label_names",
        "labels",
        "names",
    ):
        if isinstance(data, dict) and isinstance(data.get(key), dict | list):
            return _json_rows(data[key])
    if isinstance(data, dict):
        rows = [[k, *v] if isinstance(v, list) else [k, v] for k, v in data.items()]
    elif isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        columns = [key for key, value in data[0].items() if isinstance(value, str | int)]
        rows = [columns, *([item.get(column, "") for column in columns] for item in data)]
    elif isinstance(data, list):
        rows = [["name"], *([item] for item in data)]
    else:
        rows = []
    cells = [cell for row in rows for cell in row]
    if len({len(row) for row in rows}) != 1 or not all(isinstance(c, str | int) for c in cells):
        raise InputError("give a list of names, or an object from each index to its name")
    return [[str(cell).strip() for cell in row] for row in rows]


def _text_rows(text: str) -> Rows:
    """A name may hold commas, so lines are split only where they are numbered or have a heading."""
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith("# ")]
    filled = [line for line in lines if line]
    numbered = [match for line in filled if (match := _NUMBERED_LINE.fullmatch(line))]
    heads = [match[1] for match in numbered]
    all_but_a_title = len(numbered) > 1 and all(map(_NUMBERED_LINE.fullmatch, filled[1:]))
    if all_but_a_title and "\t" not in text and (_order(heads) or _are_wordnet_ids(heads)):
        return [list(match.groups()) for match in numbered]
    table = split_table("\n".join(lines))
    headed = any(_is_heading(row) and sum(map(bool, row)) > 1 for row in table[:1])
    if "\t" in text.strip() or len(filled) == 1 or headed:
        return table
    return [[line] for line in lines]


def _from_rows(rows: Rows, count: int) -> Classes:
    headings, rows = _body(rows, count)
    columns = [list(column) for column in zip(*rows, strict=True) if any(column)]
    headings = [h for h, *cells in zip(headings, *rows, strict=True) if any(cells)]

    def take(*choices: list[int]) -> list[str]:
        first = next((choice[0] for choice in choices if choice), None)
        if first is None:
            return []
        del headings[first]
        return columns.pop(first)

    def headed(pattern: re.Pattern[str]) -> list[int]:
        return [index for index, text in enumerate(headings) if pattern.fullmatch(name_key(text))]

    order = list(range(len(rows)))
    if len(columns) > 1:
        orders = [index for index, column in enumerate(columns) if _order(column)]
        if numbers := take([index for index in orders if index in headed(_INDEX)], orders):
            order = _order(numbers)
        elif len(rows) == count and any(
            all(cell.isdigit() for cell in column)
            and (index in headed(_INDEX) or not headings[index])
            for index, column in enumerate(columns)
        ):
            raise InputError(f"its indices do not run from 0 to {count - 1}, or from 1 to {count}")
    ids = take([i for i, column in enumerate(columns) if _are_wordnet_ids(column)])
    named = sorted(headed(_NAME), key=lambda index: "name" not in headings[index].lower())
    names = take(named, list(range(len(columns)))) or ids
    if len(names) != count:
        raise wrong_count(names, count)
    descriptions = take(headed(_DESCRIPTION), [i for i, text in enumerate(headings) if not text])
    return Classes.of(
        *([column[i] for i in order if column] for column in (names, ids, descriptions))
    )


def _body(rows: Rows, count: int) -> tuple[list[str], Rows]:
    """The headings, empty where there are none, and the rows that hold classes."""
    places = [index for index, row in enumerate(rows) if any(row)]
    filled = [rows[index] for index in places]
    if not filled:
        raise InputError("it is empty")
    if len(filled) == 1:  # all names on one line
        return [""], [[cell] for cell in filled[0]]
    none, extra = [""] * len(filled[0]), len(filled) - count
    for index, row in enumerate(filled[: max(extra, 1)][:4]):
        if _is_heading(row):
            return row, filled[index + 1 :]
    if extra > 0:
        # Without a heading, surplus lines are dropped only if they clearly stand apart.
        titles, body = filled[:extra], filled[extra:]
        columns = list(zip(*body, strict=True))
        if any(_order(c) and not titles[-1][i].isdigit() for i, c in enumerate(columns)):
            return titles[-1] if all(titles[-1]) else none, body
        set_off = places[extra] - places[extra - 1] > 1 and places[-1] - places[extra] < count
        if extra == 1 and (set_off or titles[0][0].endswith(":") or titles[0][0].startswith("#")):
            return none, body
    return none, filled


def _is_heading(row: list[str]) -> bool:
    keys = [name_key(cell) for cell in row if cell]
    known = any(p.fullmatch(key.rstrip(":")) for key in keys for p in (_NAME, _INDEX, _DESCRIPTION))
    return known and not any(key.isdigit() for key in keys)


def _order(column: Sequence[str]) -> list[int]:
    """The rows in class order, if the column counts from 0 or 1. Otherwise empty."""
    keys = [name_key(cell) for cell in column]
    if not all(re.fullmatch("[0-9]{1,9}", key) for key in keys):
        return []
    rows = sorted(range(len(keys)), key=lambda row: int(keys[row]))
    numbers = [int(keys[row]) for row in rows]
    return rows if numbers in (list(range(len(rows))), list(range(1, len(rows) + 1))) else []


def _are_wordnet_ids(column: Sequence[str]) -> bool:
    return all(_WORDNET.fullmatch(cell) for cell in column)
