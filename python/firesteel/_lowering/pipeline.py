"""From one FX graph to a Python function: trace, partition, compile the segments, wrap."""

from collections.abc import Callable
from typing import Any

from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from firesteel import _fallback
from firesteel._execution.runner import build_runner
from firesteel._lowering.partition import Stage, partition
from firesteel._settings import Settings
from firesteel._statistics import timed_stage
from firesteel._tracing.tape import HostCall, MispredictionError, Tape
from firesteel._tracing.trace import trace
from firesteel._training.routes import GeneralRouteError, check_stages, check_tape

Runner = Callable[..., Any]


class Pipeline:
    """Compiles one of Dynamo's graphs, and the graphs that are part of it or derived from it."""

    def __init__(self, settings: Settings, shape_env: ShapeEnv) -> None:
        self.settings = settings
        self._mode = FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)

    def compile(self, module: GraphModule, training: bool = False) -> Runner:
        """Raises NotCompilableError, and if `training` also GeneralRouteError."""
        try:
            tape, stages = self._lower(module, training, predict=True)
        except MispredictionError:
            tape, stages = self._lower(module, training, predict=False)
        fallbacks = [s.fallback for s in stages if isinstance(s, HostCall) and s.fallback]
        _fallback.accept(fallbacks, self.settings.fallback)
        try:
            with timed_stage("wrap"):
                return build_runner(tape, stages, self.settings, module)
        except NotImplementedError as error:
            if training:
                raise GeneralRouteError(str(error)) from error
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
        with timed_stage("trace"):
            tape = trace(module, self._mode, self.compile_part, training, predict)
            if training:
                check_tape(tape)
        with timed_stage("lower"):
            stages = partition(tape, self._mode.shape_env, self.settings.freeze)
        if training:
            check_stages(stages)
        return tape, stages
