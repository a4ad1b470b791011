"""bfloat16: the race with OpenVINO's default precision, and training under autocast.

OpenVINO's default is bfloat16 where the CPU has instructions for it, and else float32.
"""

import copy
import gc
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import models
from benchmarks.peers import OPENVINO, Forms, fastest_form
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import (
    EAGER,
    FROZEN,
    INDUCTOR,
    LIVE,
    Compiled,
    capture_firesteel,
    compile_with,
    require_agreement,
    require_native_calls,
)
from benchmarks.timing import take_turns
from benchmarks.training import models as training_models
from benchmarks.workload import Workload, relative_error

# Random weights amplify each rounding, so a contestant is judged by autocast's error: beyond so
# many times that, its answer is another answer.
MOST_AUTOCAST_ERRORS = 2

INFERENCE = (
    Column(FROZEN, "float32"),
    Column("precision", "precision=bfloat16"),
    Column(OPENVINO, "OpenVINO's default"),
    Column("lead", "vs OpenVINO", RATIO, averaged=True),
    Column("gain", "vs float32", RATIO, averaged=True),
    Column("error", "error", "{:.4f}"),
    Column("autocast_error", "autocast's", "{:.4f}"),
    Column("peer_error", "OpenVINO's", "{:.4f}"),
)
TWINS = (
    Column(FROZEN, "float32"),
    Column("twin", "bfloat16 model"),
    Column("gain", "vs float32", RATIO, averaged=True),
    Column("error", "error", "{:.4f}"),
    Column("eager_error", "eager's", "{:.4f}"),
)
TRAINING = (
    Column(EAGER, "eager"),
    Column(INDUCTOR, "Inductor"),
    Column(LIVE, "Firesteel"),
    Column("speedup", "vs the faster", RATIO, averaged=True),
    Column("error", "gradient error", "{:.3f}"),
    Column("eager_error", "eager's", "{:.3f}"),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, (OPENVINO,))
    rows = ((name, _race(name, request)) for name in request.models)
    return tabulate("bfloat16 precision, frozen, ms per call", INFERENCE, rows)


def run_twins(request: Request) -> Rows:
    request = request.among(models.MODELS, ())
    rows = ((name, _twins(name, request)) for name in request.models)
    return tabulate("bfloat16 models, frozen, ms per call", TWINS, rows)


def run_training(request: Request) -> Rows:
    request = request.among(training_models.MODELS, (INDUCTOR, LIVE))
    rows = ((name, _train(name, request)) for name in request.models)
    return tabulate("Training under autocast, ms per forward and backward step", TRAINING, rows)


def _error(actual: list[Tensor], expected: list[Tensor]) -> float:
    return relative_error([x.to(y.dtype) for x, y in zip(actual, expected, strict=True)], expected)


def _require_near(who: str, error: float, autocast_error: float) -> float:
    if not error <= MOST_AUTOCAST_ERRORS * autocast_error:
        raise RuntimeError(f"{who} is {error:.3f} from float32, and eager {autocast_error:.3f}")
    return error


def _frozen(workload: Workload, precision: str = "float32") -> Compiled:
    with require_native_calls():
        return capture_firesteel(workload, freeze=True, fullgraph=True, precision=precision)


def _with_float32(name: str) -> tuple[Workload, list[Tensor], dict[str, Callable[[], Any]]]:
    gc.collect()
    workload = models.load(name)
    expected = workload.run()
    compiled = _frozen(workload)
    require_agreement(f"float32 {name}", compiled.outputs, expected)
    return workload, expected, {FROZEN: partial(workload.run, compiled.model)}


def _race(name: str, request: Request) -> Row:
    workload, expected, calls = _with_float32(name)
    with torch.autocast("cpu", torch.bfloat16):
        autocast_error = _error(workload.run(), expected)
    compiled = _frozen(workload, "bfloat16")
    calls["precision"] = partial(workload.run, compiled.model)
    error = _require_near(name, relative_error(compiled.outputs, expected), autocast_error)
    row = {"error": error, "autocast_error": autocast_error}
    if OPENVINO in request.compilers:
        tolerance = MOST_AUTOCAST_ERRORS * autocast_error
        row[OPENVINO] = row["peer_error"] = row["lead"] = math.nan
        if call := fastest_form(OPENVINO, Forms(workload), expected, tolerance, exact=False):
            calls[OPENVINO] = call
            row["peer_error"] = relative_error(call(), expected)
    row |= take_turns(calls, request.rounds)
    add_ratio(row, "lead", OPENVINO, "precision")
    add_ratio(row, "gain", FROZEN, "precision")
    return row


def _twins(name: str, request: Request) -> Row:
    workload, expected, calls = _with_float32(name)

    def narrow(x: Tensor) -> Tensor:
        return x.bfloat16() if x.is_floating_point() else x

    keywords = {key: narrow(value) for key, value in workload.kwargs.items()}
    model = copy.deepcopy(workload.model).bfloat16()
    twin = Workload(model, tuple(map(narrow, workload.args)), keywords)
    eager_error = _error(twin.run(), expected)
    compiled = _frozen(twin)
    calls["twin"] = partial(twin.run, compiled.model)
    error = _require_near(name, _error(compiled.outputs, expected), eager_error)
    row = take_turns(calls, request.rounds) | {"error": error, "eager_error": eager_error}
    add_ratio(row, "gain", FROZEN, "twin")
    return row


class _UnderAutocast(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return self.model(*inputs)


def _train(name: str, request: Request) -> Row:
    torch.compiler.reset()
    gc.collect()
    exact = training_models.load(name)
    training = replace(exact, model=_UnderAutocast(exact.model))

    def all_gradients(results: list[Tensor]) -> list[Tensor]:
        return [torch.cat([gradient.flatten() for gradient in results[1:]])]

    expected = all_gradients(exact.run())
    row = {"eager_error": _error(all_gradients(training.run()), expected)}
    calls = {EAGER: partial(training.run)}
    for compiler in request.compilers:
        compiled = compile_with(compiler, training)
        error = _error(all_gradients(compiled.outputs), expected)
        _require_near(f"{compiler} on {name}", error, row["eager_error"])
        calls[compiler] = partial(training.run, compiled.model)
        if compiler == LIVE:
            row["error"] = error
    row |= take_turns(calls, request.rounds)
    if LIVE in calls:
        row["speedup"] = min(row[peer] for peer in calls if peer != LIVE) / row[LIVE]
    return row
