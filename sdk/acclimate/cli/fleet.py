"""`acclimate fleet`. These commands work on the trainer's state, whether or not it is running."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acclimate.cli.serve import DEFAULT_PORT

if TYPE_CHECKING:
    from acclimate.cloud.database import Database

app = typer.Typer(help="Manage a trainer's devices and profiles.", no_args_is_help=True)
State = Annotated[Path, typer.Option(help="The --state folder of `acclimate serve`.")]


def _open(state: Path, *, create: bool = False) -> "Database":
    from acclimate.cloud.database import Database

    return Database(state, create=create)


@app.command()
def enroll(
    state: State, name: Annotated[str | None, typer.Argument(help="The device's name.")] = None
) -> None:
    """Make a token for one device, and print all that the device needs."""
    from acclimate.cloud import devices

    database = _open(state, create=True)
    name, token = devices.enroll(database, name)
    url = database.url() or f"http://127.0.0.1:{DEFAULT_PORT}"
    typer.echo(f"# Enrolled {name}. The token is shown only once, and pins this trainer's key.")
    typer.echo(f"export ACCLIMATE_TOKEN={token.encode()}")
    typer.echo(f"# acclimate run BUNDLE SOURCE --state device-state --server {url}")


@app.command("list")
def list_(state: State) -> None:
    """Show the devices, and each condition with its live profile."""
    from acclimate.cloud.catalogue import Catalogue
    from acclimate.cloud.devices import list_devices

    database = _open(state)
    typer.echo(f"{'Device':24} {'Uploads':>7}  Token")
    for device in list_devices(database):
        token = "revoked" if device.revoked else "valid"
        typer.echo(f"{device.name:24} {device.uploads:7}  {token}")
    for catalogue in Catalogue.all(database):
        typer.echo(f"\nModel {catalogue.model_id}\nCondition  Profile  Trained on  State")
        for c in catalogue.conditions():
            flags = {"rolled back": c.paused, "merged": c.retired, "converged": c.converged}
            stage = next((name for name, flag in flags.items() if flag), "learning")
            version = f"v{c.version}" if c.version else "none"
            typer.echo(f"{c.id:10} {version:8} {c.trained_on:10}  {stage}")


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The device's name.")], state: State) -> None:
    """Refuse a device's token from now on."""
    from acclimate.cloud import devices

    devices.revoke(_open(state), name)
    typer.echo(f"Revoked {name}")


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
