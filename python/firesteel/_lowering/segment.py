"""A stretch of the tape that becomes one native call."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._fallback import Fallback
from firesteel._lowering.int4_layout import int4_layout
from firesteel._lowering.numbers import Numbers
from firesteel._torch import OpOverload
from firesteel._tracing.metadata import DTYPES
from firesteel._tracing.tape import (
    CPU,
    Bindings,
    Call,
    Literal,
    Meta,
    Slot,
    Storage,
    Symbolic,
    leaves,
    map_leaves,
)

name_of: Callable[[OpOverload], str] = functools.cache(str)


class Segment:
    """Wraps a Recorder, and keeps what to pass for each of its inputs and parameters."""

    def __init__(
        self,
        shape_env: Any,
        training: bool,
        device: torch.device = CPU,
        hints: dict[Any, int] | None = None,
    ) -> None:
        self.training = training
        self._shape_env = shape_env
        self._hints = {} if hints is None else hints
        self.start_on(device)

    def start_on(self, device: torch.device) -> None:
        """Forgets all that it holds."""
        self.device = device
        self.handles: dict[Slot, _core.Tensor] = {}
        self.inputs: list[Slot | Symbolic] = []
        self.outputs: list[Slot] = []
        self.roots: dict[Storage, set[Slot]] = {}
        """The inputs, by storage. The recorder takes them for distinct memory."""
        self.written: set[Storage] = set()
        self.computes = False
        """Whether it holds anything but views."""
        self.steps: list[Call | Literal] = []
        self.frozen: set[Slot] = set()
        self.tables: dict[Slot, int | None] = {}
        """The inputs that get sparse gradients, each with the row that gets none."""
        self.taps: dict[Slot, int] = {}
        """The node of each. output_levels.py says what they are."""
        self.checkpoints: list[tuple[int, int]] = []
        """The values of `next_source` before and after each."""
        self.callees: list[Callable[..., object]] = []
        self.fallbacks: list[Fallback | None] = []
        """Why it calls out to each. None for a collective."""
        self.received: set[Storage] = set()
        """The results of its collectives."""
        self.recorder = _core.Recorder(DTYPES[torch.get_default_dtype()])
        if device != CPU:
            self.recorder.keep_to_kernels()
        self.numbers = Numbers(self.recorder, self._shape_env, self.inputs, self._hints)
        self._untapped: dict[Slot, _core.Tensor] = {}
        self._descriptions: dict[tuple[Meta, bool], _core.Description] = {}

    def new_sibling(self) -> "Segment":
        """An empty segment over the same symbols."""
        return Segment(self._shape_env, self.training, self.device, self._hints)

    @property
    def parameters(self) -> list[Any]:
        return self.numbers.parameters

    @property
    def has_seed(self) -> bool:
        return self.recorder.has_seed

    @property
    def next_source(self) -> int:
        """The number that the graph's nodes from the next call will carry."""
        return _core.next_source(next(iter(self.handles.values()))) if self.handles else 1

    def add_input(self, slot: Slot, frozen: bool) -> None:
        self.handles[slot] = self.recorder.input(self.describe(slot.meta), frozen)
        self.inputs.append(slot)
        self.roots.setdefault(slot.storage, set()).add(slot)
        if frozen:
            self.frozen.add(slot)

    def add_literal(self, literal: Literal) -> None:
        value = literal.value.cpu().resolve_conj().resolve_neg().contiguous()
        data = ctypes.string_at(value.data_ptr(), value.nbytes) if value.nbytes else b""
        description = self.describe(literal.result.meta)
        self.handles[literal.result] = self.recorder.literal(description, data)
        self.steps.append(literal)

    def add_call(self, call: Call) -> None:
        """Every tensor argument must have a handle. Raises RuntimeError if the call is refused."""
        if call.operator is _torch.assert_scalar:
            self._require(call)
        elif call.operator is _torch.local_scalar_dense:
            self.receive(None, call.bindings or {}, [self.handles[call.reads[0]]], call)
        elif call.bindings is None:
            self._add_known(call)
        elif call.writes:
            raise NotImplementedError("it writes, and the size of its result depends on the data")
        else:
            self.receive(call.result, call.bindings, self.lower(call, []), call)
        self.note(call)

    def note(self, call: Call) -> None:
        """For a call that the recorder has taken."""
        self.written.update(slot.storage for slot in call.writes)
        self.computes |= not call.is_view
        self.steps.append(call)

    def lower(
        self, call: Call, expected: list[_core.Description | None]
    ) -> list[_core.Tensor | None]:
        """With nothing `expected`, the operator table alone says what the results are like."""
        keywords = {name: self.argument(value) for name, value in call.kwargs.items()}
        if call.operator is _torch.product_of_int4_weights:
            keywords |= int4_layout()
        arguments = [self.argument(value) for value in call.args]
        no_grad = self.training and call.no_grad
        return self.recorder.call(
            name_of(call.operator), arguments, keywords, expected, call.origin.brief, no_grad
        )

    def receive(
        self, values: Any, bindings: Bindings, handles: Sequence[_core.Tensor | None], call: Call
    ) -> None:
        """Takes one handle for each leaf of `values`, which may define symbols."""
        if len(handles) != len(list(leaves(values))):
            raise NotImplementedError("it has another number of results")
        remaining = iter(handles)
        nest = map_leaves(lambda _: next(remaining), values)
        with self._forgetting_on_error():
            for symbol, binding in bindings.items():
                holder = _computed(binding.holder_in(nest))
                if binding.part in ("stride", "offset") and _is_fresh(
                    binding.holder_in(values), call
                ):
                    holder = _contiguous(holder)
                self.numbers.find(symbol, binding, holder, call.origin.brief)
                self._descriptions.clear()
            for slot, handle in zip(leaves(values), handles, strict=True):
                if type(slot) is not Slot:
                    continue
                # The run checks that the sizes are those which Dynamo has in mind.
                description = self.describe(slot.meta, True)
                [view] = self.recorder.call(
                    "aten.alias.default", [_computed(handle)], {}, [description], "", False
                )
                view = _computed(view)
                self.handles[slot] = view.stored_as(description) if _is_fresh(slot, call) else view

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a branch or a loop's body, whose tensors and sizes mean nothing outside."""
        handles, step_count = dict(self.handles), len(self.steps)
        try:
            with self.numbers.scope():
                yield
        finally:
            self.handles = handles
            del self.steps[step_count:]
            self._descriptions.clear()

    def assumptions(self) -> list[_core.Size]:
        """What the calls so far need of the symbols: each must be other than 0."""
        return [holds for holds, _ in self.recorder.assumptions()]

    def unguarded_assumptions(self) -> list[tuple[_core.Size, str]]:
        """Those which Dynamo's guards do not imply, with their reasons."""
        return [pair for pair in self.recorder.assumptions() if self.numbers.is_unguarded(pair[0])]

    def add_tap(self, slot: Slot) -> None:
        """Nothing may write to its storage afterwards."""
        self._untapped[slot] = self.handles[slot]
        self.handles[slot], self.taps[slot] = _core.tap(self.handles[slot])

    def finish(self) -> tuple[_core.Graph, bool]:
        """The graph, and whether it takes a random seed after its other inputs."""
        handles = self.handles | self._untapped
        outputs = [(handles[slot], self.describe(slot.meta)) for slot in self.outputs]
        return self.recorder.finish(outputs), self.recorder.has_seed

    def describe(self, meta: Meta, aliases: bool = False) -> _core.Description:
        description = self._descriptions.get((meta, aliases))
        if description is None:
            integer = self.numbers.integer
            description = self._descriptions[meta, aliases] = _core.Description(
                DTYPES[meta.dtype],
                [integer(size) for size in meta.shape],
                [integer(stride) for stride in meta.strides],
                integer(meta.offset),
                aliases,
            )
        return description

    def argument(self, value: Any) -> object:
        kind = type(value)
        if kind is Slot:
            return self.handles[value]
        if kind is list or kind is tuple:
            return [self.argument(item) for item in value]
        if kind is Symbolic:
            return self.numbers.argument(value)
        if kind is torch.dtype:
            return DTYPES.get(value, value)
        if kind in (torch.device, torch.layout, torch.memory_format):
            return str(value).removeprefix("torch.")
        return value

    def tensor_of(self, value: Slot | Symbolic | float) -> _core.Tensor:
        return self.handles[value] if isinstance(value, Slot) else self.numbers.tensor(value)

    def _add_known(self, call: Call) -> None:
        results = [call.result] if type(call.result) is Slot else list(leaves(call.result))
        if call.result is None:
            results = []
        storages = [slot.storage for slot in call.reads]
        expected = [
            self.describe(slot.meta, slot.storage in storages) if type(slot) is Slot else None
            for slot in results
        ]
        for slot, given in zip(results, self.lower(call, expected), strict=False):
            if type(slot) is not Slot:
                continue
            handle = _computed(given)
            is_live_view = call.is_view and slot.storage.written and slot.storage in storages
            if is_live_view and not handle.shares_memory_with(self.handles[call.reads[0]]):
                raise NotImplementedError("it makes such a view of a tensor that is written")
            self.handles[slot] = handle

    def _require(self, call: Call) -> None:
        condition, message = call.args
        truth = self.numbers.truth(condition.expression) if type(condition) is Symbolic else None
        if truth is not None and truth.is_found:  # It is checked before any kernel uses the size.
            self.recorder.require(truth, f"of the program: {message}")
        elif truth != _core.Size(1):
            arguments = [self.tensor_of(condition), message]
            self.recorder.call("aten._assert_async.msg", arguments, {}, [], "", False)

    @contextmanager
    def _forgetting_on_error(self) -> Iterator[None]:
        found, count = dict(self.numbers.found), len(self.handles)
        try:
            yield
        except Exception:
            self.numbers.forget_all_but(found)
            self._descriptions.clear()
            for slot in list(self.handles)[count:]:
                del self.handles[slot]
            raise


def _is_fresh(result: Slot, call: Call) -> bool:
    return all(result.storage is not slot.storage for slot in call.reads)


def _contiguous(tensor: _core.Tensor) -> _core.Tensor:
    strides, covered = list[_core.Size](), _core.Size(1)
    for size in reversed(tensor.shape):
        strides.insert(0, covered)
        covered *= size
    return tensor.stored_as(_core.Description(tensor.dtype, tensor.shape, strides, 0, False))


def _computed(handle: _core.Tensor | None) -> _core.Tensor:
    if handle is None:
        raise NotImplementedError("one of its results is not computed")
    return handle
