"""Runs the steps of a segment in eager PyTorch, and measures how far another result is from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from firesteel._checking.ties import STABLE
from firesteel._tracing.control_flow import STRUCTURED
from firesteel._tracing.tape import Call, Literal, Slot, Symbolic, leaves, map_leaves

# Anything larger is a mask's stand-in for infinity, and says nothing of the other values' scale.
_LARGEST_VALUE = 1e30


@dataclass
class Replay:
    values: dict[Slot | Symbolic, Tensor]
    """The inputs, and then every result. A run-time float or bool is a tensor without axes."""
    sizes: dict[Any, Any]
    """The segment's parameters by their expressions, and then the numbers that the steps find."""
    is_exact: bool = False
    """Whether it computes every float in float64."""

    def integer(self, expression: Any) -> int:
        return int(sympy.sympify(expression.xreplace(self.sizes)))

    def tensor(self, name: Slot | Symbolic) -> Tensor:
        if isinstance(name, Slot) or name in self.values:
            return self.values[name]
        dtype = torch.float64 if name.kind is float else torch.bool
        return torch.scalar_tensor(self._real(name), dtype=dtype)

    def run(self, steps: Iterable[Call | Literal]) -> None:
        for step in steps:
            if isinstance(step, Literal):
                self.values[step.result] = self.widened(step.value.clone())
                continue
            args, kwargs = map_leaves(self._real, (step.args, step.kwargs))
            with torch.set_grad_enabled(torch.is_grad_enabled() and not step.no_grad):
                may_tie = step.operator in STABLE and args[0].dim() > 0
                function = STABLE[step.operator] if may_tie else step.operator
                if step.bodies:
                    casts = torch.autocast("cpu", step.autocast, step.autocast is not None)
                    function = casts(STRUCTURED[step.operator.name()])
                result = function(*args, **kwargs)
                for symbol, binding in (step.bindings or {}).items():
                    self.sizes[symbol] = sympy.sympify(
                        eval(binding.code("result"), {"result": result})
                    )
                for slot, tensor in zip(leaves(step.result), leaves(result), strict=False):
                    if type(slot) is Slot and slot not in step.reads:
                        is_fresh = all(slot.storage is not read.storage for read in step.reads)
                        self.values[slot] = self._fresh(step, slot, tensor) if is_fresh else tensor

    def widened(self, tensor: Tensor) -> Tensor:
        return tensor.to(_widest(tensor.dtype)) if self.is_exact else tensor

    def laid_out(self, tensor: Tensor, slot: Slot) -> Tensor:
        """With the strides that were traced, which views and compiled code rely on."""
        strides = self._real_sizes(slot.meta.strides)
        if tensor.stride() == strides or slot.meta.is_expanded or tensor.dim() != len(strides):
            return tensor
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

    def _fresh(self, call: Call, slot: Slot, tensor: Tensor) -> Tensor:
        if "empty" in call.operator.name():
            tensor.zero_()  # As compiled code has it.
        return self.laid_out(self.widened(tensor), slot)

    def _real_sizes(self, sizes: tuple[Any, ...]) -> tuple[int, ...]:
        return tuple(map(self._real, sizes))

    def _real(self, value: Any) -> Any:
        if type(value) is Slot:
            return self.values[value]
        if type(value) is Symbolic:
            if value in self.values:
                return self.values[value].item()
            given = {
                name.expression: sympy.sympify(tensor.item())
                for name, tensor in self.values.items()
                if type(name) is Symbolic
            }
            return value.kind(sympy.sympify(value.expression.xreplace(given | self.sizes)))
        if self.is_exact and isinstance(value, torch.dtype):
            return _widest(value)
        return value


def _widest(dtype: torch.dtype) -> torch.dtype:
    is_inexact = dtype.is_floating_point or dtype.is_complex
    return torch.promote_types(dtype, torch.float64) if is_inexact else dtype


def copy_with_layout(tensor: Tensor) -> Tensor:
    """Unlike clone, it keeps gaps and the offset."""
    storage = tensor.untyped_storage().clone()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(storage, *layout)


def errors_of(actual: Tensor, expected: Tensor) -> Tensor:
    """For each element. Floats are held against their own size plus the tensor's typical one.

    An integer that differs, or a NaN or an infinity on one side alone, has an infinite error.
    """
    if actual.is_complex():
        parts = (torch.view_as_real(tensor.resolve_conj()) for tensor in (actual, expected))
        return errors_of(*parts).amax(-1)
    if not actual.is_floating_point():
        return torch.where(actual == expected, 0.0, math.inf)
    actual, expected = actual.double(), expected.double()
    sizes = expected.abs()
    typical = sizes[sizes < _LARGEST_VALUE].mean().nan_to_num(0.0)
    errors = (actual - expected).abs() / (sizes + typical).clamp_min(torch.finfo().tiny)
    agree = (actual == expected) | (actual.isnan() & expected.isnan())
    return torch.where(agree, 0.0, errors.nan_to_num(math.inf, math.inf))


def largest_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    return float(errors_of(actual, expected).max()) if actual.numel() else 0.0


def describe_difference(actual: Tensor, expected: Tensor, tolerance: float) -> str:
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, where eager's has {list(expected.shape)}"
    errors = errors_of(actual, expected)
    worst = tuple(int(axis) for axis in torch.unravel_index(errors.argmax(), errors.shape))
    return (
        f"differs in {int((errors > tolerance).sum())} of {errors.numel()} elements; "
        f"at {list(worst)} it is {actual[worst].item():.7g}, "
        f"where eager has {expected[worst].item():.7g}"
    )
