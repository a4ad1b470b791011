"""What a call has done to Python's objects: how to undo it, and code that does it again."""

import collections
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy
import torch

from firesteel import _torch
from firesteel._capture import objects
from firesteel._capture.objects import MISSING, is_constant
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.recording import Recording
from firesteel._capture.sizes import TracedInt, plain
from firesteel._capture.state import Facet, Node, State
from firesteel._core import Look, is_same_constant
from firesteel._tracing.tape import Slot, Symbolic

_CONTAINERS = (dict, collections.OrderedDict, collections.defaultdict, list, set)


def changed_facets(state: State) -> list[Facet]:
    return [facet for node in state.nodes.values() for facet in node.facets if _has_changed(facet)]


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:  # A getter makes a new one each time.
        return len(a) == len(b) and all(map(_is_same, a, b))
    return is_constant(a) and is_same_constant(a, b)


def _has_changed(facet: Facet) -> bool:
    holder, before = facet.holder, facet.before
    if facet.look is Look.Result:
        now = holder(facet.owner.value)
        if type(now) is dict and facet.holder is dict:
            return not _is_same(tuple(now.items()), tuple(before[0].items()))
        return not _is_same(now, before[0])
    if facet.look is Look.Elements:
        return isinstance(holder, list) and not _is_same(
            tuple(list.__iter__(holder)), tuple(before)
        )
    if facet.look is Look.Items:
        return bool(before or dict.__len__(holder)) and not _is_same(
            tuple(dict.items(holder)), tuple(before.items())
        )
    return bool(_changed_keys(facet))


def _changed_keys(facet: Facet) -> list[Any]:
    holder, before = facet.holder, facet.before
    keys = [*facet.children, *(holder.keys() - before.keys())]
    if facet.names is not None:
        keys = [key for key in keys if key in facet.names]
    return [key for key in keys if not _is_same(holder.get(key, MISSING), before.get(key, MISSING))]


def _is_derived(facet: Facet) -> bool:
    """Whether it changes only along with another facet of its object."""
    return facet.holder is objects.order_of_keys and _has_changed(facet.owner.facets[0])


def _is_cell(facet: Facet) -> bool:
    return facet.holder is objects.cell_contents and MISSING is not facet.before[0]


def require_repeatable(changed: list[Facet]) -> None:
    for facet in changed:
        if facet.look is Look.Result and not (_is_derived(facet) or _is_cell(facet)):
            raise ObstacleError(f"it changes {describe_place(facet.owner)}", may_pass=True)


def _assign(holder: dict[str, Any], kind: type | None, name: str, value: Any) -> None:
    """MISSING deletes the name."""
    if kind is None:
        holder.pop(name) if value is MISSING else holder.update({name: value})
    else:
        type.__delattr__(kind, name) if value is MISSING else type.__setattr__(kind, name, value)


def describe_place(node: Node) -> str:
    keys = [str(key) for key in node.path if key not in (0, "__self__", "__closure__")]
    return f"the {type(node.value).__name__} at {'.'.join(keys)}"


def undo(changed: list[Facet], state: State) -> None:
    for facet in changed:
        holder, before = facet.holder, facet.before
        if facet.look is Look.Elements:
            list.__setitem__(holder, slice(None), before)
        elif facet.look is Look.Items:
            _refill(holder, list(before.items()))
        elif _is_cell(facet):
            facet.owner.value.cell_contents = before[0]
        elif facet.look is not Look.Result:
            for key in _changed_keys(facet):
                _assign(holder, facet.of_class, key, before.get(key, MISSING))
    for holder, key, number in state.swapped:
        holder[key] = number


