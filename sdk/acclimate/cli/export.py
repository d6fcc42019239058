"""`acclimate export` and `acclimate export-engines`"""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acclimate.errors import BackendError, InputError

if TYPE_CHECKING:
    from acclimate.formats.bundle import Precision


class Choice(str, Enum):
    auto = "auto"
    int8 = "int8"
    fp16 = "fp16"
    fp32 = "fp32"


def export(
    model: Annotated[
        str, typer.Argument(help="A timm name such as resnet18, or a Hugging Face ResNet.")
    ],
    reference: Annotated[
        Path, typer.Option(help="About 256 varied images on which the model works well.")
    ],
    out: Annotated[Path, typer.Option(help="The bundle to write.", dir_okay=False)],
    checkpoint: Annotated[
        Path | None, typer.Option(help="Your weights for MODEL. Default: the pretrained ones.")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(help="A text, CSV or JSON file, or the training folder.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="The input's side, in pixels.")] = None,
    mean: Annotated[str | None, typer.Option(help="R,G,B from 0 to 1.")] = None,
    deviation: Annotated[
        str | None, typer.Option("--std", "--deviation", help="R,G,B from 0 to 1.")
    ] = None,
    interpolation: Annotated[str | None, typer.Option(help="bilinear or bicubic.")] = None,
    crop: Annotated[
        float | None,
        typer.Option(help="The share of the short side to keep."),
    ] = None,
    precision: Annotated[
        Choice, typer.Option(help="auto: INT8, unless it costs accuracy.", case_sensitive=False)
    ] = Choice.auto,
) -> None:
    """Turn a ResNet into a bundle, and check it against PyTorch.

    Preprocessing defaults to MODEL's own. Exits with 1 if a reference image was unreadable.
    """
    from acclimate.formats.folders import list_images, random_order, read_first
    from acclimate.formats.labels import listed

    paths = list_images(reference)  # before the slow imports
    colours = {"mean": _triple(mean), "deviation": _triple(deviation)}
    if checkpoint and out.resolve() == checkpoint.resolve():
        raise InputError("--out would overwrite the checkpoint: give it another name")

    from acclimate_export import export_model, load_model
    from acclimate_export.export import MAX_INT8_COST, MAX_REFERENCE

    student = load_model(
        model, checkpoint, classes, size=size, crop=crop, interpolation=interpolation, **colours
    )
    recipe, names = student.recipe, student.classes.names
    typer.echo(f"{len(names)} classes: {listed(names)}")
    typer.echo(
        f"Input: {recipe.size} pixels, crop {recipe.crop}, {recipe.interpolation}, "
        f"mean {recipe.mean}, deviation {recipe.deviation}"
    )
    frames, _, unreadable = read_first(paths, random_order(len(paths)), recipe, MAX_REFERENCE)
    typer.echo(f"Calibrating and checking {student.name} on {len(frames)} reference images")
    forced: dict[Choice, Precision] = {
        Choice.int8: "int8",
        Choice.fp16: "fp16",
        Choice.fp32: "fp32",
    }
    result = export_model(student, frames, forced.get(precision))
    typer.echo(f"{'Graph':11}{'State':9}{'Frames':>7}{'Top-1 agreement':>17}{'Logit error':>13}")
    for c in result.checks:
        typer.echo(f"{c.graph:11}{c.state:9}{c.frames:7}{c.agreement:17.1%}{c.error:13.2%}")
    header = result.bundle.header
    cost = f"INT8 is expected to cost {100 * result.int8_cost:.1f} points of accuracy"
    if result.int8_cost > MAX_INT8_COST and precision is Choice.auto:
        cost += ", so this bundle serves FP32. To accept the loss, pass --precision int8"
    typer.echo(f"{cost}.")
    result.bundle.save(out)
    typer.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB): model {header.model_id}, "
        f"{header.precision.upper()} on a CPU and {header.gpu_precision.upper()} on TensorRT"
    )
    if unreadable:
        typer.echo(f"{unreadable} unreadable", err=True)
        raise typer.Exit(1)


def _triple(text: str | None) -> list[float] | None:
    """One number stands for all three channels."""
    try:
        values = [float(part) for part in (text or "").strip("[]() ").replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"{text} is not a list of numbers such as 0.485,0.456,0.406") from error
    return values * 3 if len(values) == 1 else values or None


def export_engines(
    bundle: Annotated[Path, typer.Argument(help="The file that `export` wrote.")],
) -> None:
    """On the device: build and check its TensorRT engines now, instead of at the first start."""
    from acclimate.device.backends import open_backend
    from acclimate.formats.bundle import Bundle

    backend = open_backend(Bundle.load(bundle), "tensorrt")
    for path in backend.engine_files:
        if not path.exists():
            raise BackendError(f"the engine was built, but could not be saved as {path}")
        typer.echo(f"Ready: {path}")
