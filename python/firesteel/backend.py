"""The torch.compile backend. PyTorch finds it by the name "firesteel" through an entry point."""

import functools
import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from firesteel import _fallback
from firesteel._partition import Stage, partition
from firesteel._runner import build_runner
from firesteel._screening import screen
from firesteel._settings import Settings, read_settings
from firesteel._statistics import timed_stage, totals
from firesteel._tape import HostCall, MispredictionError, Tape
from firesteel._trace import trace

__all__ = ["compile_graph"]


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. docs/torch-compile.md describes the modes and options."""
    start, stages_before = time.perf_counter(), dict(totals.stage_seconds)
    settings = read_settings(mode, options)
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fake_mode is None:
        raise RuntimeError('Firesteel takes its graphs from torch.compile(f, backend="firesteel")')
    shape_env = context.fake_mode.shape_env or ShapeEnv()
    try:
        fake_mode = FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)
        with _collector_paused():
            run = _compile(module, settings, fake_mode, is_body=False)
    finally:
        seconds = time.perf_counter() - start
        totals.compile_seconds += seconds
    totals.graphs += 1
    if "time" in settings.log_topics:
        _print_times(seconds, stages_before)
    return run


# torch.compiler.reset() calls this.
compile_graph.reset = _fallback.forget_notices  # type: ignore[attr-defined]


def _compile(
    module: GraphModule, settings: Settings, fake_mode: FakeTensorMode, is_body: bool
) -> Callable[..., Any]:
    @functools.cache
    def compile_body(body: GraphModule) -> Callable[..., Any]:
        return _compile(body, settings, fake_mode, is_body=True)

    def lower(predict: bool) -> tuple[Tape, list[Stage]]:
        with timed_stage("trace"):
            tape = trace(module, fake_mode, compile_body, predict)
        with timed_stage("lower"):
            return tape, partition(tape, fake_mode.shape_env, settings.freeze)

    try:
        if not is_body:
            screen(module)
        try:
            tape, stages = lower(predict=True)
        except MispredictionError:
            tape, stages = lower(predict=False)
    except _fallback.NotCompilableError as error:
        _fallback.accept([error.fallback], settings.fallback)
        return module.forward
    fallbacks = [s.fallback for s in stages if isinstance(s, HostCall) and s.fallback is not None]
    _fallback.accept(fallbacks, settings.fallback)
    try:
        with timed_stage("wrap"):
            return build_runner(tape, stages, settings, module, is_body)
    except NotImplementedError as error:
        refusal = _fallback.Fallback("a graph", str(error), _fallback.Origin())
        _fallback.accept([refusal], settings.fallback)
        return module.forward


@contextmanager
def _collector_paused() -> Iterator[None]:
    # With a model's libraries loaded, one full collection takes longer than all our tracing.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _print_times(seconds: float, before: Mapping[str, float]) -> None:
    lines = [f"firesteel: graph {totals.graphs} compiled in {seconds * 1e3:.1f} ms"]
    for stage, total in totals.stage_seconds.items():
        if spent := total - before.get(stage, 0.0):
            lines.append(f"{spent * 1e3:10.1f} ms  {stage}")
    print("\n".join(lines), file=sys.stderr)
