"""Turns the objects that a call could read into a program that checks them in C++."""

import collections
import operator
from collections.abc import Iterable
from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._capture import objects
from firesteel._capture.recording import Input, Recording
from firesteel._capture.sizes import TracedInt, size_of
from firesteel._capture.state import Facet, Node, State
from firesteel._core import Expect, Look
from firesteel._tracing.metadata import DTYPES, compiling_for, describe_tensor

_REQUIRES_GRAD = operator.attrgetter("requires_grad")
# descent.py sets and removes this while it is at work.
_OUR_HOOK = (torch.nn.Module.__module__, "Module"), *_torch.compiled_call_attributes

Entry = tuple[Any, Expect, Any, int]


def write_guards(
    state: State,
    recording: Recording,
    roots: list[Node],
    collected: list[Node],
    changed: list[Facet],
) -> tuple[_core.Guards, list[tuple[Any, ...]]]:
    """The guards, and the path of the object in each register."""
    return _Writer(state, recording, roots, collected, changed).write()


class _Writer:
    def __init__(
        self,
        state: State,
        recording: Recording,
        roots: list[Node],
        collected: list[Node],
        changed: list[Facet],
    ) -> None:
        self._state, self._recording, self._collected = state, recording, collected
        self._needed = set(collected)
        pinned = [
            n for n in state.nodes.values() if n.is_pinned and (n.facets or n in self._needed)
        ]
        self._registers = {node: index for index, node in enumerate((*roots, *pinned))}
        self._roots = roots
        values = [node.value for node in pinned]
        self._guards = _core.Guards(len(roots), values, len(recording.sizes.symbols))
        # If one is filled, it matters which of the others it is.
        self._abbreviates_empty_dicts = all(f.before for f in changed if f.look is Look.Items)

    def write(self) -> tuple[_core.Guards, list[tuple[Any, ...]]]:
        guards, registers = self._guards, self._registers
        for node in self._state.nodes.values():
            if node in registers:
                for facet in node.facets:
                    self._add_facet(facet)
        for given in self._recording.inputs:
            self._add_tensor(given)
        for truth in self._recording.sizes.conditions:
            if not truth.is_found:
                guards.add_condition(truth)
        distinct = [index for node, index in registers.items() if self._has_identity(node)]
        guards.finish(distinct, [registers[node] for node in self._collected])
        return guards, [node.path for node in registers]

    def _has_identity(self, node: Node) -> bool:
        return node not in self._roots and not isinstance(node.value, tuple)

    def _add_facet(self, facet: Facet) -> None:
        source = self._registers[facet.owner]
        keys: Iterable[Any] = facet.children
        if facet.look is Look.Items:
            keys = facet.before
        entries = [self._entry(facet, key) for key in keys]
        if facet.look in (Look.Names, Look.Attributes):  # Those of an unchanged dict are skipped.
            entries.sort(key=lambda entry: entry[1] is Expect.Constant)
        operand = facet.holder if facet.look is Look.Result else facet.names
        self._guards.add_step(facet.look, source, operand, entries)

    def _entry(self, facet: Facet, key: Any) -> Entry:
        child = facet.children[key]
        if type(child) is TracedInt:
            return key, Expect.Integer, child.node.size, 0
        if (facet.owner.path, key) == _OUR_HOOK:
            return key, Expect.Anything, None, 0
        if type(child) is not Node:
            return key, Expect.Constant, child, 0
        if child in self._registers:
            return key, Expect.Same, None, self._registers[child]
        if child.is_pinned:
            return key, Expect.Constant, child.value, 0
        kind = type(child.value)
        if kind in (dict, collections.OrderedDict) and self._is_plainly_empty(child):
            return key, Expect.EmptyDict, kind, 0
        self._registers[child] = len(self._registers)
        return key, Expect.Load, kind, self._registers[child]

    def _is_plainly_empty(self, node: Node) -> bool:
        return (
            self._abbreviates_empty_dicts and node not in self._needed and not node.facets[0].before
        )

    def _add_tensor(self, given: Input) -> None:
        tensor, meta, source = given.node.value, given.meta, self._registers[given.node]
        if meta.foreign:
            self._add_result(source, _layout_of, _layout_of(tensor))
        else:
            shape, strides = (list(map(size_of, sizes)) for sizes in (meta.shape, meta.strides))
            self._guards.add_tensor(source, tensor.get_device(), DTYPES[meta.dtype], shape, strides)
            if meta.is_neg or not given.slot.storage.is_weight:
                self._add_result(source, torch.Tensor.is_neg, meta.is_neg)
            if meta.dtype.is_complex:
                self._add_result(source, torch.Tensor.is_conj, meta.is_conj)
        if self._recording.depends_on_requires_grad:
            self._add_result(source, _REQUIRES_GRAD, given.slot.storage.requires_grad)

    def _add_result(self, source: int, getter: objects.Getter, value: object) -> None:
        self._guards.add_step(Look.Result, source, getter, [(None, Expect.Constant, value, 0)])


def _layout_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    with compiling_for("cuda"):  # The same at each call, inside a capture or not.
        meta = describe_tensor(tensor)
    return tuple(meta._replace(offset=0, storage_bytes=0)), tuple(tensor.shape)
