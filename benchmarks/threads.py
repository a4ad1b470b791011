"""What more threads give: measured on this machine, and for 32 from the schedules' task counts."""

import math
import os
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch

import firesteel
from benchmarks import models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import FROZEN, compile_firesteel, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload
from firesteel import _core

LARGE_TEAM = 32

COLUMNS = (
    Column("one", "1 thread"),
    Column("all", "all threads"),
    Column("speedup", "speed-up", RATIO),
    Column("serial", f"at {LARGE_TEAM}: serial", "{:.2%}"),
    Column("short", f"under {LARGE_TEAM} tasks", "{:.1%}"),
    Column("bound", "speed-up at most", "{:.1f}x"),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, (FROZEN,))
    rows = ((name, _measure(name, request.rounds)) for name in request.models)
    return tabulate("Threads: ms per call, and shares of the kernels' time", COLUMNS, rows)


def _measure(name: str, rounds: int) -> Row:
    torch.compiler.reset()
    workload = models.load(name)
    compiled = compile_firesteel(workload, freeze=True)
    require_agreement(f"Firesteel on {name}", compiled.outputs, workload.run())
    call = partial(workload.run, compiled.model)
    calls: dict[str, Callable[[], object]] = {"one": partial(_on_threads, 1, call), "all": call}
    calls["one"]()  # Dynamo guards on the number of threads.
    row = take_turns(calls, rounds)
    add_ratio(row, "speedup", "one", "all")
    return row | _with_a_large_team(workload)


def _on_threads(count: int, call: Callable[[], object]) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        call()
    finally:
        torch.set_num_threads(before)


def _with_a_large_team(workload: Workload) -> Row:
    # The host's schedules are cut for its own few cores; a named target's for a server's.
    host = _core.host_target()
    named = {16: "sse2", 32: "avx2", 64: "avx512"}[host.vector_bytes]
    with (
        mock.patch.dict(os.environ, FIRESTEEL_CPU=named if "x86" in host.triple else "neon"),
        torch.no_grad(),
    ):
        options = {"freeze": True, "fallback": False}
        kernels = firesteel.explain(
            workload.model, *workload.args, options=options, runs=3, quiet=True, **workload.kwargs
        ).kernels
    total = sum(kernel.seconds for kernel in kernels)
    serial = short = critical = 0.0
    for kernel in kernels:
        tasks = max(kernel.tasks, 1)
        team = min(kernel.most_threads, LARGE_TEAM)
        serial += kernel.seconds * (team == 1)
        short += kernel.seconds * (team < LARGE_TEAM)
        critical += kernel.seconds * math.ceil(tasks / team) / tasks
    return {"serial": serial / total, "short": short / total, "bound": total / critical}
