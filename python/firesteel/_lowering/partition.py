"""Splits a tape into native segments and the PyTorch calls between them.

Between segments, real memory holds the truth. A view never crosses a boundary by itself: its root
does, and the view is made again on the other side, so a write through one is seen through all.
Each segment is for one device.
"""

import contextlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch

from firesteel import _torch
from firesteel._fallback import Fallback
from firesteel._lowering import collectives, sparse_lookups
from firesteel._lowering.call_outs import (
    add_call_out,
    can_call_out,
    can_hold,
    is_random,
    may_pass_gradients,
)
from firesteel._lowering.control import add_to
from firesteel._lowering.exports import export, symbols_in, symbols_needed_by
from firesteel._lowering.numbers import NeedsPythonError
from firesteel._lowering.output_levels import find_output_levels
from firesteel._lowering.placement import device_for, is_large_factorisation, is_pytorchs_job
from firesteel._lowering.refusals import check_tensors, try_table
from firesteel._lowering.segment import Segment, name_of
from firesteel._settings import Settings
from firesteel._tracing.host_calls import as_call
from firesteel._tracing.tape import (
    CPU,
    Call,
    HostCall,
    Literal,
    Slot,
    Step,
    Storage,
    Tape,
    device_of,
    slots_in,
)


@dataclass(frozen=True)
class Link:
    """Tells autograd that these outputs of a segment are computed from the tapped ones."""

    segment: Segment
    storages: set[Storage]
    taps: list[Slot]


Stage = Segment | HostCall | Link


def partition(tape: Tape, shape_env: Any, settings: Settings) -> list[Stage]:
    partitioner = _Partitioner(tape, shape_env, settings)
    done = 0
    for checkpoint in tape.checkpoints:
        partitioner.add_all(tape.steps[done : checkpoint.start])
        partitioner.add_checkpoint(tape.steps[checkpoint])
        done = checkpoint.stop
    partitioner.add_all(tape.steps[done:])
    return [*partitioner.finish(tape.outputs), *tape.epilogue]


def fallbacks_of(stages: list[Stage]) -> list[Fallback]:
    fallbacks: list[Fallback] = []
    for stage in stages:
        if isinstance(stage, Segment):
            fallbacks += filter(None, stage.fallbacks)
        elif isinstance(stage, HostCall) and stage.fallback:
            fallbacks.append(stage.fallback)
    return fallbacks


