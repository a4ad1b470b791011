"""The torch.compile backend. PyTorch finds it by the name "firesteel" through an entry point."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from firesteel import _fallback
from firesteel._diagnostics import quantize
from firesteel._lowering.pipeline import Pipeline
from firesteel._settings import Settings, read_settings
from firesteel._statistics import compiling, totals
from firesteel._tracing.screening import needs_gradients, screen
from firesteel._training.routes import GeneralRouteError, check_graph

__all__ = ["compile_graph"]


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. docs/torch-compile.md describes the modes and options."""
    return compile_with(module, example_inputs, read_settings(mode, options))


def compile_with(
    module: GraphModule, example_inputs: Sequence[object], settings: Settings
) -> Callable[..., Any]:
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fake_mode is None:
        raise RuntimeError('Firesteel takes its graphs from torch.compile(f, backend="firesteel")')
    settings = quantize.unless_training(module, settings)
    with compiling(f"graph {totals.graphs + 1}", settings), quantize.watched(module, settings):
        pipeline = Pipeline(settings, context.fake_mode.shape_env or ShapeEnv())
        try:
            run = _compile(module, example_inputs, pipeline)
        except _fallback.NotCompilableError as error:
            _fallback.accept([error.fallback], settings.fallback)
            run = module.forward
    totals.graphs += 1
    return run


# torch.compiler.reset() calls this.
compile_graph.reset = _fallback.forget_notices  # type: ignore[attr-defined]


def _compile(
    module: GraphModule, example_inputs: Sequence[object], pipeline: Pipeline
) -> Callable[..., Any]:
    screen(module)
    training = needs_gradients(module)
    try:
        check_graph(module, training)
        if training and pipeline.settings.autodiff == "torch":
            raise GeneralRouteError("the options say so")
        return pipeline.compile(module, training)
    except GeneralRouteError as reason:
        if "route" in pipeline.settings.log_topics:
            print(f"firesteel: a graph goes through AOTAutograd: {reason}", file=sys.stderr)

    from firesteel._training.general_route import compile_generally

    return compile_generally(module, example_inputs, pipeline)
