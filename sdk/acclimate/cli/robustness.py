"""`acclimate bench fleet`"""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.arguments import BundlePath


class Part(str, Enum):
    link = "link"
    load = "load"
    neighbour = "neighbour"


def fleet(
    bundle: BundlePath,
    data: Annotated[Path, typer.Argument(help="Holds photos/ and runs/.")],
    part: Annotated[list[Part] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    devices: Annotated[int, typer.Option(help="For the load.", min=1, max=20_000)] = 1000,
    seconds: Annotated[int, typer.Option(help="Of load.", min=30)] = 180,
    cache: Annotated[Path | None, typer.Option(help="Keeps the teacher's features.")] = None,
) -> None:
    """A device on a bad link, the trainer under load, and the cost of a broken neighbour."""
    import numpy as np

    from acclimate.bench.fleet import link, load, neighbour
    from acclimate.bench.simulation import RememberingTeacher
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.cloud.teachers import load_teacher
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.folders import list_images, read_sample

    keep_freed_memory()
    model, parts, echo = Bundle.load(bundle), part or Part, typer.echo
    clean = read_sample(list_images(data / "photos"), model.header.recipe, 640)
    if Part.link in parts:
        seen = link.measure(model, load_teacher(model), clean)
        for name, ms in seen.median_ms.items():
            echo(f"{name:32}{ms:8.2f} ms a frame")
        echo(
            f"A backlog of {seen.backlog} frames fell to {seen.status.spooled_frames} in "
            f"{seen.catch_up_s:.0f} s, through {seen.troubles} troubles; {seen.stored} were stored"
        )
        echo(
            f"The link carried {seen.carried_bytes / 1e6:.1f} MB, and the device counted "
            f"{seen.status.budget_used_bytes / 1e6:.1f} of its {link.BUDGET_MB}"
        )
    if Part.load in parts:
        met = load.measure(bundle, clean, devices, seconds)
        median, high, worst = np.percentile(met.poll_ms, [50, 99, 100])
        echo(f"{devices} devices for {seconds} s, in which {met.profiles} profiles were published")
        echo(f"Polls: median {median:.0f} ms, 99% under {high:.0f} ms, worst {worst:.0f} ms")
        echo(f"Replies: {', '.join(f'{n} x {reply}' for reply, n in sorted(met.replies.items()))}")
        echo(f"The trainer's MB: {', '.join(f'{size:.0f}' for size in met.memory_mb)}")
    if Part.neighbour in parts:
        teacher = load_teacher(model)
        teacher = RememberingTeacher(teacher, cache) if cache else teacher
        for name, accuracy in neighbour.measure(model, teacher, data):
            echo(f"{name:32}{accuracy:8.1%}")
