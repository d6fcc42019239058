"""Reads small tables as spreadsheets and editors save them."""

import csv
import io
from collections import Counter
from pathlib import Path

from bs4 import UnicodeDammit

from acclimate.errors import InputError

MAX_BYTES = 256 * 2**20
Rows = list[list[str]]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} is not a file: check the path")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text: from a spreadsheet, save it as CSV UTF-8")
    return text


def split_table(text: str, separators: str = "\t;,|") -> Rows:
    """Trimmed cells in rows of one length, by the separator that splits the most lines alike.

    Empty columns are dropped. Empty rows stay, since one may set off a title.
    """
    if text[:4].lower() == "sep=":  # Excel's own hint
        separators, text = text[4:5] or separators, text[5:]
    try:
        splits = [
            list(csv.reader(io.StringIO(text, newline=None), delimiter=mark, skipinitialspace=True))
            for mark in separators
        ]
    except (csv.Error, ValueError) as error:
        raise InputError(f"the table is malformed ({error}): check its quotes") from error
    rows = max(splits, key=_regularity)
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell.strip()})
    if len(used) * len(rows) > len(text) + 2**20:
        raise InputError("the table's rows differ wildly in length: check its separators")
    return [[row[index].strip() if index < len(row) else "" for index in used] for row in rows]


def _regularity(rows: Rows) -> int:
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