class _Partitioner:
    def __init__(self, tape: Tape, shape_env: Any, settings: Settings) -> None:
        self._freeze, self._may_fall_back = settings.freeze, settings.fallback
        self._calls_out = not settings.check  # The check runs a segment several times.
        self._stages: list[Stage] = []
        self._training = tape.training
        self._differentiable = tape.differentiable
        self._output_levels = find_output_levels(tape)
        self._open = Segment(shape_env, tape.training)
        # Each tensor is real (Python will hold it), a view of another, or made inside a segment.
        self._real: set[Slot] = {*slots_in(tape.inputs), *tape.attributes}
        self._given = frozenset(self._real)
        self._tables: dict[Slot, int | None] = {}  # As Segment.tables.
        self._views: dict[Slot, Call] = {}
        self._makers: dict[Slot, Segment] = {}
        self._fleeting: set[Slot] = set()  # Views that Python makes anew for each call.
        made = [slot for step in tape.steps for slot in slots_in(step.result)]
        self._has_gpu = device_of([*self._real, *made]) != CPU
        # With a GPU, a literal that is never written is made anew by each segment that reads it.
        self._literals: dict[Slot, Literal] = {}
        self._definers: dict[Any, Segment | HostCall] = {}  # Of the symbols that come from data.
        self._tracked = {slot.storage for slot in self._real if slot.storage.requires_grad}
        self._detached: set[Slot] = set()

    def add_all(self, steps: list[Step]) -> None:
        for step in steps:
            self.add(step)

    def add_checkpoint(self, steps: list[Step]) -> None:
        segment, first = self._open, self._open.next_source
        self.add_all(steps)
        segment.checkpoints.append((first, segment.next_source))

    def add(self, step: Step) -> None:
        for slot in self._output_levels.taps_before.get(step, ()):
            self._add_tap(slot)
        if isinstance(step, HostCall):
            if not self._add_natively(step):
                self._add_host_call(step)
        elif isinstance(step, Call):
            self._add_control(step) if step.bodies else self._add_call(step)
            if self._training:
                self._track(step)
        elif step.result.meta.foreign:
            self._add_host_call(HostCall(step.value.clone, (), {}, step.result))
        elif self._has_gpu and not step.result.storage.written:
            self._literals[step.result] = step
        else:
            self._turn_to(step.result.meta.device)
            self._open.add_literal(step)
            self._makers[step.result] = self._open

    def finish(self, returned: Any) -> list[Stage]:
        self._close()
        levels = self._output_levels.levels
        outputs = sorted(dict.fromkeys(slots_in(returned)), key=lambda slot: levels[slot.storage])
        links = self._links()
        sharers = Counter(slot.storage for slot in outputs)
        for slot in outputs:
            # Views are made of linked tensors, and a link takes the views of the level below.
            if levels[slot.storage] in links:
                self._stages.append(links.pop(levels[slot.storage]))
            root = self._root(slot)
            is_inside = root in self._makers and root not in self._real
            is_alone = sharers[slot.storage] == 1 and is_inside and _fills_storage(slot)
            if is_alone and all(map(self._makers[root].numbers.knows, self._late_symbols(slot))):
                # Nothing else sees this memory, so the view itself can be the segment's output.
                self._bring_into(self._makers[root], slot)
                self._makers[root].outputs.append(slot)
                self._real.add(slot)
            self._make_real(slot)
        self._add_exports(returned)
        return [s for s in self._stages if not isinstance(s, Segment) or s.computes or s.outputs]

    def _add_exports(self, returned: Any) -> None:
        if not any(isinstance(definer, Segment) for definer in self._definers.values()):
            return
        stages = [stage for stage in self._stages if not isinstance(stage, Link)]
        needed = symbols_in(returned).union(*map(symbols_needed_by, stages))
        for position, stage in reversed(list(enumerate(self._stages, 1))):
            if isinstance(stage, Segment):
                found = [symbol for symbol in needed if self._definers.get(symbol) is stage]
                self._stages[position:position] = export(stage, found)

    def _late_symbols(self, slot: Slot) -> set[Any]:
        """The symbols from data that it takes to make a view of its root."""
        symbols: set[Any] = set()
        while self._definers and slot in self._views:
            symbols |= symbols_needed_by(self._views[slot])
            slot = self._views[slot].reads[0]
        return symbols & self._definers.keys()

    def _links(self) -> dict[int, Link]:
        """By level. Only a graph of one segment is differentiated."""
        levels = self._output_levels.levels
        segment = next((s for s in self._stages if isinstance(s, Segment) and s.taps), None)
        links: dict[int, Link] = {}
        for slot in self._differentiable:
            if segment is not None and (level := levels[slot.storage]) > 0:
                taps = [tap for tap in segment.taps if levels[tap.storage] == level - 1]
                link = links.setdefault(level, Link(segment, set(), taps))
                link.storages.add(slot.storage)
        return links

    def _add_tap(self, slot: Slot) -> None:
        self._bring_into(self._open, slot)
        self._open.add_tap(slot)
        if slot.storage.written and slot not in self._views:
            for view in self._views:  # They are made again, of the tap.
                if view.storage is slot.storage:
                    self._open.handles.pop(view, None)

    def _add_natively(self, host: HostCall) -> bool:
        """A number is read or checked inside the open segment if Python would have to cut that."""
        call = as_call(host)
        if call is None or self._open.device != CPU or not self._waits_for_segment(host):
            return False
        try:
            self._record(call, CPU)
        except RuntimeError:
            return False
        return True

    def _add_control(self, call: Call) -> None:
        assert call.in_python is not None
        if device_of([*call.reads, *slots_in(call.result)]) == CPU:
            with contextlib.suppress(RuntimeError, IndexError):
                self._record_or_cut(call, CPU)
                return
        self._add_host_call(call.in_python())

    def _add_call(self, call: Call) -> None:
        device = device_for(call, self._is_literal) if self._has_gpu else CPU
        name = name_of(call.operator)
        communicates = collectives.communicates(call)
        if communicates and self._add_communication(call):
            return
        if communicates or is_pytorchs_job(name, device) or self._is_quicker_in_pytorch(name, call):
            self._add_host_call(replace(_on_host(call, None), is_delegated=True))
            return
        if self._training and self._gives_rows(call):
            renaming, call = sparse_lookups.with_own_table(call)
            self._add_host_call(renaming)
            self._tables[renaming.result] = sparse_lookups.padding_of(call)
        rest = try_table(call, lambda same: self._record_or_cut(same, device))
        if not isinstance(rest, Fallback):
            self.add_all(rest)
        elif not self._add_call_out(call, rest):
            self._add_host_call(_on_host(call, rest))

    def _gives_rows(self, call: Call) -> bool:
        if call.no_grad or not sparse_lookups.can_give_rows(call):
            return False
        return call.reads[0] in self._given and call.reads[0].storage.requires_grad

    def _is_quicker_in_pytorch(self, name: str, call: Call) -> bool:
        return (
            self._may_fall_back
            and is_large_factorisation(name, call)
            and not all(map(self._is_frozen, call.reads))
        )

    def _add_communication(self, call: Call) -> bool:
        if not (self._calls_out and collectives.can_be_step(self._open, call)):
            return False
        if self._hides_a_write(call):
            return False
        try:
            for slot in call.reads:
                self._bring_into(self._open, slot)
            collectives.add_step(self._open, call)
        except NotImplementedError:
            return False
        self._makers |= dict.fromkeys(slots_in(call.result), self._open)
        return True

    def _add_call_out(self, call: Call, fallback: Fallback) -> bool:
        segment = self._open
        if not (self._calls_out and segment.device == CPU and can_call_out(call, self._training)):
            return False
        if self._training and self._is_tracked(call) and may_pass_gradients(call):
            return False
        if not (self._training or segment.computes):  # Python can call it without a cut.
            return False
        if self._hides_a_write(call):
            return False
        try:
            for slot in call.reads:
                if not can_hold(segment, slot) or self._is_pending(slot):
                    self._bring_into(segment, slot)
                elif slot not in segment.inputs:
                    self._make_real(slot)
                    segment.add_input(slot, self._is_frozen(slot) and slot not in self._views)
            add_call_out(segment, call, fallback)
        except NotImplementedError:
            return False
        self._makers |= dict.fromkeys(slots_in(call.result), segment)
        return True

    def _is_tracked(self, call: Call) -> bool:
        carries = any(s.storage in self._tracked and s not in self._detached for s in call.reads)
        return carries and not call.no_grad

    def _track(self, call: Call) -> None:
        """Notes which of the tensors that it makes or writes may need gradients."""
        results = slots_in(call.result)
        if self._is_tracked(call) and call.operator is not torch.ops.aten.detach.default:
            self._tracked.update(slot.storage for slot in (*call.writes, *results))
        elif call.is_view and call.reads[0].storage in self._tracked:
            self._detached.update(results)

    def _record_or_cut(self, call: Call, device: torch.device | None) -> None:
        # The seed is drawn before a segment runs, and a fallback may move the generator.
        if any(self._open.fallbacks) and not self._training and is_random(call):
            self._close()
        try:
            self._record(call, device)
        except NeedsPythonError:
            self._close()
            self._record(call, device)

    def _record(self, call: Call, device: torch.device | None) -> None:
        check_tensors(call)
        if device is None:
            raise NotImplementedError("its tensors are on several devices")
        self._turn_to(device)
        if self._hides_a_write(call):
            self._close()
            if self._hides_a_write(call):
                raise NotImplementedError("it writes to memory that another argument shares")
        segment = self._open
        for slot in call.reads:
            self._bring_into(segment, slot)
        add_to(segment, call, self._calls_out)
        self._definers |= dict.fromkeys(call.bindings or (), segment)
        for slot in slots_in(call.result):
            if slot in call.reads:
                continue
            if call.is_view and slot.storage is call.reads[0].storage:
                self._views[slot] = call
            else:
                self._makers[slot] = segment

    def _hides_a_write(self, call: Call) -> bool:
        """Whether the open segment would write to memory that it has as two separate inputs."""
        segment = self._open
        for storage in {slot.storage for slot in call.reads if slot.storage.written}:
            if storage in segment.written or any(s.storage is storage for s in call.writes):
                roots = {self._root(slot) for slot in call.reads if slot.storage is storage}
                if len(roots | segment.roots.get(storage, set())) > 1:
                    return True
        return False

    def _root(self, slot: Slot) -> Slot:
        while slot in self._views:
            slot = self._views[slot].reads[0]
        return slot

    def _is_literal(self, slot: Slot) -> bool:
        root = self._root(slot)
        return root in self._literals and root not in self._real

    def _bring_into(self, segment: Segment, slot: Slot) -> None:
        chain = []
        is_literal = self._has_gpu and self._is_literal(slot)
        # From another device only the view itself is copied.
        takes_root = is_literal or slot.meta.device == segment.device
        while takes_root and slot not in segment.handles and slot in self._views:
            chain.append(self._views[slot])
            slot = chain[-1].reads[0]
        if slot not in segment.handles and is_literal:
            segment.add_literal(self._literals[slot])
        elif slot not in segment.handles:
            self._make_real(slot)
            self._add_input(segment, slot)
        for view in reversed(chain):
            segment.add_call(view)

    def _add_input(self, segment: Segment, slot: Slot) -> None:
        meta = slot.meta
        if not meta.reads_otherwise:
            # A GPU's memory cannot be sampled, so a write to a frozen weight could go unseen.
            segment.add_input(slot, segment.device == CPU and self._is_frozen(slot))
            if slot in self._tables:
                segment.tables[slot] = self._tables[slot]
            return
        # The segment takes what is stored, and makes the view again.
        view = _torch.conjugate_view if meta.is_conj else _torch.negative_view
        stored = Slot(
            meta._replace(is_conj=False, is_neg=meta.is_conj and meta.is_neg), slot.storage
        )
        self._stages.append(HostCall(view, (slot,), {}, stored, no_grad=False))
        self._fleeting.add(stored)
        self._add_input(segment, stored)
        segment.add_call(Call(view, (stored,), {}, slot, [stored], [], is_view=True))

    def _is_frozen(self, slot: Slot) -> bool:
        storage = slot.storage
        is_constant = storage.is_weight and not storage.written
        is_constant &= not (self._training and storage.requires_grad)
        # Prepared weights are found by their tensor, which a view of pairs is not.
        is_constant &= not (slot.meta.dtype.is_complex or slot in self._fleeting)
        return self._freeze and is_constant and not slot.meta.symbolic_parts()

    def _make_real(self, slot: Slot) -> None:
        """The segment that makes the tensor's root, if one does, must be closed."""
        chain = []
        while slot not in self._real and slot in self._views:
            chain.append(self._views[slot])
            slot = chain[-1].reads[0]
        if slot not in self._real and slot in self._literals:
            self._stages.append(HostCall(self._literals[slot].value.clone, (), {}, slot))
        elif slot not in self._real:
            self._makers[slot].outputs.append(slot)
        self._real.add(slot)
        for view in reversed(chain):
            self._stages.append(_on_host(view, None))
            self._real.update(slots_in(view.result))

    def _add_host_call(self, call: HostCall) -> None:
        reads = slots_in((call.args, call.kwargs))
        if not call.only_reads or self._waits_for_segment(call):
            self._close()
        for slot in reads:
            self._make_real(slot)
        self._stages.append(call)
        self._real.update(slots_in(call.result))
        self._definers |= dict.fromkeys(call.bindings, call)

    def _waits_for_segment(self, call: HostCall) -> bool:
        if any(map(self._is_pending, slots_in((call.args, call.kwargs)))):
            return True
        return bool(self._definers) and self._is_found_now(symbols_needed_by(call))

    def _is_pending(self, slot: Slot) -> bool:
        segment = self._open
        if slot.storage in segment.written or self._makers.get(self._root(slot)) is segment:
            return True
        return self._is_found_now(self._late_symbols(slot))

    def _is_found_now(self, symbols: set[Any]) -> bool:
        return any(self._definers.get(symbol) is self._open for symbol in symbols)

    def _turn_to(self, device: torch.device) -> None:
        if device != self._open.device:
            self._close()
            self._open.start_on(device)

    def _close(self) -> None:
        # Its recorder stays unfinished, as later steps may yet ask it for outputs.
        if self._open.handles or self._open.computes:
            self._stages.append(self._open)
            self._open = self._open.new_sibling()


def _on_host(call: Call, fallback: Fallback | None) -> HostCall:
    return HostCall(
        call.operator,
        call.args,
        call.kwargs,
        call.result,
        call.bindings or {},
        fallback,
        call.autocast,
        no_grad=call.no_grad,
    )


def _fills_storage(slot: Slot) -> bool:
    """Whether the tensor's elements are exactly those of its storage, in some order."""
    meta = slot.meta
    if meta.reads_otherwise:
        return False

    def expression(value: Any) -> Any:
        return getattr(value, "expression", value)

    axes = [
        (expression(stride), expression(size))
        for stride, size in zip(meta.strides, meta.shape, strict=True)
        if size != 1
    ]
    covered: Any = 1
    while axes:
        axis = next((axis for axis in axes if axis[0] == covered), None)
        if axis is None:
            return False
        axes.remove(axis)
        covered = covered * axis[1]
    return bool(covered * meta.dtype.itemsize == expression(meta.storage_bytes))
