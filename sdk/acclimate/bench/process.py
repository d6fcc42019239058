"""Commands as processes of their own, and a process's memory as Linux reports it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from acclimate.errors import TrainerError

ACCLIMATE = (sys.executable, "-m", "acclimate")


@contextmanager
def serving(bundle: Path, state: Path) -> Iterator[tuple[str, int]]:
    """Runs `acclimate serve` on a free port. Gives its URL and its process id."""
    command = [*ACCLIMATE, "serve", str(bundle), "--state", str(state), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout or () if "://" in line), None)
            if url is None:
                raise TrainerError("`acclimate serve` failed; its message is above")
            yield url, process.pid
        finally:
            process.terminate()


def resident_mb(pid: int | None = None, *, peak: bool = False) -> float:
    status = Path(f"/proc/{pid or 'self'}/status").read_text()
    return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) * 1024 / 1e6
