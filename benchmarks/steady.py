"""Time per call once everything is compiled, and how near that is to the machine's limit."""

import gc
import math
from collections.abc import Mapping
from functools import partial

import torch

from benchmarks import further_models, limits, models, shuffling_models
from benchmarks.peers import ENGINES, ONNX_RUNTIME, OPENVINO, Forms, fastest_form
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import (
    COMPILERS,
    EAGER,
    EXPORTED,
    FROZEN,
    INDUCTOR,
    INDUCTOR_FROZEN,
    INDUCTOR_TUNED,
    LIVE,
    TUNED,
    compile_with,
    load_exported,
    require_agreement,
)
from benchmarks.timing import take_turns
from benchmarks.workload import Builder, Workload, build, require_meaningful

FROZEN_PEERS = (INDUCTOR_FROZEN, INDUCTOR_TUNED, *ENGINES)
LARGE_BATCH = 8

COLUMNS = (
    Column(EAGER, "eager"),
    Column(INDUCTOR_FROZEN, "Inductor frozen"),
    Column(INDUCTOR_TUNED, "Inductor max-autotune"),
    Column(ONNX_RUNTIME, "ONNX Runtime"),
    Column(OPENVINO, "OpenVINO"),
    Column(FROZEN, "frozen"),
    Column("frozen_over_best", "vs best peer", RATIO, averaged=True),
    Column("frozen_over_eager", "vs eager", RATIO, averaged=True),
    Column(EXPORTED, "from .pt2"),
    Column("exported_over_best", "vs best peer", RATIO, averaged=True),
    Column("share_of_limit", "share of limit", "{:.0%}", averaged=True),
    Column(TUNED, "max-autotune"),
    Column("tuned_over_frozen", "vs frozen", RATIO, averaged=True),
    Column(INDUCTOR, "Inductor"),
    Column(LIVE, "not frozen"),
    Column("live_over_inductor", "vs Inductor", RATIO, averaged=True),
    Column("error", "error", "{:.1e}"),
)


def run(request: Request) -> Rows:
    return _table("Steady state", request.among(models.MODELS, COMPILERS), models.MODELS)


def run_large_batch(request: Request) -> Rows:
    request = request.among(models.MODELS, (*FROZEN_PEERS, FROZEN, EXPORTED))
    return _table(f"Batch {LARGE_BATCH}", request, models.MODELS, LARGE_BATCH)


def run_shuffling(request: Request) -> Rows:
    request = request.among(shuffling_models.MODELS, (*FROZEN_PEERS, FROZEN, EXPORTED))
    return _table("Groups, shuffles and windows", request, shuffling_models.MODELS)


def run_further(request: Request) -> Rows:
    request = request.among(further_models.MODELS, (*FROZEN_PEERS, FROZEN, EXPORTED))
    return _table("Further architectures", request, further_models.MODELS)


def _table(title: str, request: Request, builders: Mapping[str, Builder], batch: int = 1) -> Rows:
    rows = (
        (name, _measure(name, build(builders[name]).batched(batch), request))
        for name in request.models
    )
    return tabulate(f"{title}, ms per call", COLUMNS, rows)


def _measure(name: str, workload: Workload, request: Request) -> Row:
    torch.compiler.reset()
    gc.collect()
    expected = workload.run()
    require_meaningful(expected)

    forms = Forms(workload)
    calls = {EAGER: partial(workload.run)}
    for compiler in request.compilers:
        if compiler == EXPORTED:
            calls[compiler] = partial(load_exported(forms))
        elif compiler not in ENGINES:
            compiled = compile_with(compiler, workload)
            require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
            calls[compiler] = partial(workload.run, compiled.model)
        elif call := fastest_form(compiler, forms, expected):
            calls[compiler] = partial(call)
    row = dict.fromkeys(request.compilers, math.nan) | take_turns(calls, request.rounds)

    # Checked again, as a later call may take another path than the first.
    for compiler in calls.keys() - {EAGER}:
        error = require_agreement(f"{compiler} on {name}", calls[compiler](), expected)
        if compiler in (FROZEN, EXPORTED, TUNED, LIVE):
            row["error"] = max(row.get("error", 0.0), error)
    if peers := [row[peer] for peer in FROZEN_PEERS if peer in calls]:
        row["best_peer"] = min(peers)
    row["limit"] = limits.shortest_milliseconds(workload, limits.measure_machine())
    add_ratio(row, "frozen_over_best", "best_peer", FROZEN)
    add_ratio(row, "exported_over_best", "best_peer", EXPORTED)
    add_ratio(row, "frozen_over_eager", EAGER, FROZEN)
    add_ratio(row, "tuned_over_frozen", FROZEN, TUNED)
    add_ratio(row, "live_over_inductor", INDUCTOR, LIVE)
    add_ratio(row, "share_of_limit", "limit", FROZEN)
    return row
