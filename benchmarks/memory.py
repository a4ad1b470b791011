"""Whether the process grows while one compiled model serves ever-changing shapes."""

import random
from dataclasses import replace

import torch

from benchmarks import resident
from benchmarks.blocks import Block
from benchmarks.report import Column, Request, Row, Rows, tabulate
from benchmarks.runners import compile_firesteel, require_agreement
from benchmarks.workload import Workload, build

CALLS = 10_000
READINGS = (1_000, 2_500, 5_000, CALLS)
CHECK_EVERY = 500
WIDTH = 32
# Some thousands of shapes, so that anything kept for each shape would show.
BATCHES, LENGTHS = range(2, 18), range(2, 130)

COLUMNS = (
    *(Column(str(calls), f"after {calls:,} calls") for calls in READINGS),
    Column("growth", "growth", "{:+.1f}"),
)


def run(_: Request) -> Rows:
    rows = ((name, _measure(freeze=name == "frozen")) for name in ("frozen", "not frozen"))
    return tabulate("Resident memory over calls of changing shapes, MiB", COLUMNS, rows)


def _measure(*, freeze: bool) -> Row:
    torch.compiler.reset()
    largest = (BATCHES[-1], LENGTHS[-1], WIDTH)
    workload = build(lambda: Workload(Block(WIDTH, 4 * WIDTH), (torch.randn(largest),)))
    model = compile_firesteel(workload, freeze=freeze, dynamic=True).model
    chance = random.Random(0)

    def draw() -> Workload:
        shape = (chance.choice(BATCHES), chance.choice(LENGTHS), WIDTH)
        return replace(workload, args=(torch.rand(shape),))

    # Eager keeps something for each shape that it sees, so its answers are computed beforehand.
    checked = {call: draw() for call in range(CHECK_EVERY, CALLS + 1, CHECK_EVERY)}
    expected = {call: case.run() for call, case in checked.items()}
    row = {}
    with torch.compiler.set_stance("fail_on_recompile"):
        for call in range(1, CALLS + 1):
            if call in checked:
                require_agreement(f"call {call}", checked[call].run(model), expected[call])
            else:
                draw().run(model)
            if call in READINGS:
                row[str(call)] = resident.mebibytes()
    row["growth"] = row[str(READINGS[-1])] - row[str(READINGS[0])]
    return row
