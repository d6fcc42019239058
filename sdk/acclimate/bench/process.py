"""This process's memory, as Linux reports it."""

import re
from pathlib import Path


def resident_mb(*, peak: bool = False) -> float:
    field = "VmHWM" if peak else "VmRSS"
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )
