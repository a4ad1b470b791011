"""Sizes that become symbols, and what one capture assumes of them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from firesteel._core import Size
from firesteel._tracing.tape import Integer, Meta, Symbolic

# As under torch.compile. 0 and 1 change what broadcasting and contiguity mean.
_SMALLEST_SYMBOL = 2
_UNBOUNDED = 2**63 - 1
# Beyond the numbers that the operator table gives to the sizes which one call finds.
_FIRST_FOUND = 2**24 + 2**16


class SizeHistory:
    """Which numbers of each input have changed between the captures of one function."""

    def __init__(self) -> None:
        self._seen: dict[Any, list[int | None]] = {}

    def changes(self, place: Any, numbers: Sequence[int]) -> list[bool]:
        before = self._seen.get((place, len(numbers)), numbers)
        now = [old if old == new else None for old, new in zip(before, numbers, strict=True)]
        self._seen[place, len(numbers)] = now
        return [number is None for number in now]


def size_of(integer: Integer) -> Size:
    return integer.expression if isinstance(integer, Symbolic) else Size(integer)


def as_integer(size: Size) -> Integer:
    return size.hint if size.is_constant else Symbolic(size, int, None)


class Sizes:
    def __init__(self, on_fix: Callable[[int], None], lends_found: bool) -> None:
        """`on_fix` is told the value of each symbol that turns out to have no other.

        Without `lends_found`, Python gets no stand-in for a size that depends on the data.
        """
        self._on_fix, self._lends_found = on_fix, lends_found
        self.symbols: list[Size] = []
        """Those that the arguments give."""
        self.found: dict[Size, None] = {}
        """Those that the data gives. Their hints are today's values too."""
        self.conditions: dict[Size, None] = {}
        self.has_fixed_a_count = False
        """Whether it needs a found size to be today's, and that is unlikely to recur."""
        self._has_lent = False
        self.is_open = True
        """Once the capture has ended, every size is the number that it was."""
        self._by_hint: dict[int, Size] = {}
        self._fixed: dict[Size, Size] = {}
        """The value of each symbol that a condition leaves no other."""
        self._resolved: dict[Meta, Meta] = {}

    @property
    def has_symbols(self) -> bool:
        return bool(self.symbols or self.found)

    @property
    def has_stand_ins(self) -> bool:
        """Whether Python may hold any."""
        return bool(self.symbols) or self._has_lent

    def new_found(self, value: int) -> Size:
        symbol = Size.symbol(_FIRST_FOUND + len(self.found), 0, _UNBOUNDED, value)
        self.found[symbol] = None
        return symbol

    def symbol_for(self, value: int) -> Size:
        """Equal numbers share a symbol, so that repeated layers get equal kernels."""
        if not _SMALLEST_SYMBOL <= value < _UNBOUNDED:
            return Size(value)
        if value not in self._by_hint:
            symbol = Size.symbol(len(self.symbols), _SMALLEST_SYMBOL, _UNBOUNDED, value)
            self._by_hint[value] = symbol
            self.symbols.append(symbol)
        return self._by_hint[value]

    def require(self, truth: Size) -> None:
        if truth.is_constant or truth in self.conditions:
            return
        self.conditions[truth] = None
        truth = self.resolve(truth)
        if len(truth.free_symbols) == 1:
            [symbol] = truth.free_symbols
            hint, smallest = symbol.hint, 0 if symbol.is_found else _SMALLEST_SYMBOL
            others = {max(hint - 1, smallest), hint + 1, 2 * hint, 3 * hint} - {hint}
            if not any(truth.replace({symbol: Size(other)}).hint for other in others):
                self._fix_symbol(symbol)

    def decide(self, truth: Size) -> bool:
        outcome = truth.hint != 0
        self.require(truth if outcome else Size(1) - truth)
        return outcome

    def fix(self, size: Size) -> int:
        self.has_fixed_a_count |= size.is_found and size.hint >= _SMALLEST_SYMBOL
        self.require(size.is_equal(Size(size.hint)))
        return size.hint

    def fix_symbols_of(self, sizes: Sequence[Size]) -> None:
        for size in sizes:
            for symbol in size.free_symbols:
                self._fix_symbol(symbol)

    def fix_all(self) -> None:
        self.fix_symbols_of([*self.symbols, *self.found])

    def resolve(self, size: Size) -> Size:
        return size.replace(self._fixed) if self._fixed else size

    def resolve_integer(self, value: Any) -> Any:
        return as_integer(self.resolve(value.expression)) if type(value) is Symbolic else value

    def resolve_meta(self, meta: Meta) -> Meta:
        if meta not in self._resolved:
            self._resolved[meta] = meta._replace(
                shape=tuple(map(self.resolve_integer, meta.shape)),
                strides=tuple(map(self.resolve_integer, meta.strides)),
                offset=self.resolve_integer(meta.offset),
                storage_bytes=self.resolve_integer(meta.storage_bytes),
            )
        return self._resolved[meta]

    def for_python(self, size: Size) -> Any:
        """An int, or a stand-in for one."""
        size = self.resolve(size)
        if size.is_constant or not self.is_open:
            return size.hint
        if size.is_found and not self._lends_found:
            return self.fix(size)
        self._has_lent = True
        return TracedInt(SizeNode(size, self))  # type: ignore[arg-type]

    def _fix_symbol(self, symbol: Size) -> None:
        if symbol not in self._fixed:
            self.conditions[symbol.is_equal(Size(symbol.hint))] = None
            self._fixed[symbol] = Size(symbol.hint)
            self.has_fixed_a_count |= symbol.is_found and symbol.hint >= _SMALLEST_SYMBOL
            self._resolved.clear()
            self._on_fix(symbol.hint)


