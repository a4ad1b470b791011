"""What it costs to compile one program for every size, against one for the size at hand."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks import models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import compile_firesteel, require_agreement
from benchmarks.timing import take_turns

COLUMNS = (
    Column("static", "static"),
    Column("dynamic", "dynamic"),
    Column("slowdown", "dynamic / static", RATIO),
)

# A second input for each model, which the dynamic program must serve without recompiling.
OTHER_INPUTS = {
    "resnet50": lambda: models.image(256),
    "bert": lambda: models.tokens(77, vocabulary=1000),
}


def run(request: Request) -> Rows:
    rows = ((name, _measure(name, request)) for name in request.models if name in OTHER_INPUTS)
    return tabulate("Dynamic sizes, frozen, ms per call", COLUMNS, rows)


def _measure(name: str, request: Request) -> Row:
    torch.compiler.reset()
    workload = models.load(name)
    expected = workload.run()
    calls = {}
    for kind in ("dynamic", "static"):
        compiled = compile_firesteel(workload, freeze=True, dynamic=kind == "dynamic")
        require_agreement(f"{kind} {name}", compiled.outputs, expected)
        calls[kind] = partial(workload.run, compiled.model)
        if kind == "dynamic":
            other = replace(workload, args=(OTHER_INPUTS[name](),))
            with torch.compiler.set_stance("fail_on_recompile"):
                require_agreement(f"{name} at another size", other.run(compiled.model), other.run())
    row = take_turns(calls, request.rounds)
    add_ratio(row, "slowdown", "dynamic", "static")
    return row
