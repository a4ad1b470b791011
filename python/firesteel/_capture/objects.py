"""What kinds of Python objects there are, as far as their state goes."""

import collections
import contextvars
import enum
import functools
import pathlib
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

import numpy
import torch

MISSING = object()

_ATOMS = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, range, type(...)),
        *(type(NotImplemented), torch.dtype, torch.device, torch.layout, torch.memory_format),
    }
)
_BINDINGS = (types.WrapperDescriptorType, types.MethodDescriptorType)
# Objects of these modules' native types never change, or only through calls that a profile sees.
_INERT_MODULES = frozenset(
    {"_abc", "_thread", "_typing", "datetime", "decimal", "re", "types", "typing"}
)
_INERT_TYPES = (
    *_BINDINGS,
    *(types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.CodeType, types.GenericAlias, enum.Enum, pathlib.PurePath, BaseException),
    *(numpy.dtype, numpy.generic, numpy.ufunc, type(numpy.sum), numpy.finfo, numpy.iinfo),
    *(torch.finfo, torch.iinfo, torch.Generator, torch.jit.ScriptFunction),
)

Getter = Callable[[Any], Any]
_Fact = TypeVar("_Fact")


def _once_per_type(find: Callable[[type], _Fact]) -> Callable[[type], _Fact]:
    """It must not keep a class alive: that of a compiled module holds the module."""
    known: weakref.WeakKeyDictionary[type, _Fact] = weakref.WeakKeyDictionary()

    @functools.wraps(find)
    def recall(kind: type) -> _Fact:
        try:
            return known[kind]
        except KeyError:
            return known.setdefault(kind, find(kind))

    return recall


def is_constant(value: object) -> bool:
    """Whether it cannot change, so that an equal one will do as well."""
    kind = type(value)
    if kind in _ATOMS:
        return True
    if kind is slice:
        return is_constant(attrgetter("start", "stop", "step")(value))
    return kind in (tuple, torch.Size, frozenset) and all(map(is_constant, value))  # type: ignore[call-overload]


def package_of(definition: object) -> str:
    """The top-level package of a class or a function."""
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def is_platform(package: str) -> bool:
    """Python's own library, PyTorch or NumPy."""
    return package in ("torch", "numpy") or package in sys.stdlib_module_names


def is_platform_code(namespace: dict[str, Any]) -> bool:
    return is_platform(str(namespace.get("__name__")).partition(".")[0])


def describes_sharding(kind: type) -> bool:
    """Whether it is one of the placements that DTensors have."""
    return any(
        base.__name__ == "Placement" and base.__module__.startswith("torch.")
        for base in kind.__mro__
    )


def is_installed(namespace: dict[str, Any]) -> bool:
    """Whether a module's globals belong to a library, and not to the user's own files."""
    return is_platform_code(namespace) or "-packages/" in str(namespace.get("__file__"))


@_once_per_type
def native_base(kind: type) -> type:
    """The nearest base that is written in C, and so may hold state that no dict shows."""
    return next(filter(_is_native, kind.__mro__))


def _is_native(kind: type) -> bool:
    return kind is object or any(
        (isinstance(member, _BINDINGS) and member.__objclass__ is kind)
        or (isinstance(member, types.BuiltinFunctionType) and member.__self__ is kind)
        for member in vars(kind).values()
    )


@_once_per_type
def is_inert(kind: type) -> bool:
    """Whether it is enough to know that it is still the same object."""
    if kind is object or issubclass(kind, _INERT_TYPES):
        return True
    if package_of(kind) in ("firesteel", "typing"):
        return True
    if package_of(kind) == "torch" and kind.__module__.startswith("torch._ops"):
        return True
    base = native_base(kind)
    return base is kind and base not in FIELDS and package_of(base) in _INERT_MODULES


@_once_per_type
def slots_of(kind: type) -> tuple[Any, ...]:
    """The descriptors that __slots__ has made."""
    return tuple(
        member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
        if isinstance(member, types.MemberDescriptorType)
    )


def read_slot(slot: Any, owner: object) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def own_dict(value: object) -> dict[str, Any] | None:
    """Without running any of the object's code."""
    if not type(value).__dictoffset__ or type(value) is collections.OrderedDict:
        return None
    found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return found


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def order_of_keys(ordered: Any) -> tuple[Any, ...]:
    """move_to_end leaves the dict beneath an OrderedDict as it is."""
    return tuple(collections.OrderedDict.__iter__(ordered))


def _fields(*names: str) -> tuple[Getter, ...]:
    return tuple(map(attrgetter, names))


def _array_contents(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


# What the objects of each native type hold, beside the items of a dict, a list or a tuple.
FIELDS: dict[type, tuple[Getter, ...]] = {
    object: (),
    dict: (),
    list: (),
    tuple: (),
    types.SimpleNamespace: (),
    types.ModuleType: (),
    random.Random.__mro__[1]: (),  # A profile sees each draw.
    collections.OrderedDict: (),
    collections.defaultdict: _fields("default_factory"),
    collections.deque: (tuple, attrgetter("maxlen")),
    set: (tuple,),
    frozenset: (tuple,),
    slice: _fields("start", "stop", "step"),
    types.MappingProxyType: (dict,),
    types.MethodType: _fields("__func__", "__self__"),
    types.MethodWrapperType: _fields("__name__", "__self__"),
    types.CellType: (cell_contents,),
    property: _fields("fget", "fset", "fdel"),
    classmethod: _fields("__func__"),
    staticmethod: _fields("__func__"),
    functools.partial: _fields("func", "args", "keywords"),
    weakref.ref: (weakref.ref.__call__,),
    contextvars.ContextVar: (lambda variable: variable.get(MISSING),),
    threading.local: _fields("__dict__"),
    numpy.ndarray: (_array_contents,),
    int: (int.__index__,),
    float: (float.hex,),
    str: (str.encode,),
}

# What a function that has run has read of itself.
FUNCTION_FIELDS = _fields("__defaults__", "__kwdefaults__", "__closure__")

# Python looks these up on classes by itself, so that no code names them.
_BINARY = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
IMPLICIT_NAMES = frozenset(
    f"__{name}__"
    for name in (
        *(prefix + name for name in _BINARY for prefix in ("", "r", "i")),
        *("new", "init", "call", "getattr", "getattribute", "setattr", "delattr"),
        *("get", "set", "delete", "getitem", "setitem", "delitem", "missing", "contains"),
        *("len", "iter", "next", "reversed", "bool", "int", "float", "index", "round", "hash"),
        *("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "enter", "exit"),
        *("str", "repr", "format", "instancecheck", "subclasscheck", "torch_function"),
    )
)
