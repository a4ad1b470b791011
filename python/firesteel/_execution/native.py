"""Compiles one graph of primitives to something that Python can call."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import cast

import torch

from firesteel import _core
from firesteel._execution.weights import PreparedWeights
from firesteel._settings import Settings
from firesteel._statistics import timed_stage, totals

Native = Callable[[tuple[torch.Tensor, ...], Sequence[int]], Sequence[torch.Tensor]]


def compile_native(graph: _core.Graph, settings: Settings) -> Native:
    with timed_stage("driver"):
        in_detail = settings.observer is not None
        compiled = _core.compile(graph, settings, torch.get_num_threads(), in_detail)
        for stage, seconds in compiled.times:
            totals.stage_seconds[stage] += seconds
    totals.quantized_products += compiled.quantized_products
    totals.cache_hits += compiled.from_cache
    weights = PreparedWeights(compiled) if compiled.prepared else None
    if settings.observer is not None:
        return cast("Native", settings.observer(graph, compiled, weights))
    report = None
    if "steps" in settings.log_topics:
        report = functools.partial(_print_steps, compiled.step_names)
    return _core.NativeCall(graph, compiled, weights, report)


def _print_steps(names: list[str], seconds: list[float]) -> None:
    lines = [f"firesteel: {len(names)} steps took {sum(seconds) * 1e3:.3f} ms"]
    for position, (name, spent) in enumerate(zip(names, seconds, strict=True)):
        lines.append(f"{position:6} {spent * 1e6:10.1f} us  {name}")
    print("\n".join(lines), file=sys.stderr)
