"""`acclimate import-profiles`"""

from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.run import TokenFile, read_token


def import_profiles(
    bundle: Annotated[Path, typer.Argument(help="The bundle that this device runs.")],
    file: Annotated[Path, typer.Argument(help="What `acclimate fleet export` wrote.")],
    state: Annotated[Path, typer.Option(help="The --state folder of `acclimate run`.")],
    token_file: TokenFile = None,
) -> None:
    """Give the fleet's profiles to a device that has no link. They serve from its next start."""
    from acclimate.device.folder import StateFolder
    from acclimate.device.shelf import install
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.pack import Pack
    from acclimate.formats.signing import Token

    model, pack, token = Bundle.load(bundle), Pack.load(file), read_token(token_file)
    key = Token.parse(token).key if token else None
    count = install(model, StateFolder(state, model.header.model_id), pack, key)
    typer.echo(f"Imported {count} profile{'' if count == 1 else 's'}")
