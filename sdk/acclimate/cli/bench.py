"""`acclimate bench`"""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.arguments import BundlePath
from acclimate.cli.compare import compare, descriptors
from acclimate.cli.robustness import fleet
from acclimate.cli.speed import speed
from acclimate.errors import InputError

app = typer.Typer(help="Measure accuracy, safety and speed.", no_args_is_help=True)
Photos = Annotated[Path, typer.Argument(help="Labelled photos, in one folder per class.")]
JsonPath = Annotated[Path | None, typer.Option("--json", help="Also write the figures here.")]


@app.command()
def loop(
    bundle: BundlePath,
    photos: Photos,
    frames: Annotated[int, typer.Option(help="Photos per corruption.")] = 2000,
    scored: Annotated[int, typer.Option(help="How many of the last are scored.")] = 500,
    fps: Annotated[float, typer.Option(help="The camera's rate.", min=0.1)] = 10,
    json_path: JsonPath = None,
) -> None:
    """Accuracy in real time, with `serve` and `run` as separate processes."""
    from acclimate.bench.loop import measure

    result = measure(bundle, photos, frames, scored, fps)
    typer.echo(f"{'Corruption':16}{'Frozen':>8}{'Device':>8}{'Cloud':>8}  Uploads (scored)")
    for row in result.rows:
        typer.echo(
            f"{row.corruption:16}{row.frozen:8.1%}{row.device:8.1%}{row.cloud:8.1%}  "
            f"{row.stored_uploads} ({row.scored_photos_uploaded})"
        )
    typer.echo(result.device_summary)
    if json_path:
        json_path.write_text(json.dumps(dataclasses.asdict(result), indent=2))


@app.command()
def clean(bundle: BundlePath, photos: Photos) -> None:
    """Accuracy on unchanged photos, beside PyTorch."""
    from acclimate.bench.clean import measure
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.formats.bundle import Bundle

    keep_freed_memory()
    for name, accuracy in measure(Bundle.load(bundle), photos).items():
        typer.echo(f"{name:26}{accuracy:8.2%}")


@app.command()
def stress(
    bundle: BundlePath,
    data: Annotated[Path, typer.Argument(help="Holds photos/, runs/ and videos/.")],
    results: Annotated[
        Path, typer.Option(help="Keeps each finished part, so that a run can be resumed.")
    ],
    seed: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 0 to 2.")] = None,
    scenario: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    teacher: Annotated[str | None, typer.Option(help="Default: ViT-B.")] = None,
) -> None:
    """Safety on the streams of a fixed camera, against the frozen model."""
    from acclimate.bench.simulation import RememberingBackend, RememberingTeacher
    from acclimate.bench.streams import SEEDS
    from acclimate.bench.stress import SCENARIOS, Stress
    from acclimate.bench.stress_report import pooled, tables
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.cloud.teachers import load_teacher
    from acclimate.formats.bundle import Bundle

    if unknown := set(scenario or ()) - SCENARIOS.keys():
        raise InputError(f"{min(unknown)} is not a scenario: choose from {', '.join(SCENARIOS)}")
    keep_freed_memory()
    model = Bundle.load(bundle)
    labeller = RememberingTeacher(load_teacher(model, teacher), results / "features")
    backend, records = RememberingBackend(model), []
    for number in seed or range(SEEDS):
        runner = Stress(model, backend, labeller, data, number)
        for name in scenario or SCENARIOS:
            typer.echo(f"Seed {number}: {name}", err=True)
            records.append(runner.run(name, results))
    typer.echo(tables(pooled(records)))


app.command()(compare)
app.command()(descriptors)
app.command()(speed)
app.command()(fleet)
