"""The Python objects that a call can read, each as it was before the call touched it.

Code reaches objects only from its arguments, globals and cells, and through the attributes that it
names. So each time that new code is about to run, its names are followed from all that is known.
"""

import collections
import functools
import gc
import logging
import operator
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from firesteel import _torch
from firesteel._capture import objects
from firesteel._capture.objects import FIELDS, Getter, is_constant
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.purity import is_pure
from firesteel._core import Look

# Every call checks each of them, so beyond this the guards would cost more than the Python.
MOST_OBJECTS = 200_000
_LARGEST_ARRAY_BYTES = 1 << 16
_LARGEST_MEMO = 1024
_MEMOIZED = type(functools.cache(id))
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)


@dataclass(eq=False, slots=True)
class Node:
    value: Any
    path: tuple[Any, ...] = ()
    """The keys by which it was first reached."""
    is_argument: bool = False
    """It was reached from the call's arguments, and through no module."""
    in_module: bool = False
    is_pinned: bool = False
    """A later call needs this very object. Otherwise any that looks the same will do."""
    facets: list["Facet"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Facet:
    """One way to look inside an object."""

    owner: Node
    look: Look
    holder: Any
    """The dict, list or tuple, or for Look.Result the getter."""
    before: Any
    """A shallow copy of the holder, or the getter's result in a tuple."""
    names: set[Any] | None = None
    """The keys that code may have asked for, or None for all."""
    children: dict[Any, Any] = field(default_factory=dict)
    """For each key that was followed, a Node, a constant or a symbolic integer."""
    of_class: type | None = None
    """The class whose dict the holder is. Python must be told when that changes."""


class State:
    def __init__(self, trace_integer: Callable[[tuple[Any, ...], int], Any]) -> None:
        """`trace_integer` may give a stand-in for an int among the arguments."""
        self.nodes: dict[int, Node] = {}
        self.names: set[str] = {*objects.IMPLICIT_NAMES, *_torch.MODULE_REGISTRIES}
        self.memoized_code: set[int] = set()
        self.swapped: list[tuple[Any, Any, int]] = []
        """Each holder and key whose int has been replaced by a stand-in."""
        self.numpy_random_state: object = None
        self._trace_integer = trace_integer
        self._unvisited: collections.deque[Node] = collections.deque()
        self._unnamed: dict[str, list[Facet]] = {}
        self._idle_functions: dict[int, list[Node]] = {}
        self._running_code: set[int] = set()
        self._open_namespaces: set[Facet] = set()
        self._memos: list[Any] = []

    def add_root(self, value: object, name: str, is_argument: bool) -> Node:
        node = self.nodes.get(id(value)) or self._add(Node(value, (name,), is_argument))
        self._visit_all()
        return node

    def pin(self, value: object) -> None:
        """Adds an object that the code has come by in some way that cannot be checked again."""
        self._pin(value)
        self._visit_all()

    def enter(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """`code` is about to run for the first time with these globals."""
        self._running_code.add(id(code))
        for function in self._idle_functions.pop(id(code), ()):
            self._look_into_function(function)
        self.read_globals(namespace, code.co_names)
        self.add_names(code.co_names)

    def read_globals(self, namespace: dict[str, Any], names: Collection[str]) -> None:
        """Also follows `names` through the modules that they lead to."""
        waiting, seen = [namespace], {id(namespace)}
        while waiting:
            facet = self._namespace(waiting.pop())
            self._add_to_namespace(facet, names)
            for name in facet.before.keys() & names:
                module = facet.before[name]
                if isinstance(module, types.ModuleType) and id(vars(module)) not in seen:
                    seen.add(id(vars(module)))
                    waiting.append(vars(module))
        self._visit_all()

    def reach_module(self, module: types.ModuleType, names: Collection[str]) -> None:
        """Code with these names imports it."""
        self._reach_module(module, by_name=True)
        self.read_globals(vars(module), names)

    def add_names(self, names: Iterable[str]) -> None:
        self._add_names(names)
        self._visit_all()

    def open(self, value: object, through: Collection[str] = ()) -> None:
        """All attributes of `value` may be read, and of what its attributes `through` hold."""
        node = self.nodes.get(id(value))
        for facet in node.facets if node is not None else ():
            if facet.look is Look.Attributes and facet.names is not None:
                facet.names = None
                for key in facet.before.keys() - facet.children.keys():
                    self._follow(facet, key)
                self._visit_all()
                for key in facet.before.keys() & through:
                    self.open(facet.before[key], through)

    def finish(self) -> None:
        """What memoized functions have returned holds as long as their caches keep it."""
        for memo in self._memos:
            if cache := _cache_of(memo):
                node = Node(cache, (memo.__name__,), is_pinned=True)
                node.facets = [Facet(node, Look.Names, cache, dict(cache), set(cache), dict(cache))]
                self.nodes[id(cache)] = node

    def _add(self, node: Node) -> Node:
        if len(self.nodes) >= MOST_OBJECTS:
            raise ObstacleError(f"it can reach more than {MOST_OBJECTS} objects")
        self.nodes[id(node.value)] = node
        self._unvisited.append(node)
        return node

    def _pin(self, value: Any) -> None:
        if is_constant(value):
            return
        node = self.nodes.get(id(value)) or self._add(Node(value, (_name_of(value),)))
        node.is_pinned = True

    def _pin_key(self, key: Any) -> None:
        """An object that is found by its hash stands for itself."""
        for part in key if isinstance(key, tuple) else (key,):
            self._pin(part() if isinstance(part, weakref.ref) else part)

    def _add_names(self, names: Iterable[str]) -> None:
        new = set(names) - self.names
        self.names |= new
        for name in new:
            for facet in self._unnamed.pop(name, ()):
                if name not in facet.children:
                    self._follow(facet, name)
        for facet in tuple(self._open_namespaces) if new else ():
            self._add_to_namespace(facet, new)

    def _namespace(self, namespace: dict[str, Any]) -> Facet:
        node = self.nodes.get(id(namespace))
        if node is None:
            node = Node(namespace, (namespace.get("__name__"),), is_pinned=True)
            node.facets.append(Facet(node, Look.Names, namespace, {}, set()))
            self.nodes[id(namespace)] = node
        if not node.facets or node.facets[0].look is not Look.Names:
            raise ObstacleError("it uses a module's globals as a dict")
        return node.facets[0]

    def _add_to_namespace(self, facet: Facet, names: Iterable[str]) -> None:
        assert facet.names is not None
        new = set(names) - facet.names
        facet.names |= new
        for name in new & facet.holder.keys():
            facet.before[name] = facet.holder[name]
            self._follow(facet, name)

    def _follow(self, facet: Facet, key: Any) -> None:
        owner, value = facet.owner, facet.before[key]
        path = (*owner.path, key)
        if owner.is_argument and not owner.in_module and type(value) is int:
            value = self._swap_integer(facet, key, path)
        elif not is_constant(value):
            value = self._child(facet, value, path)
        facet.children[key] = value

    def _swap_integer(self, facet: Facet, key: Any, path: tuple[Any, ...]) -> Any:
        value = facet.before[key]
        if type(facet.holder) not in (dict, list) or facet.holder[key] is not value:
            return value
        traced = self._trace_integer(path, value)
        if traced is not value:
            self.swapped.append((facet.holder, key, value))
            facet.holder[key] = facet.before[key] = traced
        return traced

    def _child(self, facet: Facet, value: Any, path: tuple[Any, ...]) -> Any:
        owner, kind = facet.owner, type(value)
        in_definition = facet.look is Look.Names
        if issubclass(kind, types.ModuleType):
            self._reach_module(value, by_name=in_definition)
            return value
        if (known := self.nodes.get(id(value))) is not None:
            return known
        if objects.is_inert(kind) or (in_definition and self._is_trusted(facet, value)):
            return value
        is_module = issubclass(kind, torch.nn.Module)
        node = Node(value, path, owner.is_argument, owner.in_module or is_module)
        node.is_pinned = issubclass(kind, type) or (
            in_definition and (kind is types.FunctionType or objects.native_base(kind) in _METHODS)
        )
        return self._add(node)

    def _is_trusted(self, facet: Facet, value: Any) -> bool:
        """Whether it is a native object of the platform, all of whose uses a profile sees."""
        module = facet.owner.path[0]
        if value is sys.modules:
            return True
        if module == "numpy.random" and isinstance(
            getattr(value, "__self__", None), numpy.random.RandomState
        ):
            self.numpy_random_state = self.numpy_random_state or numpy_random_state()
            return True
        base = objects.native_base(type(value))
        if base in FIELDS or issubclass(base, _WALKED):
            return False
        return module != "numpy.random" and objects.is_platform(str(module).partition(".")[0])

    def _reach_module(self, module: types.ModuleType, by_name: bool) -> None:
        if type(module) is not types.ModuleType:
            self._pin(type(module))
        # Code nearly always names a library where it uses it. Any other module may be passed on.
        if not (by_name and objects.is_installed(vars(module))):
            facet = self._namespace(vars(module))
            if facet not in self._open_namespaces:
                self._open_namespaces.add(facet)
                self._add_to_namespace(facet, self.names)

    def _visit_all(self) -> None:
        while self._unvisited:
            self._visit(self._unvisited.popleft())

    def _visit(self, node: Node) -> None:
        value, kind = node.value, type(node.value)
        if kind is types.FunctionType:
            self._visit_function(node)
        elif issubclass(kind, type):
            self._visit_class(node)
        elif issubclass(kind, types.BuiltinFunctionType):
            node.is_pinned = True
            if not isinstance(value.__self__, types.ModuleType):
                self._pin(value.__self__)
        elif issubclass(kind, types.ModuleType):
            self._reach_module(value, by_name=False)
        elif kind is _MEMOIZED:
            self._visit_memo(node)
        elif issubclass(kind, logging.Logger):
            node.is_pinned = True
            self._add_field(node, _lowest_logged_level)
            self._pin(kind)
        elif kind in _GETTERS:
            node.is_pinned = True
            for name in value.__reduce__()[1]:
                self._add_names(name.split(".") if isinstance(name, str) else ())
        elif objects.is_inert(kind):
            node.is_pinned = True
        else:
            self._visit_instance(node)

    def _visit_function(self, node: Node) -> None:
        function = node.value
        if not node.is_pinned:
            self._add_field(node, operator.attrgetter("__code__"))
        if id(function.__code__) in self._running_code:
            self._look_into_function(node)
        else:
            self._idle_functions.setdefault(id(function.__code__), []).append(node)
            if vars(function):
                self._add_attributes(node)

    def _look_into_function(self, node: Node) -> None:
        function = node.value
        if node.is_pinned and objects.is_platform_code(function.__globals__):
            # Programs replace such a function, but do not edit it.
            for cell in function.__closure__ or ():
                self._pin(cell)
            return
        if node.is_pinned:
            self._add_field(node, operator.attrgetter("__code__"))
        else:
            facet = Facet(node, Look.Result, operator.attrgetter("__globals__"), ())
            facet.before = (function.__globals__,)
            facet.children[0] = self._namespace(function.__globals__).owner
            node.facets.append(facet)
        for getter in objects.FUNCTION_FIELDS:
            self._add_field(node, getter)
        if all(facet.look is not Look.Attributes for facet in node.facets):
            self._add_attributes(node)

    def _visit_class(self, node: Node) -> None:
        kind = node.value
        node.is_pinned = True
        if kind.__flags__ & _IMMUTABLE_TYPE or objects.package_of(kind) == "firesteel":
            return
        self._add_field(node, operator.attrgetter("__mro__"), follow=False)
        for base in (*kind.__mro__[1:], type(kind)):
            self._pin(base)
        if kind is not object and not objects.is_inert(kind):
            [members] = gc.get_referents(vars(kind))
            holder = Node(members, (kind.__module__, kind.__qualname__), is_pinned=True)
            self.nodes[id(members)] = holder
            facet = Facet(holder, Look.Names, members, dict(members), self.names, of_class=kind)
            self._add_named(facet)

    def _visit_memo(self, node: Node) -> None:
        memo = node.value
        node.is_pinned = True
        if memo.cache_parameters()["maxsize"] == 0:
            self._pin(memo.__wrapped__)
            return
        if code := getattr(memo.__wrapped__, "__code__", None):
            self.memoized_code.add(id(code))
        self._pin(memo.__wrapped__)
        if objects.is_platform(objects.package_of(memo)):
            return
        cache = _cache_of(memo)
        if len(cache) > _LARGEST_MEMO:
            raise ObstacleError(f"{memo.__name__} has memoized more than {_LARGEST_MEMO} results")
        self._memos.append(memo)
        for key in cache:
            self._pin_key(key)
        is_bounded = memo.cache_parameters()["maxsize"] is not None
        for result in _bounded_results(memo, cache) if is_bounded else cache.values():
            self._pin(result)

    def _visit_instance(self, node: Node) -> None:
        value, kind = node.value, type(node.value)
        base = objects.native_base(kind)
        if issubclass(kind, tuple):
            base = tuple
        elif issubclass(kind, torch.Tensor):
            base = object
        if base not in FIELDS:
            reason = f"it can reach a {_name_of(kind)}, whose state cannot be watched"
            raise ObstacleError(reason, suits_dynamo=objects.describes_sharding(kind))
        _check_native_state(value, base)
        self._pin(kind)
        if issubclass(kind, dict):
            self._add_items(node)
        elif base in (list, tuple):
            facet = Facet(node, Look.Elements, value, list(base.__iter__(value)))
            node.facets.append(facet)
            for position in range(len(facet.before)):
                self._follow(facet, position)
        elif base in (set, frozenset):
            for key in base.__iter__(value):
                self._pin_key(key)
        for getter in FIELDS[base]:
            self._add_field(node, getter)
        for slot in objects.slots_of(kind):
            self._add_field(node, functools.partial(objects.read_slot, slot))
        if base not in _WITHOUT_ATTRIBUTES and objects.own_dict(value) is not None:
            self._add_attributes(node, all_are_read=base is types.SimpleNamespace)

    def _add_items(self, node: Node) -> None:
        facet = Facet(node, Look.Items, node.value, dict(dict.items(node.value)))
        node.facets.append(facet)
        for key in facet.before:
            self._pin_key(key)
            self._follow(facet, key)
        if isinstance(node.value, collections.OrderedDict) and len(facet.before) > 1:
            self._add_field(node, objects.order_of_keys, follow=False)

    def _add_attributes(self, node: Node, all_are_read: bool = False) -> None:
        holder = objects.own_dict(node.value)
        assert holder is not None
        names = None if all_are_read else self.names
        self._add_named(Facet(node, Look.Attributes, holder, dict(holder), names))

    def _add_named(self, facet: Facet) -> None:
        facet.owner.facets.append(facet)
        for key in facet.before:
            if facet.names is None or key in facet.names:
                self._follow(facet, key)
            else:
                self._unnamed.setdefault(key, []).append(facet)

    def _add_field(self, node: Node, getter: Getter, follow: bool = True) -> None:
        facet = Facet(node, Look.Result, getter, (getter(node.value),))
        node.facets.append(facet)
        if follow:
            self._follow(facet, 0)
        else:
            facet.children[0] = facet.before[0]


_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_METHODS: tuple[type, ...] = (property, classmethod, staticmethod)
_WALKED: tuple[type, ...] = (
    type,
    types.FunctionType,
    _MEMOIZED,
    *torch.Tensor.__bases__,
    *_GETTERS,
)
_WITHOUT_ATTRIBUTES = (*_METHODS, threading.local)


def numpy_random_state() -> object:
    return pickle.dumps(numpy.random.get_state())


def _check_native_state(value: Any, base: type) -> None:
    if base is numpy.ndarray and (value.nbytes > _LARGEST_ARRAY_BYTES or value.dtype.hasobject):
        raise ObstacleError("it can reach a NumPy array that is too large to watch")
    # A profile does not see what native code calls.
    called = None
    if base is functools.partial:
        called = value.func
    elif base is collections.defaultdict:
        called = value.default_factory
    if not isinstance(called, types.BuiltinFunctionType) or is_pure(called):
        return
    if not (objects.package_of(called) == "torch" and hasattr(torch.ops.aten, called.__name__)):
        raise ObstacleError(f"it can call {called.__name__}")


def _lowest_logged_level(logger: logging.Logger) -> object:
    return logger.disabled, logger.manager.disable, logger.getEffectiveLevel()


def _cache_of(memo: Any) -> dict[Any, Any]:
    """functools does not show it, but the collector knows it. It stands before the function."""
    held = gc.get_referents(memo)
    position = max(i for i, item in enumerate(held) if item is memo.__wrapped__)
    cache = held[position - 1]
    if type(cache) is not dict or len(cache) != memo.cache_info().currsize:
        raise ObstacleError(f"the cache of {memo.__name__} cannot be watched")
    return cache


def _bounded_results(memo: Any, cache: dict[Any, Any]) -> list[Any]:
    held = gc.get_referents(memo)
    keys = set(map(id, cache))
    return [held[i + 1] for i, item in enumerate(held[: 3 * len(cache) + 1]) if id(item) in keys]


def _name_of(value: Any) -> str:
    return value.__qualname__ if isinstance(value, type) else type(value).__qualname__
