"""From a traced program to the native code that bounds it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from firesteel import _core
from firesteel._core import Tensor as Handle
from firesteel._core import bounds as _native
from firesteel._execution.native import Native, compile_native
from firesteel._settings import read_settings
from firesteel._statistics import compiling
from firesteel._tracing.metadata import DTYPES
from firesteel.bounds._trace import Layout, Program, Reference, Step, random_error

_KEPT_PROGRAMS = 64

Aten = Callable[..., Handle]


def _half_of(aten: Aten, joiner: str, function: str, x: Handle) -> Handle:
    both = aten(joiner, aten(function, x), aten(function, aten("neg.default", x)))
    return aten("mul.Tensor", both, 0.5)


def _asinh(aten: Aten, x: Handle) -> Handle:
    root = aten("sqrt.default", aten("add.Tensor", aten("mul.Tensor", x, x), 1))
    return aten("log.default", aten("add.Tensor", x, root))


# For the last digit's sake, the operator table builds these on the bits or the magnitude of x.
_SMOOTH_FORMS: dict[str, Aten] = {
    "aten.sinh.default": lambda aten, x: _half_of(aten, "sub.Tensor", "expm1.default", x),
    "aten.cosh.default": lambda aten, x: _half_of(aten, "add.Tensor", "exp.default", x),
    "aten.atanh.default": lambda aten, x: _half_of(aten, "sub.Tensor", "log1p.default", x),
    "aten.asinh.default": _asinh,
    "aten.log2.default": lambda aten, x: aten("div.Tensor", aten("log.default", x), math.log(2)),
    "aten.log10.default": lambda aten, x: aten("div.Tensor", aten("log.default", x), math.log(10)),
}


def _describe(layout: Layout) -> _core.Description:
    return _core.Description(DTYPES[layout.dtype], *layout[1:])


def _contiguous(dtype: _core.DType, shape: tuple[int, ...]) -> _core.Description:
    return _core.Description(dtype, shape, torch.empty(shape, device="meta").stride(), 0, False)


class _Replay:
    def __init__(self) -> None:
        self.recorder = _core.Recorder(DTYPES[torch.get_default_dtype()])
        self.handles: dict[Reference, Handle] = {}

    def input(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Handle:
        return self.recorder.input(_contiguous(DTYPES[dtype], shape), False)

    def aten(self, name: str, *arguments: object, source: str = "") -> Handle:
        [result] = self.recorder.call(f"aten.{name}", list(arguments), {}, [], source, False)
        assert result is not None
        return result

    def finish(self, program: Program) -> _core.Graph:
        """The variables must have their handles."""
        for reference, layout in program.data:
            self.handles[reference] = self.input(layout.dtype, layout.shape)
        for step in program.steps:
            for own, handle in zip(step.results, self._run(step), strict=False):
                if own is not None and handle is not None:
                    self.handles[own[0]] = handle
            if self.recorder.has_seed:
                raise random_error(f"{step.operator} at {step.source}")
        result = self.handles[program.result]
        shape = tuple(size.hint for size in result.shape)
        return self.recorder.finish([(result, _contiguous(result.dtype, shape))])

    def _run(self, step: Step) -> list[Handle | None]:
        if not _core.has_operator(step.operator):
            raise NotImplementedError(
                f"Taylor bounds have no rule for {step.operator} at {step.source}"
            )
        arguments = self._argument(step.arguments)
        expected = [own and _describe(own[1]) for own in step.results]
        if step.operator in _SMOOTH_FORMS and expected[0] is not None:
            aten = functools.partial(self.aten, source=step.source)
            return [_SMOOTH_FORMS[step.operator](aten, *arguments).stored_as(expected[0])]
        keywords = {name: self._argument(value) for name, value in step.keywords}
        return self.recorder.call(step.operator, arguments, keywords, expected, step.source, False)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Reference):
            return self.handles[value]
        if isinstance(value, tuple):
            return list(map(self._argument, value))
        if isinstance(value, torch.device | torch.layout | torch.memory_format):
            return str(value).removeprefix("torch.")
        return DTYPES.get(value, value) if isinstance(value, torch.dtype) else value


def _compile(graph: _core.Graph) -> Native:
    settings = read_settings(None, None)
    with compiling("bounds", settings):
        return compile_native(graph, settings)


@functools.lru_cache(maxsize=_KEPT_PROGRAMS)
def around_centre(program: Program, degree: int, for_values: bool) -> Native:
    """Takes the centre, the data and the ends of the region.

    `for_values` makes it hold PyTorch's rounded results too, and stay finite at a kink.
    """
    replay = _Replay()
    [centre] = program.variables
    replay.handles[Reference(0)] = replay.input(centre.dtype, centre.shape)
    return _compile(_native.transform(replay.finish(program), degree, for_values, for_values))


@functools.lru_cache(maxsize=_KEPT_PROGRAMS)
def along_line(program: Program) -> Native:
    """Quadratic bounds in the rate, with each variable at `start + rate * direction`.

    Takes the rate, each start and direction, the data and the ends of the region.
    """
    replay = _Replay()
    rate = replay.input(torch.float64, ())
    for number, layout in enumerate(program.variables):
        start, direction = (replay.input(layout.dtype, layout.shape) for _ in range(2))
        moved = replay.aten("add.Tensor", start, replay.aten("mul.Tensor", direction, rate))
        moved = replay.aten("type_as.default", moved, start)
        replay.handles[Reference(number)] = moved.stored_as(_describe(layout))
    return _compile(_native.transform(replay.finish(program), 2, True, False))


@functools.lru_cache(maxsize=_KEPT_PROGRAMS)
def at_points(variables: int, outputs: int, degree: int) -> Native:
    return _compile(_native.evaluator(variables, outputs, degree))
