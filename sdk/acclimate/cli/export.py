"""`acclimate export`"""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from acclimate.formats.bundle import Precision


class Choice(str, Enum):
    auto = "auto"
    int8 = "int8"
    fp32 = "fp32"


def export(
    model: Annotated[str, typer.Argument(help="A timm name, such as resnet18.")],
    reference: Annotated[
        Path, typer.Option(help="About 256 varied images on which the model works well.")
    ],
    out: Annotated[Path, typer.Option(help="The bundle to write.", dir_okay=False)],
    crop: Annotated[
        float | None,
        typer.Option(help="The share of the short side to keep. Default: the model's own."),
    ] = None,
    precision: Annotated[
        Choice, typer.Option(help="auto: INT8, unless it costs accuracy.", case_sensitive=False)
    ] = Choice.auto,
) -> None:
    """Turn a pretrained ResNet into a bundle, and check it against PyTorch."""
    from acclimate.formats.folders import list_images, read_sample

    paths = list_images(reference)  # before the slow imports

    from acclimate_export import export_model, load_model
    from acclimate_export.export import MAX_INT8_COST, MAX_REFERENCE

    student = load_model(model, crop=crop)
    frames = read_sample(paths, student.recipe, MAX_REFERENCE)
    typer.echo(f"Calibrating and checking {student.name} on {len(frames)} reference images")
    forced: dict[Choice, Precision] = {Choice.int8: "int8", Choice.fp32: "fp32"}
    result = export_model(student, frames, forced.get(precision))
    typer.echo(f"{'Graph':7}{'State':9}{'Frames':>7}{'Top-1 agreement':>17}{'Logit error':>13}")
    for c in result.checks:
        typer.echo(f"{c.graph:7}{c.state:9}{c.frames:7}{c.agreement:17.1%}{c.error:13.2%}")
    header = result.bundle.header
    cost = f"INT8 is expected to cost {100 * result.int8_cost:.1f} points of accuracy"
    if result.int8_cost > MAX_INT8_COST and precision is Choice.auto:
        cost += ", so this bundle serves FP32. To accept the loss, pass --precision int8"
    typer.echo(f"{cost}.")
    result.bundle.save(out)
    size = out.stat().st_size / 1e6
    typer.echo(f"Wrote {out}: model {header.model_id}, {header.precision.upper()}, {size:.0f} MB")
