"""A stretch of the tape that becomes one native call."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._lowering.int4_layout import int4_layout
from firesteel._torch import OpOverload
from firesteel._tracing.metadata import DTYPES
from firesteel._tracing.tape import (
    CPU,
    Call,
    Integer,
    Literal,
    Meta,
    Slot,
    Storage,
    Symbolic,
    leaves,
)

_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1
# A size that depends on the data has no example. This only chooses schedules.
_UNKNOWN_SIZE_HINT = 64

name_of: Callable[[OpOverload], str] = functools.cache(str)


@functools.cache
def _folds() -> dict[type, Callable[[_core.Size, _core.Size], _core.Size]]:
    import sympy  # It is slow to import, and fixed sizes do not need it.

    return {
        sympy.Add: operator.add,
        sympy.Mul: operator.mul,
        sympy.Max: _core.Size.max,
        sympy.Min: _core.Size.min,
        _torch.Max: _core.Size.max,
        _torch.Min: _core.Size.min,
        _torch.FloorDiv: operator.floordiv,
        _torch.CleanDiv: operator.floordiv,
        _torch.Mod: operator.mod,
        _torch.PythonMod: operator.mod,
    }


class Segment:
    """Wraps a Recorder, and keeps what to pass for each of its inputs and parameters."""

    def __init__(self, shape_env: Any, training: bool, device: torch.device = CPU) -> None:
        self._shape_env = shape_env
        self._training = training
        self.start_on(device)

    def start_on(self, device: torch.device) -> None:
        """Forgets all that it holds."""
        self.device = device
        self.handles: dict[Slot, _core.Tensor] = {}
        self.inputs: list[Slot | Symbolic] = []
        self.parameters: list[Any] = []
        self.outputs: list[Slot] = []
        self.roots: dict[Storage, set[Slot]] = {}
        """The inputs, by storage. The recorder takes them for distinct memory."""
        self.written: set[Storage] = set()
        self.computes = False
        """Whether it holds anything but views."""
        self.steps: list[Call | Literal] = []
        self.frozen: set[Slot] = set()
        self.taps: dict[Slot, int] = {}
        """The node of each. output_levels.py says what they are."""
        self.checkpoints: list[tuple[int, int]] = []
        """The values of `next_source` before and after each."""
        self._untapped: dict[Slot, _core.Tensor] = {}
        self._recorder = _core.Recorder(DTYPES[torch.get_default_dtype()])
        if device != CPU:
            self._recorder.keep_to_kernels()
        self._sizes: dict[Any, _core.Size] = {}
        self._numbers: dict[Symbolic, _core.RunTimeNumber] = {}
        self._descriptions: dict[tuple[Meta, bool], _core.Description] = {}

    def new_sibling(self) -> "Segment":
        """An empty segment over the same symbols."""
        return Segment(self._shape_env, self._training, self.device)

    @property
    def has_seed(self) -> bool:
        return self._recorder.has_seed

    @property
    def next_source(self) -> int:
        """The number that the graph's nodes from the next call will carry."""
        return _core.next_source(next(iter(self.handles.values()))) if self.handles else 1

    def add_input(self, slot: Slot, frozen: bool) -> None:
        self.handles[slot] = self._recorder.input(self._describe(slot.meta), frozen)
        self.inputs.append(slot)
        self.roots.setdefault(slot.storage, set()).add(slot)
        if frozen:
            self.frozen.add(slot)

    def add_literal(self, literal: Literal) -> None:
        value = literal.value.cpu().resolve_conj().resolve_neg().contiguous()
        data = ctypes.string_at(value.data_ptr(), value.nbytes) if value.nbytes else b""
        description = self._describe(literal.result.meta)
        self.handles[literal.result] = self._recorder.literal(description, data)
        self.steps.append(literal)

    def add_call(self, call: Call) -> None:
        """Every tensor argument must have a handle. Raises RuntimeError if the call is refused."""
        results = [call.result] if type(call.result) is Slot else list(leaves(call.result))
        if call.result is None:
            results = []
        storages = [slot.storage for slot in call.reads]
        expected = [
            self._describe(slot.meta, slot.storage in storages) if type(slot) is Slot else None
            for slot in results
        ]
        handles = self.lower(call, expected)
        made = {s: handle for s, handle in zip(results, handles, strict=False) if type(s) is Slot}
        for slot, handle in made.items():
            if handle is None:
                raise NotImplementedError("one of its results is not computed")
            is_live_view = call.is_view and slot.storage.written and slot.storage in storages
            if is_live_view and not handle.shares_memory_with(self.handles[call.reads[0]]):
                raise NotImplementedError("it makes such a view of a tensor that is written")
            self.handles[slot] = handle
        self.written.update(slot.storage for slot in call.writes)
        self.computes |= not call.is_view
        self.steps.append(call)

    def lower(
        self, call: Call, expected: list[_core.Description | None]
    ) -> list[_core.Tensor | None]:
        """With nothing `expected`, the operator table alone says what the results are like."""
        keywords = {name: self._argument(value) for name, value in call.kwargs.items()}
        if call.operator is _torch.product_of_int4_weights:
            keywords |= int4_layout()
        arguments = [self._argument(value) for value in call.args]
        no_grad = self._training and call.no_grad
        return self._recorder.call(
            name_of(call.operator), arguments, keywords, expected, call.origin.brief, no_grad
        )

    def assumptions(self) -> list[_core.Size]:
        """What the calls so far need of the symbols: each must be other than 0."""
        return self._recorder.assumptions()

    def add_tap(self, slot: Slot) -> None:
        """Nothing may write to its storage afterwards."""
        self._untapped[slot] = self.handles[slot]
        self.handles[slot], self.taps[slot] = _core.tap(self.handles[slot])

    def finish(self) -> tuple[_core.Graph, bool]:
        """The graph, and whether it takes a random seed after its other inputs."""
        handles = self.handles | self._untapped
        outputs = [(handles[slot], self._describe(slot.meta)) for slot in self.outputs]
        return self._recorder.finish(outputs), self._recorder.has_seed

    def _describe(self, meta: Meta, aliases: bool = False) -> _core.Description:
        description = self._descriptions.get((meta, aliases))
        if description is None:
            description = self._descriptions[meta, aliases] = _core.Description(
                DTYPES[meta.dtype],
                [self._integer(size) for size in meta.shape],
                [self._integer(stride) for stride in meta.strides],
                self._integer(meta.offset),
                aliases,
            )
        return description

    def _argument(self, value: Any) -> object:
        kind = type(value)
        if kind is Slot:
            return self.handles[value]
        if kind is list or kind is tuple:
            return [self._argument(item) for item in value]
        if kind is Symbolic:
            return self._integer(value) if value.kind is int else self._number(value)
        if kind is torch.dtype:
            return DTYPES.get(value, value)
        if kind in (torch.device, torch.layout, torch.memory_format):
            return str(value).removeprefix("torch.")
        return value

    def _number(self, value: Symbolic) -> _core.RunTimeNumber:
        # Python works out floats and truth values, so their arithmetic is exactly its own.
        if value not in self._numbers:
            dtype = torch.float64 if value.kind is float else torch.bool
            self._numbers[value] = self._recorder.number_input(DTYPES[dtype])
            self.inputs.append(value)
        return self._numbers[value]

    def _integer(self, value: Integer) -> int | _core.Size:
        return self._size(value.expression) if isinstance(value, Symbolic) else value

    def _size(self, expression: Any) -> _core.Size:
        if type(expression) is _core.Size:  # Its symbols are numbered for the whole tape.
            for symbol in self._shape_env.symbols[len(self.parameters) : expression.symbols_needed]:
                self._recorder.parameter(_INT64_MIN, _INT64_MAX, symbol.hint)
                self.parameters.append(symbol)
            return expression
        if expression not in self._sizes:
            self._sizes[expression] = self._translate(expression)
        return self._sizes[expression]

    def _translate(self, expression: Any) -> _core.Size:
        if expression.is_Integer and _INT64_MIN <= int(expression) <= _INT64_MAX:
            return _core.Size(int(expression))
        operands = expression.args
        if all(operand.is_integer for operand in operands):
            if type(expression) in _folds():
                return functools.reduce(_folds()[type(expression)], map(self._size, operands))
            is_power = expression.is_Pow or isinstance(expression, _torch.PowByNatural)
            if is_power and operands[1].is_Integer and operands[1] > 0:
                return functools.reduce(operator.mul, [self._size(operands[0])] * int(operands[1]))
        return self._parameter(expression)

    def _parameter(self, expression: Any) -> _core.Size:
        """A symbol, or an expression that only Python can evaluate, such as int(s0 * 1.5)."""
        bounds = self._shape_env.bound_sympy(expression)
        low, high = (
            int(max(_INT64_MIN, min(_INT64_MAX, end))) for end in (bounds.lower, bounds.upper)
        )
        example = expression.xreplace(self._shape_env.backed_var_to_val)
        hint = _UNKNOWN_SIZE_HINT if getattr(example, "free_symbols", None) else int(example)
        self.parameters.append(expression)
        return self._recorder.parameter(low, high, max(low, min(high, hint)))
