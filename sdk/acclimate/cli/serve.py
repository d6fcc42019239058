"""`acclimate serve`"""

import shlex
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from acclimate.errors import InputError, TrainerError

DEFAULT_PORT = 8470
ReferenceOption = Annotated[
    Path | None, typer.Option(help="Home images to test the teacher on, best in class folders.")
]
TeacherOption = Annotated[
    str | None, typer.Option(help="A timm or Hugging Face name or folder. Default: automatic.")
]


def serve(
    bundle: Annotated[Path, typer.Argument(help="The bundle that the devices run.")],
    state: Annotated[Path, typer.Option(help="Holds frames, profiles, tokens and the key.")],
    reference: ReferenceOption = None,
    teacher: TeacherOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.", min=0, max=65535)] = DEFAULT_PORT,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
) -> None:
    """Run the trainer: take uploads from devices, and publish signed profiles."""
    from acclimate.formats.bundle import Bundle

    if bool(tls_cert) != bool(tls_key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    model = Bundle.load(bundle)

    from acclimate.cloud import compute
    from acclimate.cloud.database import Database
    from acclimate.cloud.server import Server
    from acclimate.cloud.teachers import Reference, choose_teacher

    compute.keep_freed_memory()
    database = Database(state)
    server = Server(host, port, (tls_cert, tls_key) if tls_cert and tls_key else None)
    home = Reference.read(reference, model.header) if reference else None
    labeller = choose_teacher(model, teacher, home, typer.echo)
    if labeller is None:
        raise TrainerError("there is nothing to teach with. Devices still adapt by themselves")
    typer.echo(f"Training on {compute.processor()}")
    with server.running(model, database, labeller), suppress(KeyboardInterrupt):
        typer.echo(f"Serving model {model.header.model_id} at {server.url}")
        typer.echo(f"Enrol a device: acclimate fleet enroll --state {shlex.quote(str(state))}")
        database.set_url(server.url)
        threading.Event().wait()
