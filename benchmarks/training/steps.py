"""Time per step once everything is compiled."""

import gc
import math
from functools import partial

import torch

from benchmarks import limits
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, INDUCTOR, LIVE, compile_with
from benchmarks.timing import take_turns
from benchmarks.training import checks, models

COLUMNS = (
    Column(EAGER, "eager"),
    Column(INDUCTOR, "Inductor"),
    Column(LIVE, "Firesteel"),
    Column("speedup", "vs the faster", RATIO, averaged=True),
    Column("over_eager", "vs eager", RATIO, averaged=True),
    Column("limit", "limit"),
    Column("share_of_limit", "share of limit", "{:.0%}", averaged=True),
    Column("error", "gradient error", "{:.1e}"),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, checks.COMPILERS)
    machine = limits.measure_machine()
    rows = ((name, _measure(name, request, machine)) for name in request.models)
    return tabulate("Training, ms per forward and backward step", COLUMNS, rows)


def _measure(name: str, request: Request, machine: limits.Machine) -> Row:
    torch.compiler.reset()
    gc.collect()
    training = models.load(name)
    calls = {EAGER: partial(training.run)}
    errors = {}
    for compiler in request.compilers:
        with checks.excusing_peer(compiler, name):
            model = compile_with(compiler, training).model
            errors[compiler] = checks.require_gradients(f"{compiler} on {name}", training, model)
            calls[compiler] = partial(training.run, model)
    row = dict.fromkeys(request.compilers, math.nan) | take_turns(calls, request.rounds)

    row["limit"] = limits.shortest_milliseconds(training, machine)
    if LIVE in calls:
        row["error"] = errors[LIVE]
        row["speedup"] = min(row[peer] for peer in calls if peer != LIVE) / row[LIVE]
    add_ratio(row, "over_eager", EAGER, LIVE)
    add_ratio(row, "share_of_limit", "limit", LIVE)
    return row
