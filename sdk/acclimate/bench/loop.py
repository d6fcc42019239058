"""The whole loop in real time: `serve` and `run` as separate processes, over HTTP."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate.bench.photos import labelled_photos, shuffled
from acclimate.bench.process import ACCLIMATE, serving
from acclimate.cloud.database import Database
from acclimate.cloud.devices import enroll
from acclimate.cloud.uploads import Uploads
from acclimate.errors import InputError
from acclimate.formats import thumbnail
from acclimate.formats.bundle import Bundle

CORRUPTIONS = ("gaussian_noise", "motion_blur", "snow")


@dataclass(frozen=True)
class Row:
    corruption: str
    frozen: float
    device: float
    cloud: float
    stored_uploads: int
    scored_photos_uploaded: int
    """Must be 0 for `cloud` to count."""


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    device_summary: str


def measure(path: Path, photos: Path, frames: int, scored: int, fps: float) -> Result:
    """Play `frames` photos under each corruption, and score the last `scored` of each."""
    bundle = Bundle.load(path)
    recipe, views = bundle.header.recipe, labelled_photos(photos, bundle.header)
    if not 0 < scored < frames <= len(views):
        raise InputError(f"{photos} has {len(views)} photos: lower --frames and --scored")
    if recipe.crop != 1:
        raise InputError("the photos are cropped before they are corrupted: export with --crop 1")
    head, tail = views[: frames - scored], views[-scored:]
    streams = [
        [replace(view, shift=name) for view in [*shuffled(head, seed), *tail]]
        for seed, name in enumerate(CORRUPTIONS)
    ]
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        for name in ("all", "tails"):
            (work / name).mkdir()
        for index, view in enumerate(view for stream in streams for view in stream):
            Image.fromarray(view.pixels(recipe)).save(file := work / "all" / f"{index}.bmp")
            if index % frames >= frames - scored:
                os.link(file, work / "tails" / file.name)
        frozen, _ = _run(path, work / "tails", "--no-adapt")
        device, _ = _run(path, work / "all")
        token = enroll(Database(work / "trainer"))[1].encode()
        with serving(path, work / "trainer") as (url, _):
            cloud, summary = _run(path, work / "all", "--server", url, f"--fps={fps}", token=token)
        uploads = Uploads(Database(work / "trainer"))
        sent = np.array(
            [frame.thumbnail for frame, _ in uploads.labelled()]
            + [thumbnail.thumbnail(arrival.frame) for arrival in uploads.waiting(-1)]
        )
    rows, truth = [], [view.label for view in tail]
    for part, stream in enumerate(streams):
        smalls = np.array([thumbnail.thumbnail(view.pixels(recipe)) for view in stream])
        # An upload is its frame after JPEG, which leaves the thumbnail all but unchanged.
        found = [thumbnail.differences(small, sent).min(initial=9) < 0.1 for small in smalls]
        still, alone, taught = (
            float(np.mean(np.reshape(answers, (len(streams), -1))[part, -scored:] == truth))
            for answers in (frozen, device, cloud)
        )
        counts = int(sum(found)), int(sum(found[-scored:]))
        rows.append(Row(CORRUPTIONS[part], still, alone, taught, *counts))
    return Result(rows, summary)


def _run(bundle: Path, folder: Path, *options: str, token: str = "") -> tuple[list[int], str]:
    done = subprocess.run(
        [*ACCLIMATE, "run", bundle, folder, "--jsonl", *options],
        env=os.environ | {"ACCLIMATE_TOKEN": token},
        capture_output=True,
        text=True,
        check=False,
    )
    sys.stderr.write(done.stderr)
    if done.returncode:
        raise InputError("`acclimate run` failed; its message is above")
    answers = [json.loads(line)["index"] for line in done.stdout.splitlines()]
    return answers, done.stderr.splitlines()[-1]
