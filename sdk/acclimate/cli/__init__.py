"""The `acclimate` command. Each subcommand imports what it needs only when it runs."""

import logging
import os
import signal
import sys

import typer

from acclimate.cli import bench, demo, doctor, evaluate, export, fleet, profiles, run, serve
from acclimate.errors import AcclimateError

_CLOUD_PACKAGES = {
    "bs4",
    "fastapi",
    "filelock",
    "jinja2",
    "matplotlib",
    "onnx",
    "prometheus_client",
    "skimage",
    "timm",
    "torch",
    "uvicorn",
}

app = typer.Typer(
    help="Keep an image classifier accurate through night, fog and dirty lenses, without labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    export.export,
    export.export_engines,
    evaluate.evaluate,
    run.run,
    profiles.import_profiles,
    serve.serve,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(fleet.app, name="fleet")
app.add_typer(bench.app, name="bench")


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("acclimate")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: our message names the cause
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind and save, as on Ctrl-C
    try:
        app(prog_name="acclimate")
    except AcclimateError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _CLOUD_PACKAGES:
            raise
        sys.exit(
            f"Error: this command needs {error.name}, which comes with the cloud extra. "
            'In a clone of Acclimate, run: pip install ".[cloud]"'
        )
