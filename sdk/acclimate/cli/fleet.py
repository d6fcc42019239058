"""`acclimate fleet`. These commands work on the trainer's state, whether or not it is running."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acclimate.cli.serve import DEFAULT_PORT

if TYPE_CHECKING:
    from acclimate.cloud.database import Database

app = typer.Typer(help="Manage a trainer's devices and profiles.", no_args_is_help=True)
State = Annotated[Path, typer.Option(help="The --state folder of `acclimate serve`.")]
Name = Annotated[str, typer.Argument(help="The device's name.")]


def _open(state: Path, *, create: bool = False) -> "Database":
    from acclimate.cloud.database import Database

    return Database(state, create=create)


def _url(database: "Database") -> str:
    """Where the trainer last listened."""
    return database.setting("url") or f"http://127.0.0.1:{DEFAULT_PORT}"


@app.command()
def enroll(
    state: State, name: Annotated[str | None, typer.Argument(help="The device's name.")] = None
) -> None:
    """Make a token for one device, and print all that the device needs."""
    from acclimate.cloud import devices

    database = _open(state, create=True)
    name, token = devices.enroll(database, name)
    typer.echo(f"# Enrolled {name}. The token is shown only once, and pins this trainer's key.")
    typer.echo(f"export ACCLIMATE_TOKEN={token.encode()}")
    typer.echo(f"# acclimate run BUNDLE SOURCE --state device-state --server {_url(database)}")


@app.command("list")
def list_(state: State) -> None:
    """Show the devices, and each condition with its live profile."""
    from acclimate.cloud.catalogue import Catalogue
    from acclimate.cloud.devices import list_devices

    database = _open(state)
    typer.echo(f"{'Device':24} {'Uploads':>7}  Token    Problems")
    for device in list_devices(database):
        token = "revoked" if device.revoked else "valid"
        problems = ", ".join(filter(str.isprintable, device.problems(time.time())))
        typer.echo(f"{device.name:24} {device.uploads:7}  {token:8} {problems}".rstrip())
    for catalogue in Catalogue.all(database):
        typer.echo(f"\nModel {catalogue.model_id}\nCondition  Profile  Trained on  State")
        for c in catalogue.conditions():
            version = f"v{c.version}" if c.version else "none"
            typer.echo(f"{c.id:10} {version:8} {c.trained_on:10}  {c.stage}")


@app.command()
def revoke(name: Name, state: State) -> None:
    """Refuse a device's token from now on."""
    from acclimate.cloud import devices

    devices.revoke(_open(state), name)
    typer.echo(f"Revoked {name}")


@app.command()
def forget(name: Name, state: State) -> None:
    """Erase a device's stored frames. Its token, and the profiles that they taught, remain."""
    from acclimate.cloud import devices

    typer.echo(f"Erased {devices.forget(_open(state), name)} frames of {name}")


@app.command()
def password(state: State) -> None:
    """Make the password for the status page and the metrics. Any earlier one stops working."""
    from acclimate.cloud import devices

    database = _open(state, create=True)
    typer.echo(f"Open {_url(database)} with any name and this password:", err=True)
    typer.echo(devices.new_password(database))


@app.command()
def export(
    state: State, out: Annotated[Path, typer.Option(help="The file to write.", dir_okay=False)]
) -> None:
    """Write the live profiles to a file, for `acclimate import-profiles` on a device."""
    from acclimate.cloud.catalogue import Catalogue
    from acclimate.formats.container import write_atomically

    database = _open(state)
    pack = Catalogue(database, database.setting("model") or "").pack()
    write_atomically(out, pack.encode(), mode=0o644)
    typer.echo(f"Wrote {out}, with profiles for: {', '.join(pack.profiles) or 'no condition yet'}")


@app.command()
def backup(
    state: State, out: Annotated[Path, typer.Option(help="A new folder.", file_okay=False)]
) -> None:
    """Copy the trainer's state, signing key included. Serve the copy to restore it."""
    _open(state).back_up(out)
    typer.echo(f"Copied {state} to {out}")


@app.command()
def rollback(
    state: State,
    condition: Annotated[
        str | None, typer.Argument(help="Such as c3. Default: the one published last.")
    ] = None,
) -> None:
    """Withdraw a condition's live profile from all devices, and pause its training."""
    from acclimate.cloud.catalogue import roll_back

    now, withdrawn = roll_back(_open(state), condition)
    serving = f"version {now.version}" if now.version else "their own statistics"
    typer.echo(f"Withdrew {now.id} version {withdrawn}. Devices return to {serving} at next poll.")
    typer.echo(f"Training of {now.id} is paused until `acclimate fleet resume {now.id}`.")


@app.command()
def resume(condition: Annotated[str, typer.Argument(help="Such as c3.")], state: State) -> None:
    """Train a rolled-back or converged condition again."""
    from acclimate.cloud import catalogue

    catalogue.resume(_open(state), condition)
    typer.echo(f"{condition} will train again")