def remove_stand_ins(changed: list[Facet], state: State, result: Any) -> Any:
    """For a call that stays as it ran: puts plain ints wherever symbolic ones have been left."""
    seen: set[int] = set()

    def cleaned(value: Any) -> Any:
        if type(value) is TracedInt:
            return plain(value)
        if isinstance(value, tuple):
            items = list(map(cleaned, value))
            is_clean = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_clean else _new_tuple(type(value), items)
        if id(value) not in state.nodes and not isinstance(value, type | types.ModuleType):
            clean_inside(value)
            clean_inside(objects.own_dict(value))
        return value

    def clean_inside(holder: Any) -> None:
        if id(holder) not in seen and isinstance(holder, dict | list):
            seen.add(id(holder))
            base: Any = dict if isinstance(holder, dict) else list
            pairs = dict.items(holder) if isinstance(holder, dict) else enumerate(holder)
            for key, old in list(pairs):
                if (new := cleaned(old)) is not old:
                    base.__setitem__(holder, key, new)

    for facet in changed:
        if _is_cell(facet):
            facet.owner.value.cell_contents = cleaned(objects.cell_contents(facet.owner.value))
        elif facet.look is Look.Names:
            for key in _changed_keys(facet):
                if key in facet.holder:
                    _assign(facet.holder, facet.of_class, key, cleaned(facet.holder[key]))
        else:
            clean_inside(facet.holder)
    for holder, _, _ in state.swapped:
        clean_inside(holder)
    return cleaned(result)


def _dict_base(holder: object) -> Any:
    return collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict


