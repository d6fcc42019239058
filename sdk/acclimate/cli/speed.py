"""`acclimate bench speed`"""

from enum import Enum
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from acclimate import Status


class Part(str, Enum):
    settled = "settled"
    stream = "stream"
    live = "live"
    files = "files"
    start = "start"
    memory = "memory"
    trainer = "trainer"
    upkeep = "upkeep"


def speed(
    bundle: Annotated[Path, typer.Argument(help="The file that `export` wrote.")],
    photos: Annotated[Path, typer.Argument(help="At least 640 varied photos.")],
    part: Annotated[list[Part] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    threads: Annotated[int, typer.Option(help="For every contender.", min=1)] = 2,
    teacher: Annotated[str | None, typer.Option(help="Default: ViT-B.")] = None,
) -> None:
    """Time the SDK, the command and the trainer, beside frozen models and ETA."""
    import numpy as np
    import torch

    from acclimate.bench.speed import changing, commands, race, settled, training, upkeep
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.cloud.teachers import load_teacher
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.folders import list_images, read_sample

    keep_freed_memory()
    torch.set_num_threads(threads)
    model, paths, parts, echo = Bundle.load(bundle), list_images(photos), part or Part, typer.echo
    clean = read_sample(paths, model.header.recipe, 640)
    taught = cache(partial(load_teacher, model, teacher))

    if Part.settled in parts:
        echo(f"Settled\n{race.table(settled.measure(model, clean[:128], threads))}")
    if Part.stream in parts:
        means, status = changing.throughput(model, taught(), clean, threads, length=5000)
        echo(f"A new condition every 5,000 frames: {_work(status)}\n{race.table(means)}")
    if Part.live in parts:
        times, status = changing.latency(model, taught(), clean, threads, length=600, fps=30)
        median, high, worst = np.percentile(times, [50, 99, 100])
        echo(f"Live at 30 frames a second: {_work(status)}")
        echo(f"predict: median {median:.1f} ms, 99% under {high:.1f} ms, worst {worst:.1f} ms")
    if Part.files in parts:
        for name, means in commands.large_inputs(bundle, clean).items():
            echo(f"{name}\n{race.table(means)}")
    if Part.start in parts:
        for name, seconds in commands.start_up(bundle, paths[0]).items():
            echo(f"{name:36}{seconds:8.2f} s")
    if Part.memory in parts:
        sizes, peak = commands.memory(bundle, taught(), clean, frames=100_000)
        echo(f"MB over 100,000 frames: {', '.join(f'{s:.0f}' for s in sizes)}; peak {peak:.0f}")
    if Part.trainer in parts:
        seconds, teaching_s = training.seconds_to_publish(model, taught(), clean)
        echo(f"{'128 uploads to a published profile':36}{seconds:8.1f} s")
        echo(f"{'Of that, the teacher':36}{teaching_s:8.1f} s")
    if Part.upkeep in parts:
        echo(f"The multi-cluster memory's upkeep\n{race.table(upkeep.measure(clean))}")


def _work(status: "Status") -> str:
    return (
        f"{status.frames} frames, {status.refits} refits, {status.uploaded_frames} uploads, "
        f"{status.downloaded_bytes / 1e6:.1f} MB of profiles"
    )
