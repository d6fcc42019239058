"""`acclimate run`"""

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acclimate.errors import InputError

if TYPE_CHECKING:
    from acclimate import Camera, Prediction, Prepared, Status
    from acclimate.cli.display import Recording, Window
    from acclimate.device.sources import Frame
    from acclimate.formats.preprocess import Region

TokenFile = Annotated[Path | None, typer.Option(help="Holds the token. Default: $ACCLIMATE_TOKEN.")]


def run(
    bundle: Annotated[Path, typer.Argument(help="The file that `export` wrote.")],
    source: Annotated[
        str,
        typer.Argument(
            help="An image, a folder, a video, a webcam's number, a URL or a GStreamer pipeline.",
            envvar="ACCLIMATE_SOURCE",
        ),
    ],
    state: Annotated[
        Path | None, typer.Option(help="Keep conditions and profiles here across restarts.")
    ] = None,
    server: Annotated[str | None, typer.Option(help="The trainer's URL.")] = None,
    token_file: TokenFile = None,
    budget_mb: Annotated[
        float | None, typer.Option(help="The most traffic with the trainer in a day. Default: 500.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="Play at most this many frames a second.", min=0.001)
    ] = None,
    adapt: Annotated[bool, typer.Option(help="Without it, serve the frozen model.")] = True,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Serve the frozen answers, and record the adapted.")
    ] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print one JSON object a frame.")] = False,
    smooth_frames: Annotated[
        int, typer.Option(help="Average the answers over about this many frames.", min=1)
    ] = 1,
    roi: Annotated[
        str | None, typer.Option(help="LEFT,TOP,WIDTH,HEIGHT, as shares of the frame from 0 to 1.")
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Show the answers in a window.")] = False,
    output: Annotated[
        Path | None, typer.Option(help="Write them to a video file.", dir_okay=False)
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(help="tensorrt, onnxruntime-cuda or onnxruntime. Default: the fastest."),
    ] = None,
    threads: Annotated[int | None, typer.Option(help="For inference.", min=1)] = None,
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Allow plain HTTP to another host.")
    ] = False,
) -> None:
    """Classify frames, adapting to their condition. Exits with 1 if a file was unreadable."""
    from acclimate import Classifier
    from acclimate.cli.display import annotated
    from acclimate.device.budget import DEFAULT_MB
    from acclimate.device.sources import ahead, open_source, paced

    region, skipped = None if roi is None else _region(roi), 0
    if output and os.path.realpath(output) == os.path.realpath(source):
        raise InputError("--output would overwrite the source: give it another name")
    with ExitStack() as stack:
        feed = open_source(source)
        camera = feed.camera and stack.enter_context(feed.camera)
        classifier = Classifier(
            bundle,
            state,
            server,
            read_token(token_file),
            adapt=adapt,
            shadow=shadow,
            replay=camera is None,
            smooth_frames=smooth_frames,
            threads=threads,
            backend=backend,
            allow_http=allow_http,
            budget_mb=DEFAULT_MB if budget_mb is None else budget_mb,
        )
        stack.enter_context(classifier)
        ending = _Ending(camera)
        screens = _screens(stack, output, fps or feed.fps, ending if show else None)

        def prepare(frame: "Frame") -> "Prepared":
            return classifier.prepare(frame.image, "bgr", region=region)

        # A live frame must not wait behind others.
        steps: Iterator[tuple[Frame, Callable[[], Prepared]]] = (
            ((frame, partial(prepare, frame)) for frame in feed.frames)
            if camera
            else ((frame, work.result) for frame, work in ahead(prepare, feed.frames))
        )
        for frame, prepared in paced(steps, fps, catch_up=not camera) if fps else steps:
            if ending.requested:
                break
            try:
                prediction = classifier.predict(prepared())
            except InputError as error:
                typer.echo(f"Skipped: {error}", err=True)
                skipped += 1
                continue
            typer.echo((_as_json if jsonl else _as_text)(frame.name, prediction))
            if screens:
                picture = annotated(frame.image, prediction, region)
                for screen in screens:
                    screen.add(picture)
    typer.echo(_summary(classifier.status(), skipped, online=bool(server and adapt)), err=True)
    if skipped or ending.interrupted:
        raise typer.Exit(1 if skipped else 130)


def read_token(file: Path | None) -> str | None:
    if file:
        return file.read_text("utf-8-sig", errors="replace")
    return os.environ.get("ACCLIMATE_TOKEN")


class _Ending:
    """Ends the run between two frames, so that the state and the video are complete."""

    def __init__(self, camera: "Camera | None") -> None:
        self._camera, self.requested, self.interrupted = camera, False, False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def __call__(self) -> None:
        self.requested = True
        if self._camera:
            self._camera.stop()

    def _on_signal(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait
        self.interrupted = number == signal.SIGINT and not self._camera
        self()


def _screens(
    stack: ExitStack, output: Path | None, fps: float, stop: _Ending | None
) -> list["Recording | Window"]:
    from acclimate.cli.display import Recording, Window

    screens: list[Recording | Window] = [Recording(output, fps)] if output else []
    screens += [Window(stop)] if stop else []
    for screen in screens:
        stack.callback(screen.close)
    return screens


def _region(text: str) -> "Region":
    from acclimate.formats.preprocess import check_region

    try:
        shares = [float(part) for part in text.split(",")]
    except ValueError:
        shares = []
    return check_region(shares)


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
        if status.spooled_frames:
            parts.append(f"{status.spooled_frames} not yet sent")
    if skipped:
        parts.append(f"{skipped} unreadable")
    return ", ".join(parts)