def _refill(holder: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    _dict_base(holder).clear(holder)
    _put(holder, items)


def _put(holder: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    """Past any __setitem__ of the class's own, which has had its turn in the capture."""
    base = _dict_base(holder)
    for key, value in items:
        base.__setitem__(holder, key, value)


def _new_tuple(kind: Any, items: list[Any]) -> Any:
    return tuple.__new__(kind, items) if objects.native_base(kind) is tuple else kind(items)


class Rebuilder:
    """Writes a function that makes a call's result and repeats its effects.

    It is given what the guards have collected, the graph's outputs, and the symbols' values.
    """

    def __init__(self, state: State, recording: Recording, collected: list[Node]) -> None:
        """It appends to `collected` the objects that it needs."""
        self.outputs: dict[Slot, torch.Tensor] = {}
        self.counts: list[Symbolic] = []
        """Integers that depend on the data. They are the last of the outputs, in reverse."""
        self._state, self._recording, self._collected = state, recording, collected
        self._positions = {node: position for position, node in enumerate(collected)}
        self._names: dict[int, str] = {}
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {}

    def write(self, changed: list[Facet], result: Any) -> Callable[..., Any]:
        for facet in changed:
            self._repeat(facet)
        returned = self._code(result)
        lines = ["def rebuild(found, outputs, symbols):", *self._lines, f"return {returned}"]
        exec(compile("\n    ".join(lines), "<firesteel>", "exec"), self._globals)
        rebuild: Callable[..., Any] = self._globals.pop("rebuild")
        return rebuild

    def _repeat(self, facet: Facet) -> None:
        holder, before, target = facet.holder, facet.before, self._code(facet.owner.value)
        if facet.look is Look.Elements:
            items = self._list(list.__iter__(holder))
            self._call(list.__setitem__, target, self._constant(slice(None)), items)
        elif facet.look is Look.Items:
            pairs = list(_dict_base(holder).items(holder))
            if _is_same(tuple(key for key, _ in pairs[: len(before)]), tuple(before)):
                pairs = [(k, v) for k, v in pairs if not _is_same(v, before.get(k, MISSING))]
                self._call(_put, target, self._pairs(pairs))
            else:
                self._call(_refill, target, self._pairs(pairs))
        elif _is_cell(facet):
            contents = self._code(facet.owner.value.cell_contents)
            self._lines.append(f"{target}.cell_contents = {contents}")
        elif facet.look is not Look.Result:
            if facet.look is Look.Attributes:
                target = self._call(objects.own_dict, target)
            for key in _changed_keys(facet):
                place = target, self._constant(facet.of_class), self._constant(key)
                self._call(_assign, *place, self._code(holder.get(key, MISSING)))

    def _code(self, value: Any) -> str:
        kind = type(value)
        if kind is TracedInt:
            sizes = self._recording.sizes
            if value.node.sizes is not sizes:
                return self._constant(plain(value))
            size = sizes.resolve(value.node.size)
            if not size.is_found:
                return f"{self._constant(size.at)}(symbols)"
            self.counts.append(Symbolic(size, int, None))
            return f"outputs[{-len(self.counts)}]"
        if is_constant(value):
            return self._constant(value)
        node = self._state.nodes.get(id(value))
        if node is not None:
            if node not in self._positions:
                self._positions[node] = len(self._collected)
                self._collected.append(node)
            return f"found[{self._positions[node]}]"
        if id(value) not in self._names:
            made = self._make(value, kind)
            # Through a cycle, making its parts may have made it already.
            if self._names.setdefault(id(value), made) is made:
                self._fill(value, made)
        return self._names[id(value)]

    def _make(self, value: Any, kind: Any) -> str:
        base = objects.native_base(kind)
        if issubclass(kind, torch.Tensor):
            if kind is not torch.Tensor:
                raise ObstacleError(f"it makes a {kind.__name__}", suits_dynamo=True)
            if value.requires_grad and not _torch.is_view(value) and value.is_leaf:
                raise ObstacleError("it gives out a new leaf of autograd's", suits_dynamo=True)
            self.outputs[self._recording.slot_for(value)] = value
            return f"outputs[{len(self.outputs) - 1}]"
        if issubclass(kind, tuple):
            return self._call(_new_tuple, self._constant(kind), self._list(tuple.__iter__(value)))
        if _is_definition(value):
            return self._constant(value)
        if kind is types.CellType:
            return self._call(kind)
        if kind is types.FunctionType:
            fixed = map(self._constant, (value.__code__, value.__globals__, value.__name__))
            return self._call(
                kind, *fixed, *map(self._code, (value.__defaults__, value.__closure__))
            )
        if kind is slice:
            return self._call(slice, *map(self._code, (value.start, value.stop, value.step)))
        if kind is types.MethodType:
            return self._call(kind, self._code(value.__func__), self._code(value.__self__))
        if kind is weakref.ref and value.__callback__ is None:
            return self._call(kind, self._code(value()))
        if kind is numpy.ndarray and value.base is None and not value.dtype.hasobject:
            return self._call(numpy.copy, self._constant(value.copy("K")))
        if base in (object, types.SimpleNamespace, *_CONTAINERS) and not hasattr(kind, "__del__"):
            return self._call(base.__new__, self._constant(kind))
        raise ObstacleError(f"it leaves a new {kind.__qualname__} behind")

    def _fill(self, value: Any, name: str) -> None:
        if _is_definition(value) or isinstance(value, types.MethodType):
            return
        if isinstance(value, types.CellType) and objects.cell_contents(value) is not MISSING:
            self._lines.append(f"{name}.cell_contents = {self._code(value.cell_contents)}")
        elif isinstance(value, types.FunctionType):
            for field in ("__kwdefaults__", "__qualname__", "__module__", "__doc__"):
                self._lines.append(f"{name}.{field} = {self._code(getattr(value, field))}")
        elif isinstance(value, dict):
            self._call(_put, name, self._pairs(_dict_base(value).items(value)))
        elif isinstance(value, list):
            self._call(list.extend, name, self._list(list.__iter__(value)))
        elif isinstance(value, set):
            self._call(set.update, name, self._list(set.__iter__(value)))
        if isinstance(value, collections.defaultdict):
            self._lines.append(f"{name}.default_factory = {self._code(value.default_factory)}")
        for slot in objects.slots_of(type(value)):
            if (held := objects.read_slot(slot, value)) is not MISSING:
                self._call(slot.__set__, name, self._code(held))
        if attributes := objects.own_dict(value):
            pairs = self._pairs(attributes.items())
            self._lines.append(f"{self._constant(objects.own_dict)}({name}).update({pairs})")

    def _list(self, values: Any) -> str:
        return f"[{', '.join(map(self._code, values))}]"

    def _pairs(self, pairs: Any) -> str:
        return f"[{', '.join(f'({self._code(key)}, {self._code(value)})' for key, value in pairs)}]"

    def _call(self, function: Callable[..., Any], *arguments: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {self._constant(function)}({', '.join(arguments)})")
        return name

    def _constant(self, value: object) -> str:
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name


def _is_definition(value: Any) -> bool:
    """Whether one object will do for every call."""
    if isinstance(value, types.FunctionType):
        return value.__closure__ is None and is_constant(value.__defaults__)
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    if isinstance(value, type):
        return "<locals>" not in value.__qualname__
    return isinstance(value, types.ModuleType) or objects.is_inert(type(value))
