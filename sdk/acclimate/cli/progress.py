"""Progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Step = TypeVar("Step")


def progress(steps: Iterable[Step], description: str) -> Iterator[Step]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    yield from track(steps, escape(f"{description[-31:]:31}"), console=Console(stderr=True))
