"""The wait for the first step and the memory of later ones, in fresh processes with empty caches.

Memory is the peak resident size over a few steps, less the size once the model was built. So it
counts gradients, saved values, scratch space and whatever the compiler keeps, itself included.
"""

import math
from collections.abc import Callable
from typing import Any

from benchmarks import fresh_process, resident
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, INDUCTOR, LIVE, compile_with
from benchmarks.training import checks, models

STEPS = 3

COLUMNS = (
    Column(INDUCTOR, "Inductor s"),
    Column(LIVE, "Firesteel s"),
    Column("speedup", "vs Inductor", RATIO, averaged=True),
    Column(f"{EAGER} memory", "eager MiB", "{:.0f}"),
    Column(f"{INDUCTOR} memory", "Inductor MiB", "{:.0f}"),
    Column(f"{LIVE} memory", "Firesteel MiB", "{:.0f}"),
    Column("share_of_memory", "share of eager's", "{:.0%}", averaged=True),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, checks.COMPILERS)
    rows = ((name, _measure(name, request)) for name in request.models)
    return tabulate("Training: first step and peak memory", COLUMNS, rows)


def _measure(name: str, request: Request) -> Row:
    row: Row = {}
    for contestant in (EAGER, *request.compilers):
        row |= fresh_process.measure_in(__name__, name, contestant)
    add_ratio(row, "speedup", INDUCTOR, LIVE)
    add_ratio(row, "share_of_memory", f"{LIVE} memory", f"{EAGER} memory")
    return row


def _in_this_process(name: str, contestant: str) -> Row:
    training = models.load(name)
    resident.release_free_memory()
    before = resident.mebibytes()
    memory = f"{contestant} memory"
    if contestant == EAGER:
        return {memory: _peak_mebibytes(training, training.model) - before}

    with checks.excusing_peer(contestant, name):
        compiled = compile_with(contestant, training)
        compiled.outputs.clear()
        peak = _peak_mebibytes(training, compiled.model)
        # Only now, as an eager step leaves caches of its own behind.
        checks.require_gradients(f"{contestant} on {name}", training, compiled.model)
        return {contestant: compiled.first_call_seconds, memory: peak - before}
    return {contestant: math.nan, memory: math.nan}


def _peak_mebibytes(training: models.Training, model: Callable[..., Any]) -> float:
    training.model.zero_grad()
    resident.release_free_memory()
    resident.reset_peak()
    for _ in range(STEPS):
        training.run(model)
    return resident.peak_mebibytes()


if __name__ == "__main__":
    fresh_process.serve(_in_this_process)
