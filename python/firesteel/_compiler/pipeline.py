"""From one FX graph to a Python function: trace, partition, compile the segments, wrap."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from firesteel import _fallback, _torch
from firesteel._compiler import quantization_notices
from firesteel._compiler.runner import build_runner
from firesteel._lowering.partition import Stage, fallbacks_of, partition
from firesteel._settings import Settings
from firesteel._statistics import compiling, timed_stage, totals
from firesteel._torch import FakeTensorMode, ShapeEnv
from firesteel._tracing.list_arguments import compile_unpacked, takes_list
from firesteel._tracing.metadata import compiling_for
from firesteel._tracing.screening import needs_gradients, screen
from firesteel._tracing.tape import MispredictionError, Tape
from firesteel._tracing.trace import trace
from firesteel._training.routes import NeedsAotAutogradError, check_graph, check_stages, check_tape

Runner = Callable[..., Any]


def compile_with(
    module: GraphModule, example_inputs: Sequence[object], settings: Settings
) -> Runner:
    context = _torch.TracingContext.try_get()
    if context is None or context.fake_mode is None:
        raise RuntimeError('Firesteel takes its graphs from torch.compile(f, backend="firesteel")')
    if takes_list(module):
        compile_graph = functools.partial(compile_with, settings=settings)
        return compile_unpacked(module, example_inputs, compile_graph)
    settings = quantization_notices.unless_training(needs_gradients(module), settings)
    continues = getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False)
    with (
        compiling(f"graph {totals.graphs + 1}", settings),
        quantization_notices.watched(settings, continues),
    ):
        pipeline = _Pipeline(settings, context.fake_mode.shape_env or ShapeEnv())
        try:
            run = pipeline.compile_whole(module, example_inputs)
        except _fallback.NotCompilableError as error:
            _fallback.accept([error.fallback], settings.fallback)
            run = module.forward
    totals.graphs += 1
    return run


class _Pipeline:
    """Compiles one of Dynamo's graphs, and the graphs that are part of it or derived from it."""

    def __init__(self, settings: Settings, shape_env: ShapeEnv) -> None:
        self.settings = settings
        self._mode = FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)

    def compile_whole(self, module: GraphModule, example_inputs: Sequence[object]) -> Runner:
        """Chooses the route. Raises NotCompilableError."""
        with compiling_for(self.settings.device):
            screen(module)
        training = needs_gradients(module)
        try:
            check_graph(module, training)
            if training and self.settings.autodiff == "torch":
                raise NeedsAotAutogradError("the options say so")
            return self.compile(module, training)
        except NeedsAotAutogradError as reason:
            if "route" in self.settings.log_topics:
                print(f"firesteel: a graph goes through AOTAutograd: {reason}", file=sys.stderr)

        from firesteel._training.aot_autograd import compile_through_aot_autograd

        return compile_through_aot_autograd(
            module, example_inputs, self.compile_part, self.settings, training
        )

    def compile(self, module: GraphModule, training: bool = False) -> Runner:
        """Raises NotCompilableError, and if `training` also NeedsAotAutogradError."""
        try:
            tape, stages = self._lower(module, training, predict=True)
        except MispredictionError:
            tape, stages = self._lower(module, training, predict=False)
        _fallback.accept(fallbacks_of(stages), self.settings.fallback)
        try:
            with timed_stage("wrap"):
                return build_runner(tape, stages, self.settings, module)
        except NotImplementedError as error:
            if training:
                raise NeedsAotAutogradError(str(error)) from error
            refusal = _fallback.Fallback("a graph", str(error), _fallback.Origin())
            raise _fallback.NotCompilableError(refusal) from error

    def compile_part(self, module: GraphModule) -> Runner:
        """For a graph that needs no gradients. If it cannot be compiled, it runs in PyTorch."""
        try:
            return self.compile(module)
        except _fallback.NotCompilableError as error:
            _fallback.accept([error.fallback], self.settings.fallback)
            return module.forward

    def _lower(
        self, module: GraphModule, training: bool, predict: bool
    ) -> tuple[Tape, list[Stage]]:
        with timed_stage("trace"), compiling_for(self.settings.device):
            tape = trace(module, self._mode, self.compile_part, training, predict)
            if training:
                check_tape(tape)
        with timed_stage("lower"):
            stages = partition(tape, self._mode.shape_env, self.settings)
        if training:
            check_stages(stages)
        return tape, stages
