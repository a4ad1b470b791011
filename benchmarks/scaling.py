"""How Firesteel's own compile time grows with the length of the graph."""

import os
import statistics
import tempfile
from collections.abc import Callable
from unittest import mock

import torch

from benchmarks.blocks import Block
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import compile_firesteel, require_agreement
from benchmarks.workload import Workload, build

SHORT, LONG = 4, 40
WIDTH = 64
REPEATS = 3

COLUMNS = (
    Column("short", f"{SHORT} blocks", "{:.3f}"),
    Column("long", f"{LONG} blocks", "{:.3f}"),
    Column("growth", "growth", RATIO),
)

# Equal kernels are compiled once, which would hide a slow back end; so blocks also come in sizes.
HIDDEN_SIZES: dict[str, Callable[[int], int]] = {
    "equal blocks": lambda _: 256,
    "unequal blocks": lambda position: 256 + 16 * position,
}


def run(_: Request) -> Rows:
    rows = ((name, _measure(hidden)) for name, hidden in HIDDEN_SIZES.items())
    return tabulate("Our compile time on a graph ten times as long, seconds", COLUMNS, rows)


def _measure(hidden: Callable[[int], int]) -> Row:
    _compile_seconds(1, hidden)  # Leaves out what is done once in a process.
    pairs = [[_compile_seconds(n, hidden) for n in (SHORT, LONG)] for _ in range(REPEATS)]
    row = {
        "short": statistics.median(short for short, _ in pairs),
        "long": statistics.median(long for _, long in pairs),
    }
    add_ratio(row, "growth", "long", "short")
    return row


def _compile_seconds(blocks: int, hidden: Callable[[int], int]) -> float:
    import firesteel

    def stack() -> Workload:
        model = torch.nn.Sequential(*(Block(WIDTH, hidden(i)) for i in range(blocks)))
        return Workload(model, (torch.randn(1, 32, WIDTH),))

    torch.compiler.reset()
    workload = build(stack)
    before = firesteel.statistics().compile_seconds
    with (
        tempfile.TemporaryDirectory(prefix="firesteel-bench-") as empty,
        mock.patch.dict(os.environ, FIRESTEEL_CACHE_DIR=empty),
    ):
        compiled = compile_firesteel(workload, freeze=False)
    require_agreement(f"a stack of {blocks} blocks", compiled.outputs, workload.run())
    return firesteel.statistics().compile_seconds - before
