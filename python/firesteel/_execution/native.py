"""Compiles one graph of primitives to something that Python can call."""

from collections.abc import Callable, Sequence
from typing import cast

import torch

from firesteel import _core
from firesteel._execution.gpu import GpuNative
from firesteel._execution.weights import frozen_weights
from firesteel._settings import Settings
from firesteel._statistics import timed_stage, totals

Native = Callable[[tuple[torch.Tensor, ...], Sequence[int]], Sequence[torch.Tensor]]
Callees = tuple[Callable[..., object], ...]


def compile_native(
    graph: _core.Graph, settings: Settings, callees: Callees = (), tells_sizes: bool = False
) -> Native:
    """With `tells_sizes`, the outputs end with a list of the parameters and the found sizes."""
    with timed_stage("driver"):
        in_detail = settings.observer is not None
        compiled = _core.compile(graph, settings, torch.get_num_threads(), in_detail)
        for stage, seconds in compiled.times:
            totals.stage_seconds[stage] += seconds
    totals.quantized_products += compiled.quantized_products
    totals.cache_hits += compiled.from_cache
    native: Native
    if settings.gpu is None:
        native = _core.NativeCall(graph, compiled, frozen_weights, callees, tells_sizes)
    else:
        with timed_stage("load PTX"):
            native = GpuNative(graph, compiled, settings.gpu)
    if settings.observer is not None:
        return cast("Native", settings.observer(graph, callees, compiled, native))
    return native
