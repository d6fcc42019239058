"""`acclimate demo`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.progress import progress


def demo(
    images: Annotated[
        Path | None, typer.Option(help="Your own photos. Default: scikit-image's samples.")
    ] = None,
    out: Annotated[
        Path, typer.Option(help="Where the bundle and the plot go.", file_okay=False)
    ] = Path("acclimate-demo"),
    teacher: Annotated[str | None, typer.Option(help="Default: ViT-B.")] = None,
) -> None:
    """See the whole loop on a simulated camera. It needs no data, and takes a few minutes."""
    from rich.console import Console
    from rich.table import Table

    from acclimate.bench import demo, footage
    from acclimate.bench.speed import race
    from acclimate.cloud.compute import keep_freed_memory

    keep_freed_memory()
    logging.getLogger("acclimate").setLevel(logging.ERROR)  # a crop of sky counts as a covered lens
    paths, console = footage.photo_paths(images), Console(markup=False, highlight=False)
    console.print(f"Exporting {demo.STUDENT}. The first run downloads two models, about 400 MB.")
    bundle = demo.export_student(paths)
    bundle.save(out / "model.acclimate")
    console.print("Starting the trainer on loopback")
    result = demo.play(bundle, paths, teacher, progress)
    console.print("Timing")
    times = demo.time_it(bundle, paths)
    demo.plot(result, out / "demo.png")

    table = Table("Phase", *demo.MODES, title="Same answer as on the clean crop")
    for index, phase in enumerate(demo.PHASES):
        rows = (result.right[mode][index] for mode in demo.MODES)
        table.add_row(phase.name, *(f"{sum(row) / len(row):.0%}" for row in rows))
    console.print(table)
    console.print(race.table(times))
    if status := result.status:
        console.print(
            f"Uploaded {status.uploaded_frames} of {status.frames} frames "
            f"({status.uploaded_bytes / 1e6:.1f} MB), "
            f"downloaded {status.downloaded_bytes / 1e6:.2f} MB"
        )
    console.print(f"Wrote {out / 'demo.png'} and {out / 'model.acclimate'}")
    console.print("A demonstration, not a benchmark: it learns and scores on the same photos.")