class SizeNode:
    """What PyTorch's bindings ask of a SymInt on its way to the dispatcher."""

    def __init__(self, size: Size, sizes: Sizes) -> None:
        self.size, self.sizes = size, sizes

    def is_int(self) -> bool:
        return True

    def is_float(self) -> bool:
        return False

    is_bool = is_nested_int = is_float
    has_hint = is_int

    def maybe_as_int(self) -> int | None:
        return None if self.sizes.is_open else self.size.hint

    def int_(self, *_: object) -> int:
        return self.sizes.fix(self.size) if self.sizes.is_open else self.size.hint

    guard_int = int_

    def guard_float(self, *_: object) -> float:
        return float(self.int_())

    def clone(self) -> "SizeNode":
        return self

    def str(self) -> str:
        return repr(self.size.hint)

    _graph_repr = str


class TracedInt(torch.SymInt):
    """Acts as an int. Whatever needs its value becomes a condition of the capture."""

    node: SizeNode  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int  # So that isinstance does not tell it from one.

    def __index__(self) -> int:
        return self.node.int_()

    __int__ = __index__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and 0 < exponent <= 4:
            return self if exponent == 1 else self * self ** (exponent - 1)
        return self.__index__() ** exponent

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __getattr__(self, name: str) -> Any:
        if not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(self.__index__(), name)

    def __reduce_ex__(self, _: Any) -> Any:
        return int, (self.__index__(),)


def plain(value: Any) -> Any:
    """The number of a stand-in, without a condition."""
    return value.node.size.hint if issubclass(type(value), torch.SymInt) else value


def _binary(name: str, on_sizes: Callable[[Sizes, Size, Size], Any] | None, swapped: bool) -> Any:
    on_numbers: Any = {"sym_max": max, "sym_min": min, "divmod": divmod}.get(name) or getattr(
        operator, f"__{name}__"
    )

    def method(self: TracedInt, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        sizes = self.node.sizes
        if type(other) is TracedInt and other.node.sizes is not sizes:
            other = plain(other)
        is_size = type(other) is TracedInt or (type(other) is int and abs(other) < _UNBOUNDED >> 16)
        if on_sizes is not None and is_size and sizes.is_open:
            pair = self.node.size, other.node.size if type(other) is TracedInt else Size(other)
            return on_sizes(sizes, *(pair[::-1] if swapped else pair))
        if name in ("eq", "ne") and (other is None or isinstance(other, str | tuple | list)):
            return NotImplemented
        numbers = self.__index__(), other.__index__() if type(other) is TracedInt else other
        return on_numbers(*(numbers[::-1] if swapped else numbers))

    return method


def _dividing(divide: Callable[[Size, Size], Size]) -> Callable[[Sizes, Size, Size], Any]:
    def checked(sizes: Sizes, a: Size, b: Size) -> Any:
        if sizes.decide(b.is_equal(Size(0))):
            raise ZeroDivisionError("integer division or modulo by zero")
        return sizes.for_python(divide(a, b))

    return checked


_ARITHMETIC: dict[str, Callable[[Sizes, Size, Size], Any] | None] = {
    "add": lambda sizes, a, b: sizes.for_python(a + b),
    "sub": lambda sizes, a, b: sizes.for_python(a - b),
    "mul": lambda sizes, a, b: sizes.for_python(a * b),
    "floordiv": _dividing(operator.floordiv),
    "mod": _dividing(operator.mod),
    "sym_max": lambda sizes, a, b: sizes.for_python(a.max(b)),
    "sym_min": lambda sizes, a, b: sizes.for_python(a.min(b)),
    **dict.fromkeys(("truediv", "lshift", "rshift", "and", "or", "xor")),
}
_COMPARISONS: dict[str, Callable[[Sizes, Size, Size], Any]] = {
    "eq": lambda sizes, a, b: sizes.decide(a.is_equal(b)),
    "ne": lambda sizes, a, b: not sizes.decide(a.is_equal(b)),
    "le": lambda sizes, a, b: sizes.decide(a.is_at_most(b)),
    "gt": lambda sizes, a, b: not sizes.decide(a.is_at_most(b)),
    "ge": lambda sizes, a, b: sizes.decide(b.is_at_most(a)),
    "lt": lambda sizes, a, b: not sizes.decide(b.is_at_most(a)),
}


def _on_value(name: str) -> Any:
    return lambda self, *rest: getattr(self.__index__(), name)(*rest)


def _add_methods() -> None:
    methods = {
        f"__{n}__": _binary(n, rule, False) for n, rule in (_ARITHMETIC | _COMPARISONS).items()
    }
    methods |= {f"__r{name}__": _binary(name, rule, True) for name, rule in _ARITHMETIC.items()}
    methods |= {f"__r{name}__": _binary(name, None, True) for name in ("pow", "divmod")}
    for name in ("float", "hash", "repr", "str", "format", "invert", "round"):
        methods[f"__{name}__"] = _on_value(f"__{name}__")
    for name in ("pos", "floor", "ceil", "trunc", "copy", "deepcopy"):
        methods[f"__{name}__"] = lambda self, *_: self
    methods["__sym_float__"] = methods["__float__"]
    for name, method in methods.items():
        setattr(TracedInt, name, method)


_add_methods()
