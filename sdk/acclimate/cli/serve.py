"""`acclimate serve`"""

import math
import shlex
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from acclimate.errors import InputError, TrainerError

DEFAULT_PORT = 8470
ReferenceOption = Annotated[
    Path | None,
    typer.Option(
        help="Home images, best in class folders. They test the teacher and aid training."
    ),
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
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Show other hosts the status page without TLS.")
    ] = False,
    keep_days: Annotated[
        float, typer.Option(help="Delete frames after this long.", min=0.001, max=1e6)
    ] = 90,
    max_gb: Annotated[
        float, typer.Option(help="The most that stored frames may take.", min=0.001, max=1e6)
    ] = 10,
    ray: Annotated[
        str | None, typer.Option(help="Label and train on the Ray cluster at this address.")
    ] = None,
) -> None:
    """Run the trainer: take uploads from devices, and publish signed profiles."""
    from acclimate.formats.bundle import Bundle

    if bool(tls_cert) != bool(tls_key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    if math.isnan(keep_days + max_gb):
        raise InputError("--keep-days and --max-gb take numbers")
    model = Bundle.load(bundle)

    from acclimate.cloud import compute
    from acclimate.cloud.database import Database
    from acclimate.cloud.server import Server, allow_many_connections, sole_trainer
    from acclimate.cloud.teachers import Reference, choose_teacher, load_teacher
    from acclimate.cloud.trainer import Settings
    from acclimate.cloud.uploads import Retention

    compute.keep_freed_memory()
    allow_many_connections()
    database, workers = Database(state), None
    with sole_trainer(database):
        tls = (tls_cert, tls_key) if tls_cert and tls_key else None
        server = Server(host, port, tls, allow_http=allow_http)
        if ray is not None:
            from acclimate.cloud import ray_workers

            ray_workers.connect(ray)
        home = Reference.read(reference, model.header) if reference else None
        labeller = choose_teacher(model, teacher, home, typer.echo)
        if labeller is None:
            raise TrainerError("there is nothing to teach with. Devices still adapt by themselves")
        if ray is not None:
            bare = Bundle(model.header, {})  # small enough for Ray to keep for a replica's restart
            workers = ray_workers.RayWorkers(model, partial(load_teacher, bare, labeller.name))
        place = f"Ray, with room for {workers.rounds} at a time" if workers else compute.processor()
        typer.echo(f"Training on {place}")
        retention = Retention(round(max_gb * 1e9), keep_days * 86_400)
        frames = home.frames if home else None
        labeller, settings = Settings(retention=retention).informed(model, labeller, frames)
        with (
            server.running(model, database, labeller, settings, workers),
            suppress(KeyboardInterrupt),
        ):
            database.set("url", server.url)
            option = f"--state {shlex.quote(str(state))}"
            typer.echo(f"Serving model {model.header.model_id} at {server.url}")
            typer.echo(f"Enrol a device: acclimate fleet enroll {option}")
            typer.echo(f"That address is also the status page: acclimate fleet password {option}")
            threading.Event().wait()
