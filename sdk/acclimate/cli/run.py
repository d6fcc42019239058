"""`acclimate run`"""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acclimate.errors import InputError

if TYPE_CHECKING:
    from acclimate import Prediction, Status


def run(
    bundle: Annotated[Path, typer.Argument(help="The file that `export` wrote.")],
    source: Annotated[Path, typer.Argument(help="An image, a folder of images or a video file.")],
    state: Annotated[
        Path | None, typer.Option(help="Keep conditions and profiles here across restarts.")
    ] = None,
    server: Annotated[str | None, typer.Option(help="The trainer's URL.")] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="Holds the token. Default: $ACCLIMATE_TOKEN.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="Play at most this many frames a second.", min=0.001)
    ] = None,
    adapt: Annotated[bool, typer.Option(help="Without it, serve the frozen model.")] = True,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Serve the frozen answers, and record the adapted.")
    ] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print one JSON object a frame.")] = False,
    threads: Annotated[int | None, typer.Option(help="For inference.", min=1)] = None,
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Allow plain HTTP to another host.")
    ] = False,
) -> None:
    """Classify frames, adapting to their condition. Exits with 1 if a file was unreadable."""
    from acclimate import Classifier
    from acclimate.device.sources import open_source, paced

    token = os.environ.get("ACCLIMATE_TOKEN")
    if token_file:
        token = token_file.read_text("utf-8-sig", errors="replace")
    frames, skipped = open_source(source), 0
    with Classifier(
        bundle,
        state,
        server,
        token,
        adapt=adapt,
        shadow=shadow,
        replay=True,
        threads=threads,
        allow_http=allow_http,
    ) as classifier:
        for frame in paced(frames, fps) if fps else frames:
            try:
                prediction = classifier.predict(frame.image, "bgr")
            except InputError as error:
                typer.echo(f"Skipped: {error}", err=True)
                skipped += 1
                continue
            typer.echo((_as_json if jsonl else _as_text)(frame.name, prediction))
    typer.echo(_summary(classifier.status(), skipped, online=bool(server and adapt)), err=True)
    if skipped:
        raise typer.Exit(1)


def _fields(p: "Prediction") -> dict[str, object]:
    return {
        "label": p.label,
        "index": p.index,
        "confidence": round(p.confidence, 6),
        "condition": p.condition,
    }


def _as_json(name: str, p: "Prediction") -> str:
    extras = {"fault": p.fault, "shadow": p.shadow and _fields(p.shadow)}
    return json.dumps({"source": name, **_fields(p), **{k: v for k, v in extras.items() if v}})


def _as_text(name: str, p: "Prediction") -> str:
    name = name if name.isprintable() else repr(name)
    line = f"{name}  {p.label}  {p.confidence:.2f}  {p.condition}"
    if p.shadow:
        line += f"  (shadow: {p.shadow.label}  {p.shadow.confidence:.2f}  {p.shadow.condition})"
    return f"{line}  fault: {p.fault}" if p.fault else line


def _summary(status: "Status", skipped: int, *, online: bool) -> str:
    parts = [f"{status.frames} frames on {status.backend} ({status.precision.upper()})"]
    parts.append(f"{status.refits} refits")
    if online:
        parts.append(f"{status.uploaded_frames} uploads ({status.uploaded_bytes / 1e6:.1f} MB)")
        parts.append(f"{status.downloaded_bytes / 1e6:.2f} MB downloaded")
    if skipped:
        parts.append(f"{skipped} unreadable")
    return ", ".join(parts)
