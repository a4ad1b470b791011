"""The resident memory of this process, as Linux counts it."""

import ctypes
import gc
from pathlib import Path


def mebibytes() -> float:
    return _status("VmRSS")


def peak_mebibytes() -> float:
    return _status("VmHWM")


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def release_free_memory() -> None:
    """Keeps what earlier work has freed from counting against later work."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _status(field: str) -> float:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].removesuffix("kB")) / 1024
