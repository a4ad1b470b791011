"""Dynamo's symbolic numbers in the terms of one recorder.

A symbol is either given to each call or found by it. Python works out what depends on given symbols
alone, so that arithmetic is exactly its own.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._tracing.metadata import DTYPES
from firesteel._tracing.tape import Binding, Integer, Slot, Symbolic

_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1
# A size that depends on the data has no example. This only chooses schedules.
_UNKNOWN_SIZE_HINT = 64
# In older releases Dynamo's guards let an index pass the end of its axis.
_GUARDS_INDICES = _torch.RELEASE >= (2, 14)

_DTYPE_OF = {bool: torch.bool, int: torch.int64, float: torch.float64}
_ONE = _core.Size(1)

# By the names of SymPy's classes.
_RELATIONS: dict[str, Callable[[_core.Size, _core.Size], _core.Size]] = {
    "Equality": lambda a, b: a.is_equal(b),
    "Unequality": lambda a, b: _ONE - a.is_equal(b),
    "LessThan": lambda a, b: a.is_at_most(b),
    "GreaterThan": lambda a, b: b.is_at_most(a),
    "StrictLessThan": lambda a, b: _ONE - b.is_at_most(a),
    "StrictGreaterThan": lambda a, b: _ONE - a.is_at_most(b),
}
_CONNECTIVES = {"And": _core.Size.min, "Or": _core.Size.max}
_FLOAT_OPERATORS = {
    "Add": "add.Tensor",
    "Mul": "mul.Tensor",
    "Equality": "eq.Tensor",
    "Unequality": "ne.Tensor",
    "LessThan": "le.Tensor",
    "GreaterThan": "ge.Tensor",
    "StrictLessThan": "lt.Tensor",
    "StrictGreaterThan": "gt.Tensor",
}
_LOGICAL_OPERATORS = {"And": "logical_and.default", "Or": "logical_or.default"}


class NeedsPythonError(NotImplementedError):
    """Only Python can work a number out, so it must be found by an earlier segment."""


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


def apply(recorder: _core.Recorder, name: str, *args: object, **kwargs: object) -> _core.Tensor:
    """Records an ATen operator that the tape does not have."""
    [result] = recorder.call(f"aten.{name}", list(args), kwargs, [], "", False)
    assert result is not None
    return result


class Numbers:
    def __init__(
        self,
        recorder: _core.Recorder,
        shape_env: Any,
        inputs: list[Slot | Symbolic],
        hints: dict[Any, int],
    ) -> None:
        """It appends to `inputs`. The segments of a graph share `hints`, for the found symbols."""
        self.parameters: list[Any] = []
        self.found: dict[Any, _core.Size | _core.Tensor] = {}
        """An integer's size, or a float's tensor."""
        self._recorder, self._shape_env = recorder, shape_env
        self._inputs, self._hints = inputs, hints
        self._sizes: dict[Any, _core.Size] = {}
        self._given_sizes: dict[Any, _core.Size] = {}
        self._given_tensors: dict[Symbolic, _core.Tensor] = {}
        self._unguarded: set[_core.Size] = set()

    def argument(self, value: Symbolic) -> object:
        return self.integer(value) if value.kind is int else self._recorder.item(self.tensor(value))

    def integer(self, value: Integer) -> int | _core.Size:
        return self._size(value.expression) if isinstance(value, Symbolic) else value

    def tensor(self, value: Symbolic | float) -> _core.Tensor:
        """Without axes, and of the widest dtype of its kind."""
        if isinstance(value, Symbolic):
            return self._tensor(value.expression, value.kind)
        return self._scalar(value, type(value))

    def truth(self, expression: Any) -> _core.Size | None:
        """None unless it only compares integers."""
        if type(expression) is _core.Size:
            return self._size(expression)
        name, operands = type(expression).__name__, expression.args
        if name in _RELATIONS and all(operand.is_integer for operand in operands):
            return _RELATIONS[name](*map(self._size, operands))
        if name not in (*_CONNECTIVES, "Not"):
            return None
        truths = [truth for truth in map(self.truth, operands) if truth is not None]
        if len(truths) < len(operands):
            return None
        return _ONE - truths[0] if name == "Not" else functools.reduce(_CONNECTIVES[name], truths)

    def find(self, symbol: Any, binding: Binding, tensor: _core.Tensor, source: str) -> None:
        """A number comes as the one element of `tensor`."""
        self._sizes.clear()
        if binding.part == "":
            dtype = DTYPES[_DTYPE_OF[int if symbol.is_integer else float]]
            tensor = apply(self._recorder, "detach.default", tensor)
            tensor = apply(self._recorder, "_to_copy.default", tensor, dtype=dtype)
            tensor = apply(self._recorder, "reshape.default", tensor, [])
            if not symbol.is_integer:
                self.found[symbol] = tensor
                return
            low, high = self._bounds(symbol * binding.scale + binding.shift)
            size = self._recorder.find_size(tensor, low, high, _UNKNOWN_SIZE_HINT, source)
        elif binding.part == "shape":
            size = tensor.shape[binding.axis]
        elif (layout := tensor.layout) is not None:
            size = layout[0][binding.axis] if binding.part == "stride" else layout[1]
        else:
            raise NotImplementedError("the layout of its result depends on the data")
        size = self.found[symbol] = (size - _core.Size(binding.shift)) // _core.Size(binding.scale)
        self._hints[symbol] = size.hint

    def knows(self, symbol: Any) -> bool:
        return symbol in self.found or symbol in self._given_sizes

    def is_unguarded(self, size: _core.Size) -> bool:
        """Whether it depends on a given symbol for which Dynamo's guards cannot be relied on."""
        return not self._unguarded.isdisjoint(size.free_symbols)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is found inside is forgotten afterwards."""
        outer = dict(self.found)
        try:
            yield
        finally:
            self.forget_all_but(outer)

    def forget_all_but(self, found: dict[Any, _core.Size | _core.Tensor]) -> None:
        self.found = found
        self._sizes.clear()

    def _is_given(self, expression: Any) -> bool:
        return not self.found or expression.free_symbols.isdisjoint(self.found)

    def _scalar(self, number: object, kind: type) -> _core.Tensor:
        return apply(self._recorder, "scalar_tensor.default", number, dtype=DTYPES[_DTYPE_OF[kind]])

    def _tensor(self, expression: Any, kind: type) -> _core.Tensor:
        if kind is int or (kind is float and getattr(expression, "is_integer", False)):
            return self._scalar(self._size(expression), kind)
        if not expression.free_symbols:
            return self._scalar(kind(expression), kind)
        if self._is_given(expression):
            return self._input(Symbolic(expression, kind, None))
        if isinstance(found := self.found.get(expression), _core.Tensor):
            return found
        if kind is bool and (truth := self.truth(expression)) is not None:
            return self._scalar(truth, bool)

        name, operands = type(expression).__name__, expression.args
        if name == "ToFloat":
            return self._tensor(operands[0], float)
        # Python raises for a division by zero.
        is_division = name in ("FloatTrueDiv", "IntTrueDiv") and operands[1].is_Number
        overload = (
            "div.Tensor" if is_division else (_FLOAT_OPERATORS | _LOGICAL_OPERATORS).get(name)
        )
        if overload is None:
            raise NeedsPythonError(f"Python has to work out {expression}")
        inner = bool if name in _LOGICAL_OPERATORS else float
        tensors = [self._tensor(operand, inner) for operand in operands]
        return functools.reduce(functools.partial(apply, self._recorder, overload), tensors)

    def _input(self, value: Symbolic) -> _core.Tensor:
        if value not in self._given_tensors:
            description = _core.Description(DTYPES[_DTYPE_OF[value.kind]], (), (), 0, False)
            self._given_tensors[value] = self._recorder.input(description, False)
            self._inputs.append(value)
        return self._given_tensors[value]

    def _size(self, expression: Any) -> _core.Size:
        if type(expression) is _core.Size:
            return self._captured_size(expression)
        if expression not in self._sizes:
            self._sizes[expression] = self._translate(expression)
        return self._sizes[expression]

    def _captured_size(self, size: _core.Size) -> _core.Size:
        """From firesteel.compile, whose given symbols are numbered for the whole tape."""
        self._declare(size.symbols_needed)
        if not size.is_found:
            return size
        own: dict[Any, Any] = {}
        for symbol in sorted((s for s in size.free_symbols if s.is_found), key=str):
            if not self.knows(symbol):  # An earlier stage has found it.
                self._declare(len(self._shape_env.symbols))
                hint = self._hints.get(symbol, _UNKNOWN_SIZE_HINT)
                self._given_sizes[symbol] = self._recorder.parameter(0, _INT64_MAX, hint)
                self._unguarded.add(self._given_sizes[symbol])
                self.parameters.append(symbol)
            own[symbol] = self.found.get(symbol, self._given_sizes.get(symbol))
        return size.replace(own)

    def _declare(self, count: int) -> None:
        for symbol in self._shape_env.symbols[len(self.parameters) : count]:
            self._recorder.parameter(_INT64_MIN, _INT64_MAX, symbol.hint)
            self.parameters.append(symbol)

    def _translate(self, expression: Any) -> _core.Size:
        if expression.is_Integer and _INT64_MIN <= int(expression) <= _INT64_MAX:
            return _core.Size(int(expression))
        if isinstance(found := self.found.get(expression), _core.Size):
            return found
        operands = expression.args
        is_cast = expression.is_Piecewise and [value for value, _ in operands] == [1, 0]
        if is_cast and (truth := self.truth(operands[0][1])) is not None:
            return truth
        if not expression.is_Piecewise and all(operand.is_integer for operand in operands):
            if type(expression) in _folds():
                fold, sizes = _folds()[type(expression)], list(map(self._size, operands))
                if fold in (operator.floordiv, operator.mod) and not sizes[1].is_constant:
                    is_nonzero = _ONE - sizes[1].is_equal(_core.Size(0))
                    self._recorder.require(is_nonzero, "of a division: the divisor is zero")
                return functools.reduce(fold, sizes)
            is_power = expression.is_Pow or isinstance(expression, _torch.PowByNatural)
            if is_power and operands[1].is_Integer and operands[1] > 0:
                return functools.reduce(operator.mul, [self._size(operands[0])] * int(operands[1]))
        if not self._is_given(expression):
            raise NeedsPythonError(f"Python has to work out {expression}")
        if expression not in self._given_sizes:
            self._given_sizes[expression] = self._parameter(expression)
        return self._given_sizes[expression]

    def _parameter(self, expression: Any) -> _core.Size:
        """A symbol, or an expression that only Python can evaluate, such as int(s0 * 1.5)."""
        low, high = self._bounds(expression)
        example = expression.xreplace(self._shape_env.backed_var_to_val)
        is_unguarded = bool(getattr(example, "free_symbols", None))
        hint = self._hints.get(expression, _UNKNOWN_SIZE_HINT) if is_unguarded else int(example)
        self.parameters.append(expression)
        size = self._recorder.parameter(low, high, max(low, min(high, hint)))
        if is_unguarded or not _GUARDS_INDICES:
            self._unguarded.add(size)
        return size

    def _bounds(self, expression: Any) -> tuple[int, int]:
        bounds = self._shape_env.bound_sympy(expression)
        low, high = (
            int(max(_INT64_MIN, min(_INT64_MAX, end))) for end in (bounds.lower, bounds.upper)
        )
        return low, high
