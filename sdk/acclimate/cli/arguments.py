"""Arguments that the benchmarks share."""

from pathlib import Path
from typing import Annotated

import typer

BundlePath = Annotated[Path, typer.Argument(help="A bundle exported with --crop 1.")]
