"""`acclimate evaluate`"""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from acclimate.cli.progress import progress
from acclimate.cli.serve import ReferenceOption, TeacherOption
from acclimate.errors import InputError


def evaluate(
    bundle: Annotated[Path, typer.Argument(help="The file that `export` wrote.")],
    sources: Annotated[list[Path], typer.Argument(help="Folders or videos, played in turn.")],
    labels: Annotated[
        Path | None, typer.Option(help="A CSV of files and classes. Default: class folders.")
    ] = None,
    reference: ReferenceOption = None,
    teacher: TeacherOption = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures here.", dir_okay=False)
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write an HTML page here.", dir_okay=False)
    ] = None,
) -> None:
    """Compare the frozen model, the device alone and the full loop on your own footage.

    Exits with 1 if a file was unreadable.
    """
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.container import write_atomically

    model = Bundle.load(bundle)
    taken = {path.resolve() for path in (bundle, labels, *sources) if path}
    for out in filter(None, (json_path, report)):
        if out.resolve() in taken:
            raise InputError(f"{out} is named twice, and would be overwritten: choose another name")
        taken.add(out.resolve())
        out.parent.mkdir(parents=True, exist_ok=True)

    from acclimate.bench.evaluation.footage import find_clips
    from acclimate.bench.evaluation.replay import replay
    from acclimate.bench.evaluation.report import page
    from acclimate.bench.evaluation.scores import summarise
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.cloud.teachers import Reference, choose_teacher

    keep_freed_memory()
    logging.getLogger("acclimate").setLevel(logging.WARNING)
    clips, classes, verdicts = find_clips(sources, labels, model.header), model.header.classes, []

    def say(verdict: str) -> None:
        verdicts.append(verdict)
        typer.echo(verdict)

    home = Reference.read(reference, model.header) if reference else None
    labeller = choose_teacher(model, teacher, home, say)
    result = replay(model, clips, labeller, home.frames if home else None, progress)
    summary = summarise(result, clips, classes, labeller.name if labeller else None)
    _print(summary)
    if json_path:
        write_atomically(json_path, json.dumps(summary, indent=2).encode(), mode=0o644)
    if report:
        write_atomically(report, page(summary, result, classes, verdicts), mode=0o644)
        typer.echo(f"Wrote {report}")
    if unreadable := len(result.unreadable) + (home.unreadable if home else 0):
        typer.echo(f"{unreadable} unreadable", err=True)
        raise typer.Exit(1)


def _print(summary: Mapping[str, Any]) -> None:
    from acclimate.bench.evaluation.scores import MEASURES, TITLES

    measure = summary["measure"]
    if measure is None:
        changed = summary["changed"]["device"]
        typer.echo(f"No labels and no teacher, so no score. Changed answers: {changed}")
        return
    rows = [("All", summary)]
    for source in summary["sources"]:
        name = typer.format_filename(source["name"])[-34:]
        rows += [(name, source), ("  second half", source["second_half"])]
    if measure == "agreement":
        typer.echo("No labels were found, in class folders or a CSV.")
    typer.echo(
        f"{MEASURES[measure]:34}{'Scored':>14}" + "".join(f"{t:>14}" for t in TITLES.values())
    )
    for name, part in rows:
        count = f"{part['scored_frames']}/{part['frames']}"
        scores = "".join(f"{score:14.1%}" for score in part.get(measure, {}).values())
        typer.echo(f"{name:34}{count:>14}{scores}")
    typer.echo(
        f"The full loop uploaded {summary['uploaded_frames']} frames "
        f"({summary['uploaded_bytes'] / 1e6:.1f} MB)"
    )
