"""`acclimate doctor`. Each check imports what it checks, since any of it may be broken."""

import platform
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.run import TokenFile, read_token
from acclimate.errors import AcclimateError, BackendError, InputError

_RIVALS = {
    "cv2": ("opencv-python", "opencv-python-headless", "opencv-contrib-python"),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
}
_TIMED_FRAMES = 20


def doctor(
    bundle: Annotated[Path | None, typer.Argument(help="Try each backend on this bundle.")] = None,
    state: Annotated[Path | None, typer.Option(help="Check this state folder.")] = None,
    server: Annotated[str | None, typer.Option(help="Check this trainer, and the token.")] = None,
    token_file: TokenFile = None,
    allow_http: Annotated[bool, typer.Option("--allow-http", help="As for `run`.")] = False,
) -> None:
    """Check a device's set-up, and say how to mend it. Exits with 1 if something is broken."""
    if server and not bundle:
        raise InputError("the trainer is checked for one model: give the bundle too")
    checks: dict[str, Callable[[], str]] = {
        "System": _system,
        "NumPy": lambda: str(import_module("numpy").__version__),
        "OpenCV": _opencv,
        "ONNX Runtime": _onnx_runtime,
        "TensorRT": _tensorrt,
    }
    if bundle:
        checks["Bundle"] = partial(_bundle, bundle)
    if state:
        checks["State"] = partial(_state, state)
    if bundle and server:
        checks["Trainer"] = partial(_trainer, bundle, server, token_file, allow_http)
    broken = False
    for name, check in checks.items():
        try:
            typer.echo(f"ok    {name}: {check()}")
        except (AcclimateError, ImportError, OSError) as error:
            broken = True
            advice = (
                ". Install it; on a Jetson use JetPack's OpenCV, from a venv made with "
                "--system-site-packages, and 'numpy<2'"
            )
            typer.echo(f"FAIL  {name}: {error}{advice if isinstance(error, ImportError) else ''}")
    raise typer.Exit(broken)


def _system() -> str:
    text = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    if (release := Path("/etc/nv_tegra_release")).exists():
        text += f", Jetson Linux {release.read_text().partition(', GCID')[0].strip('# ')}"
    if (cpu := Path("/proc/cpuinfo")).exists():
        fast = {"asimddp", "avx512_vnni", "avx_vnni"} & set(cpu.read_text().split())
        text += f", {'with' if fast else 'without'} INT8 dot-product instructions"
    return text


def _refuse_rivals(module: str) -> None:
    installed = {distribution.name for distribution in metadata.distributions()}
    if len(found := [name for name in _RIVALS[module] if name in installed]) > 1:
        raise BackendError(
            f"{' and '.join(found)} overwrite one another: run `pip uninstall {' '.join(found)}`, "
            "and install one of them again"
        )


def _opencv() -> str:
    _refuse_rivals("cv2")
    import cv2

    if not cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG):
        raise BackendError("it lacks FFmpeg, so it reads no RTSP: install opencv-python-headless")
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        return f"{cv2.__version__}, with FFmpeg and GStreamer"
    return f"{cv2.__version__}, with FFmpeg. GStreamer pipelines need the system's python3-opencv"


def _onnx_runtime() -> str:
    from acclimate.device.backends import installed

    _refuse_rivals("onnxruntime")
    if installed() == ["tensorrt"]:
        return "not installed, so there is nothing to fall back on if TensorRT fails"
    cuda = import_module("acclimate.device.backends.onnx_runtime").has_cuda()
    return f"{import_module('onnxruntime').__version__}, {'with CUDA' if cuda else 'CPU only'}"


def _tensorrt() -> str:
    from acclimate.device.backends import installed

    if "tensorrt" not in installed() and "tegra" not in platform.release():
        return "not installed. It is only of use with an NVIDIA GPU"
    version = import_module("acclimate.device.backends.plans").trt.__version__
    return f"{version} on {import_module('acclimate.device.backends.cuda').gpu_name()}"


def _bundle(path: Path) -> str:
    from acclimate.device.backends import installed, open_backend
    from acclimate.formats.bundle import Bundle

    bundle = Bundle.load(path)
    lines = [f"{bundle.header.model_name}, {len(bundle.header.classes)} classes"]
    for name in installed():
        backend, card = open_backend(bundle, name), bundle.tensors["check/input"]
        start = time.perf_counter()
        for _ in range(_TIMED_FRAMES):
            backend.source(card)
        ms = 1000 * (time.perf_counter() - start) / _TIMED_FRAMES
        lines.append(f"{name} ({backend.precision.upper()}) passes its self-check, at {ms:.1f} ms")
    return "\n      ".join(lines)


def _state(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(bytes(2**20))
    except OSError as error:
        raise InputError(
            f"cannot write in {existing} ({error.strerror}): free some space, or choose a folder "
            "that this user owns"
        ) from error
    return f"{folder} is writable"


def _trainer(bundle: Path, server: str, token_file: Path | None, allow_http: bool) -> str:
    from acclimate.device.budget import DEFAULT_MB, Budget
    from acclimate.device.folder import StateFolder
    from acclimate.device.http import HttpTransport
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.manifest import Manifest
    from acclimate.formats.signing import Token, verify

    secret, key = Token.parse(read_token(token_file) or "")
    model_id = Bundle.load(bundle).header.model_id
    budget = Budget(StateFolder(None, model_id), DEFAULT_MB)
    transport = HttpTransport(server, secret, model_id, budget, allow_http=allow_http)
    manifest = Manifest.decode(verify(transport.manifest(0) or b"", key))
    profiles = sum(entry.version > 0 for entry in manifest.entries)
    return f"it accepts the token, signs with the pinned key, and has {profiles} profiles"
