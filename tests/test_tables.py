"""Class files and label CSVs, as spreadsheets and editors save them."""

import csv
import io
import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from acclimate import AcclimateError, ExportError, InputError
from acclimate.bench.evaluation.label_file import read_labels
from acclimate.formats.labels import folder_labels
from acclimate_export.classes import read_classes

NAMES = ("fire truck", "café, outdoor", "Bus", "van")
FILES = [Path(f"/footage/day/{name}") for name in ("a1.jpg", "b 2.JPG", "été.png", "004.jpg")]
TRUTH = {(file, None): label for file, label in zip(FILES, (2, 0, 1, 3), strict=True)}
STYLES = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.booleans(),
        "gaps": st.booleans(),
        "reverse": st.booleans(),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
    }
)


def saved(headings, rows, *, encoding, title, gaps, reverse, case, **dialect):
    table = [[case(heading) for heading in headings]]
    for row in rows:
        table += [row, [""] * len(row)] if gaps else [row]
    table = [row[::-1] if reverse else row for row in table]
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([["Export of March"], [], *table] if title else table)
    return text.getvalue().encode(encoding)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def written(content, name="table.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return written


@pytest.fixture(scope="module")
def header(bundle):
    return structs.replace(bundle.header, classes=NAMES, class_ids=NAMES)


@given(STYLES, st.permutations(range(4)), st.integers(0, 1))
def test_a_class_table_reads_the_same_however_it_is_saved(write, style, order, first):
    rows = [[index + first, NAMES[index], f"kind {index}"] for index in order]
    classes = read_classes(write(saved(["index", "name", "description"], rows, **style)), 4)
    assert classes.names == NAMES
    assert classes.descriptions == tuple(f"kind {index}" for index in range(4))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\n".join(NAMES)),
        ("c.TXT", "\ufeff" + " \r\n\r\n".join(NAMES) + "\r\n\r\n"),
        ("c.txt", "Classes:\n" + "\n".join(NAMES)),
        ("c.txt", "# Vehicles\n" + "\n".join(NAMES)),
        ("c.txt", "\n".join(f"{i}: {name}" for i, name in reversed(list(enumerate(NAMES))))),
        ("c.csv", ";".join(NAMES).replace(" ", "\xa0")),
        ("c.csv", "label\n" + "\n".join(f'"{name}"' for name in NAMES)),
        ("c.json", json.dumps(NAMES)),
        ("c.json", json.dumps({name: NAMES.index(name) for name in sorted(NAMES)})),
        ("c.json", json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))})),
    ],
)
def test_common_class_files(write, name, text):
    assert read_classes(write(text, name), 4).names == NAMES


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.txt", "a\nb\nc", "4 outputs, but there are 3"),
        ("c.txt", "Vehicles\na\nb\nc\nd", "If 'Vehicles' is a title"),
        ("c.txt", "a\nb\nc\nA", "repeat"),
        ("c.csv", "id,name\n0,a\n1,b\n2,c\n7,d", "indices"),
        ("c.json", "[1, 2", "cannot take the classes"),
        ("c.json", "[" * 100_000, "cannot take the classes"),
        ("c.txt", "\n", "empty"),
    ],
    ids=range(7),
)
def test_a_doubtful_class_file_names_the_cause(write, name, text, cause):
    with pytest.raises(ExportError, match=cause):
        read_classes(write(text, name), 4)


@given(
    STYLES,
    st.sampled_from([lambda f: f.name, lambda f: f.stem, lambda f: f"C:\\day\\{f.name.upper()}"]),
    st.sampled_from([NAMES.__getitem__, lambda i: NAMES[i].upper().replace(" ", "_"), str]),
)
def test_labels_read_the_same_however_they_are_saved(write, header, style, file_cell, label_cell):
    rows = [[file_cell(file), label_cell(label), "fine"] for (file, _), label in TRUTH.items()]
    path = write(saved(["file", "label", "note"], rows, **style))
    assert read_labels(path, FILES, header) == TRUTH


def test_labels_need_no_headings_and_may_name_a_videos_frames(write, header):
    video, accented = Path("/footage/gate.mp4"), unicodedata.normalize("NFD", "été.png")
    path = write(f"gate.mp4,van\ngate.mp4#7,bus\n{accented},bus\n")
    expected = {(video, None): 3, (video, 7): 2, (FILES[2], None): 2}
    assert read_labels(path, [video, *FILES], header) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a1.jpg,bus\n004.jpg,tram", "row 2 .* 'tram'"),
        ("a1.jpg,bus\na1.jpg,van", "another label"),
        ("a1.jpg,bus,van\n004.jpg,van,van", "several columns"),
        ("a1.jpg,1\n004.jpg,2", "0 or 1"),
        ("other.jpg,bus", "file names such as a1.jpg"),
    ],
)
def test_doubtful_labels_name_the_cause(write, header, text, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(write(text), FILES, header)


@given(st.text('ab01,;\t"\n #:[]{}.', max_size=40), st.sampled_from(["txt", "csv", "json"]))
def test_any_text_is_read_or_refused_with_a_message(write, header, text, suffix):
    path = write(text, f"any.{suffix}")
    try:
        assert len(read_classes(path, 2).names) == 2
    except AcclimateError as error:
        assert path.name in str(error)
    try:
        assert read_labels(write(f"a1.jpg,bus\n{text}"), FILES, header)[FILES[0], None] == 2
    except AcclimateError as error:
        assert str(error)


def test_class_folders_match_by_name_and_may_be_missing(header):
    root = Path("/footage")
    paths = [root / "VAN/x.jpg", root / "Fire_Truck/night/y.jpg", root / "loose.jpg"]
    assert folder_labels(root, paths, header) == [3, 0, None]
    assert folder_labels(root, [root / "0/x.jpg", root / "3/x.jpg"], header) == [0, 3]
    with pytest.raises(InputError, match="'tram'"):
        folder_labels(root, [*paths, root / "tram/z.jpg"], header)
