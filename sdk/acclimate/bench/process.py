"""A process's memory, as Linux reports it."""

import re
from pathlib import Path


def resident_mb(pid: int | None = None, *, peak: bool = False) -> float:
    status = Path(f"/proc/{pid or 'self'}/status").read_text()
    return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) * 1024 / 1e6
