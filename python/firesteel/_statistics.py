"""What Firesteel has done in this process."""

import gc
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from firesteel import _core
from firesteel._progress import progress
from firesteel._settings import Settings


@dataclass(frozen=True)
class Statistics:
    """Totals since the process started. Subtract two snapshots to measure a stretch of work."""

    graphs: int
    """Graphs that torch.compile has handed to the backend, or firesteel.compile has captured."""
    cache_hits: int
    """Programs whose machine code came from the disk cache."""
    native_calls: int
    """Calls into compiled code."""
    fallbacks: dict[str, int]
    """For each operator or other cause, how many places in those graphs run in PyTorch."""
    compile_seconds: float
    """All the time inside the backend while compiling, tracing and backward graphs included."""
    prepare_seconds: float
    """Time spent packing frozen weights, on the first call with each set of them."""
    stage_seconds: dict[str, float]
    """The parts of compile_seconds, by stage."""
    quantized_products: int = 0
    """Matrix products and convolutions that the option `quantize` has turned into int8 ones."""


@dataclass
class Totals:
    graphs: int = 0
    cache_hits: int = 0
    quantized_products: int = 0
    fallbacks: Counter[str] = field(default_factory=Counter)
    compile_seconds: float = 0.0
    prepare_seconds: float = 0.0
    stage_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


totals = Totals()
_this_thread = threading.local()


@contextmanager
def compiling(what: str, settings: Settings) -> Iterator[None]:
    """Counts the block as compile time, unless it is inside another such block."""
    if getattr(_this_thread, "is_compiling", False):
        yield
        return
    start, before = time.perf_counter(), dict(totals.stage_seconds)
    _this_thread.is_compiling, was_collecting = True, gc.isenabled()
    # With a model's libraries loaded, one full collection takes longer than all our tracing.
    gc.disable()
    try:
        with progress(f"compiling {what}"):
            yield
    finally:
        if was_collecting:
            gc.enable()
        _this_thread.is_compiling = False
        seconds = time.perf_counter() - start
        totals.compile_seconds += seconds
    if "time" in settings.log_topics:
        lines = [f"firesteel: {what} compiled in {seconds * 1e3:.1f} ms"]
        for stage, total in totals.stage_seconds.items():
            if spent := total - before.get(stage, 0.0):
                lines.append(f"{spent * 1e3:10.1f} ms  {stage}")
        print("\n".join(lines), file=sys.stderr)


@contextmanager
def timed_stage(name: str) -> Iterator[None]:
    """Charges the block's time to a stage, less what the block charges to stages itself."""
    stages = totals.stage_seconds
    start, charged = time.perf_counter(), sum(stages.values())
    try:
        yield
    finally:
        inner = sum(stages.values()) - charged
        stages[name] += max(0.0, time.perf_counter() - start - inner)


def statistics() -> Statistics:
    """A snapshot of what Firesteel has compiled and run in this process."""
    return Statistics(
        graphs=totals.graphs,
        cache_hits=totals.cache_hits,
        native_calls=_core.native_call_count(),
        fallbacks=dict(totals.fallbacks),
        compile_seconds=totals.compile_seconds,
        prepare_seconds=totals.prepare_seconds,
        stage_seconds=dict(totals.stage_seconds),
        quantized_products=totals.quantized_products,
    )
