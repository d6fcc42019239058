"""Where and how PyTorch runs: CUDA if present, and bfloat16 only where it is native."""

import ctypes
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

import torch

from acclimate.formats.arrays import Pixels

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def processor() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision() -> AbstractContextManager[object]:
    kind = processor().type
    native = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if kind == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(kind, torch.bfloat16, enabled=native)


def normalised(frames: Pixels, mean: Sequence[float], deviation: Sequence[float]) -> torch.Tensor:
    """An NCHW batch, channels last in memory, on the processor."""
    pixels = torch.tensor(frames, device=processor()).float()
    batch = (pixels / 255 - pixels.new_tensor(mean)) / pixels.new_tensor(deviation)
    return batch.permute(0, 3, 1, 2)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each freed activation, which slows a CPU step by a quarter.

    It affects the whole process, so only commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
