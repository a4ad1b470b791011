"""Time per call once everything is compiled, and how near that is to the machine's limit."""

import gc
from functools import partial

import torch

from benchmarks import limits, models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, FROZEN, INDUCTOR_FROZEN, LIVE, compile_with, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import require_meaningful

COLUMNS = (
    Column(EAGER, "eager"),
    Column(INDUCTOR_FROZEN, "Inductor frozen"),
    Column(FROZEN, "frozen"),
    Column(LIVE, "not frozen"),
    Column("frozen_over_eager", "frozen vs eager", RATIO, averaged=True),
    Column("frozen_over_inductor", "frozen vs Inductor", RATIO, averaged=True),
    Column("live_over_eager", "not frozen vs eager", RATIO, averaged=True),
    Column("limit", "limit"),
    Column("share_of_limit", "frozen share of limit", "{:.0%}", averaged=True),
    Column("error", "error", "{:.1e}"),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, (INDUCTOR_FROZEN, FROZEN, LIVE))
    machine = limits.measure_machine()
    rows = ((name, _measure(name, request, machine)) for name in request.models)
    return tabulate("Steady state, ms per call", COLUMNS, rows)


def _measure(name: str, request: Request, machine: limits.Machine) -> Row:
    torch.compiler.reset()
    gc.collect()
    workload = models.load(name)
    expected = workload.run()
    require_meaningful(expected)

    calls = {EAGER: partial(workload.run)}
    for compiler in request.compilers:
        compiled = compile_with(compiler, workload)
        require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
        calls[compiler] = partial(workload.run, compiled.model)
    row = take_turns(calls, request.rounds)

    # Checked again, as a later call may take another path than the first.
    for compiler in request.compilers:
        error = require_agreement(f"{compiler} on {name}", calls[compiler](), expected)
        if compiler != INDUCTOR_FROZEN:
            row["error"] = max(row.get("error", 0.0), error)
    row["limit"] = limits.shortest_milliseconds(workload, machine)
    add_ratio(row, "frozen_over_eager", EAGER, FROZEN)
    add_ratio(row, "frozen_over_inductor", INDUCTOR_FROZEN, FROZEN)
    add_ratio(row, "live_over_eager", EAGER, LIVE)
    add_ratio(row, "share_of_limit", "limit", FROZEN)
    return row
