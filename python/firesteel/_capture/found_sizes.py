"""Sizes that depend on the data. Each is a symbol that the compiled call finds for itself."""

from typing import Any

import torch

from firesteel import _torch
from firesteel._capture.layouts import Predicted
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.recording import Recording
from firesteel._capture.sizes import Sizes
from firesteel._core import Size
from firesteel._tracing.tape import Binding, Call, Slot, Step, Symbolic, leaves, slots_in

Prediction = list[Predicted | None]

# The runtime's words for a found size that is not as a graph needs it.
BREACH = "the data breaks an assumption"


def is_new(size: Size, sizes: Sizes) -> bool:
    """Whether the call that gives this size has to find a part of it."""
    return size.is_found and any(s.is_found and s not in sizes.found for s in size.free_symbols)


def has_new_sizes(prediction: Prediction, sizes: Sizes) -> bool:
    return any(is_new(size, sizes) for result in prediction if result for size in result.shape)


def has_new_views(prediction: Prediction, sizes: Sizes) -> bool:
    """Whether the data says which part of an argument a result shows."""
    for result in prediction:
        if result is not None and result.base is not None:
            strides, offset = result.layout or ([], Size(0))
            if any(is_new(size, sizes) for size in (*result.shape, *strides, offset)):
                return True
    return False


class FoundSizes:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._sizes = recording, recording.sizes
        self._counts: dict[Slot, Size] = {}
        """By mask, so that x[mask] and y[mask] are known to be equally long."""

    def name(self, call: Call, prediction: Prediction, result: Any) -> Prediction:
        """`prediction` with a symbol of the tape for each new size. `call` gets their bindings."""
        is_single = isinstance(result, torch.Tensor)
        symbols: dict[Size, Size] = {}
        pairs = zip(prediction, [result] if is_single else result, strict=True)
        for position, (ours, real) in enumerate(pairs):
            for axis, (size, value) in enumerate(
                zip(ours.shape if ours else (), real.shape, strict=False)
            ):
                if size not in symbols and is_new(size, self._sizes):
                    binding = Binding(() if is_single else (position,), "shape", axis)
                    symbols[size] = self._symbol(call, binding, value)
        return [
            ours and ours._replace(shape=[symbols.get(size, size) for size in ours.shape])
            for ours in prediction
        ]

    def _symbol(self, call: Call, binding: Binding, value: int) -> Size:
        is_constant = self._recording.varying.isdisjoint(slot.storage for slot in call.reads)
        if is_constant and not any(
            type(leaf) is Symbolic for leaf in leaves((call.args, call.kwargs))
        ):
            return Size(value)
        mask = call.reads[-1]
        is_mask = mask.meta.dtype is torch.bool and not mask.storage.written
        if is_mask and mask in self._counts and self._counts[mask].hint == value:
            return self._counts[mask]  # Each run checks it.
        symbol = self._sizes.new_found(value)
        call.bindings = (call.bindings or {}) | {symbol: binding}
        if is_mask:
            self._counts[mask] = symbol
        return symbol


def checks_of_conditions(recording: Recording) -> list[tuple[int, Step]]:
    """What the Python has assumed of found sizes, each with its place among the steps."""
    sizes = recording.sizes
    finders = {
        symbol: (position, step)
        for position, step in enumerate(recording.steps)
        if isinstance(step, Call)
        for symbol in step.bindings or ()
    }
    checks: list[tuple[int, Step]] = []
    for truth in [truth for truth in sizes.conditions if truth.is_found]:
        involved = [finders[symbol] for symbol in truth.free_symbols if symbol.is_found]
        results = slots_in([call.result for _, call in involved])
        if not recording.random.isdisjoint(slot.storage for slot in results):
            # Trying one version after another would draw until one fits, and so bias the odds.
            raise ObstacleError("it reads a size that depends on random numbers")
        # Of a size that has been fixed, the call that finds it checks the value.
        if (left := sizes.resolve(truth)).is_found:
            arguments = Symbolic(left, bool, None), f"{BREACH} that the Python made of a size"
            check = Call(_torch.assert_scalar, arguments, {}, None, [], [], no_grad=True)
            checks.append((max(position for position, _ in involved) + 1, check))
        else:
            sizes.require(left)
    return checks
