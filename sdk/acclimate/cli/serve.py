"""`acclimate serve`"""

import shlex
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from acclimate.errors import InputError

DEFAULT_PORT = 8470
_QUALIFYING_FRAMES = 32


def serve(
    bundle: Annotated[Path, typer.Argument(help="The bundle that the devices run.")],
    state: Annotated[Path, typer.Option(help="Holds frames, profiles, tokens and the key.")],
    reference: Annotated[
        Path | None, typer.Option(help="Home images, to check the teacher on before it teaches.")
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(help="A timm or Hugging Face ImageNet model. Default: ViT-B.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.", min=0, max=65535)] = DEFAULT_PORT,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
) -> None:
    """Run the trainer: take uploads from devices, and publish signed profiles."""
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.folders import list_images, read_sample

    if bool(tls_cert) != bool(tls_key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    model = Bundle.load(bundle)
    paths = list_images(reference) if reference else []

    from acclimate.cloud import compute
    from acclimate.cloud.database import Database
    from acclimate.cloud.server import Server
    from acclimate.cloud.teachers import load_teacher, qualify

    compute.keep_freed_memory()
    database = Database(state)
    server = Server(host, port, (tls_cert, tls_key) if tls_cert and tls_key else None)
    labeller = load_teacher(model, teacher)
    typer.echo(f"Teacher: {labeller.name}, on {compute.processor()}")
    if paths:
        frames = read_sample(paths, model.header.recipe, _QUALIFYING_FRAMES)
        agreement = qualify(labeller, model, frames)
        typer.echo(f"It agrees with the student on {agreement:.0%} of {len(frames)} home images")
    with server.running(model, database, labeller), suppress(KeyboardInterrupt):
        typer.echo(f"Serving model {model.header.model_id} at {server.url}")
        typer.echo(f"Enrol a device: acclimate fleet enroll --state {shlex.quote(str(state))}")
        database.set_url(server.url)
        threading.Event().wait()
