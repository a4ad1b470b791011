"""The option `check`: holds each call of a segment against eager, and finds what differs.

If the results differ, each operator is compiled alone and given eager's inputs. If all of them are
right, the fault is in how they were put together, and bisection finds the shortest run of steps
from the segment's start that goes wrong.
"""

import bisect
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from firesteel import _core
from firesteel._checking.replay import (
    Replay,
    copy_with_layout,
    describe_difference,
    largest_error,
)
from firesteel._errors import CheckError
from firesteel._execution.complex_ports import with_complex_ports
from firesteel._execution.native import Native
from firesteel._fallback import Origin, describe_type
from firesteel._lowering.control import add_to
from firesteel._lowering.segment import Segment
from firesteel._settings import Settings
from firesteel._tracing.tape import Call, Literal, Slot, Storage, Symbolic, slots_in
from firesteel._training.autograd import compile_with_gradients

# For one operator, by the narrowest float that it meets.
_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}
_TOLERANCES |= {dtype.to_complex(): _TOLERANCES[dtype] for dtype in (torch.float32, torch.float64)}
# Rounding errors add up along a graph.
_SLACK_FOR_MANY = 5
# Where eager itself is far from the exact result, we may be this many times as far.
_SLACK_BESIDE_EAGER = 4


class _Difference(NamedTuple):
    text: str
    slot: Slot | None
    """The value that differs, or None for a gradient."""


@dataclass
class _Stretch:
    """Steps that are compiled together."""

    segment: Segment
    outputs: list[Slot]
    native: Native
    written: list[int]
    wanted: _core.Wanted | None
    is_random: bool

    @functools.cached_property
    def tolerance(self) -> float:
        slots = self.segment.handles
        return max((_TOLERANCES.get(slot.meta.dtype, 0.0) for slot in slots), default=0.0)

    def compare(self, given: Replay, slack: float = 1) -> _Difference | None:
        """`given` has the values of the inputs, and is left as it is."""
        ours = self.observe(given, self.run_compiled)
        eagers = self.observe(given, self._run_eagerly)
        exact = functools.cache(lambda: self._observe_exactly(given))
        tolerance = slack * self.tolerance
        for position, (what, slot) in enumerate(self._observed()):
            actual, expected = ours[position], eagers[position]
            if largest_error(actual, expected) <= tolerance:
                continue
            if truth := exact():
                allowed = _SLACK_BESIDE_EAGER * largest_error(expected, truth[position])
                error = largest_error(actual, truth[position])
                if error < math.inf and error <= max(tolerance, allowed):
                    continue
                if slot is None and self._has_cancelled(actual, truth, position):
                    continue
            return _Difference(f"{what} {describe_difference(actual, expected, tolerance)}", slot)
        return None

    def _has_cancelled(self, gradient: Tensor, truth: list[Tensor], position: int) -> bool:
        """Whether it is exactly zero but for rounding, as is that of a bias before a batch norm."""
        assert self.wanted is not None
        others = [exact for exact in truth[-len(self.wanted.inputs) :] if exact.numel()]
        scale = max(float(exact.abs().max()) for exact in others)
        is_zero = float(truth[position].abs().max()) <= _TOLERANCES[torch.float64] * scale
        return is_zero and float(gradient.abs().max()) <= self.tolerance * scale

    def observe(
        self, given: Replay, run: Callable[[Replay], Sequence[Tensor]], is_exact: bool = False
    ) -> list[Tensor]:
        """The outputs, the inputs that are written, and gradients for fixed random upstreams."""
        replay = self.start(given, is_exact)
        inputs = list(replay.values.values())
        outputs = run(replay)
        seen = [*outputs, *(inputs[position] for position in self.written)]
        if self.wanted is not None:
            total = torch.zeros((), requires_grad=True)
            for position in self.wanted.outputs:
                generator = torch.Generator().manual_seed(position)
                output = outputs[position]
                output = (
                    torch.view_as_real(output.resolve_conj()) if output.is_complex() else output
                )
                total = total + (output * torch.randn(output.shape, generator=generator)).sum()
            sources = [inputs[position] for position in self.wanted.inputs]
            seen += torch.autograd.grad(total, sources, materialize_grads=True)
        return [tensor.detach().to_dense() for tensor in seen]

    def start(self, given: Replay, is_exact: bool = False) -> Replay:
        replay = Replay({}, dict(given.sizes), is_exact)
        wanted = () if self.wanted is None else self.wanted.inputs
        for position, name in enumerate(self.segment.inputs):
            tensor = given.tensor(name)
            if position in self.written:
                tensor = copy_with_layout(tensor)
            tensor = replay.widened(tensor)
            # Any other stays the same object, by which packed weights are found.
            if position in wanted or tensor.requires_grad:
                is_frozen = name in self.segment.frozen
                tensor = tensor if is_frozen else tensor.detach().requires_grad_(position in wanted)
            replay.values[name] = tensor
        return replay

    def run_compiled(self, replay: Replay) -> Sequence[Tensor]:
        parameters = [replay.integer(expression) for expression in self.segment.parameters]
        return self.native(tuple(replay.values.values()), parameters)

    def _run_eagerly(self, replay: Replay) -> Sequence[Tensor]:
        replay.run(self.segment.steps)
        return [replay.values[slot] for slot in self.outputs]

    def _observe_exactly(self, given: Replay) -> list[Tensor]:
        try:
            return self.observe(given, self._run_eagerly, is_exact=True)
        except RuntimeError:  # Such as for a view of a float's bits.
            return []

    def _observed(self) -> list[tuple[str, Slot | None]]:
        inputs: list[Any] = self.segment.inputs
        wanted = () if self.wanted is None else self.wanted.inputs
        return [
            *[("the result", slot) for slot in self.outputs],
            *[("the tensor that is written", inputs[position]) for position in self.written],
            *[(f"the gradient of input {position}", None) for position in wanted],
        ]


class Checked:
    """Is called as a NativeCall is. Raises CheckError before anything has been written."""

    def __init__(
        self,
        segment: Segment,
        graph: _core.Graph,
        native: Native,
        wanted: _core.Wanted | None,
        settings: Settings,
    ) -> None:
        self._whole = _Stretch(
            segment, segment.outputs, native, graph.updated_inputs, wanted, segment.has_seed
        )
        self._steps, self._settings = segment.steps, settings
        self._alone: dict[int, _Stretch] = {}
        self._tracked: set[Storage] = set()  # What eager records for autograd.

    def __call__(self, inputs: tuple[Tensor, ...], parameters: Sequence[int]) -> Sequence[Tensor]:
        whole = self._whole
        given = Replay(
            dict(zip(whole.segment.inputs, inputs, strict=False)),  # The seed is left out.
            dict(zip(whole.segment.parameters, map(sympy.Integer, parameters), strict=True)),
        )
        with ExitStack() as stack:
            device = whole.segment.device
            stack.enter_context(torch.random.fork_rng([] if device.type == "cpu" else [device]))
            stack.enter_context(
                torch.autocast(device.type, enabled=False)
            )  # The steps have its casts.
            stack.enter_context(torch.set_grad_enabled(whole.wanted is not None))
            if whole.wanted is not None:  # The user's hooks are for the user's graph.
                hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda kept: kept)
                stack.enter_context(hooks)
            self._check(given)
        return whole.native(inputs, parameters)

    def _check(self, given: Replay) -> None:
        whole = self._whole
        if not whole.is_random and whole.compare(given) is None:
            return
        self._check_each(given)
        if not whole.is_random and (difference := whole.compare(given, _SLACK_FOR_MANY)):
            self._check_prefixes(given, difference)

    def _check_each(self, given: Replay) -> None:
        replay = self._whole.start(given)
        last_reads = {
            slot: position
            for position, step in enumerate(self._steps)
            for slot in getattr(step, "reads", ())
        }
        for position, step in enumerate(self._steps):
            if isinstance(step, Literal) or not _results_of(step):
                replay.run([step])
                continue
            before = Replay(dict(replay.values), dict(replay.sizes))
            written = {slot.storage for slot in step.writes}
            for slot in step.reads:
                tensor = replay.values[slot]
                if slot.storage in written:
                    copy = copy_with_layout(tensor.detach())
                    before.values[slot] = copy.requires_grad_(tensor.requires_grad)
            replay.run([step])
            results = _results_of(step)
            self._tracked.update(s.storage for s in results if replay.values[s].requires_grad)
            if position not in self._alone:
                self._alone[position] = self._compile_alone(step, before)
            alone = self._alone[position]
            for clone in alone.segment.steps[:-1]:
                assert isinstance(clone, Call)
                before.values[clone.reads[0]] = before.values[clone.result]
            if not alone.is_random and (difference := alone.compare(before)):
                types = ", ".join(describe_type(before.values[slot]) for slot in step.reads)
                raise _error(
                    step, f"Compiled alone, on eager's inputs ({types}), {difference.text}"
                )
            for slot in step.reads:
                if last_reads[slot] == position:
                    replay.values.pop(slot, None)

    def _check_prefixes(self, given: Replay, of_whole: _Difference) -> None:
        @functools.cache
        def compare(count: int) -> _Difference | None:
            prefix = self._compile_prefix(count, self._live_after(count))
            return prefix.compare(given, _SLACK_FOR_MANY)

        counts = [i + 1 for i, step in enumerate(self._steps) if isinstance(step, Call)]
        first = bisect.bisect_left(counts[:-1], True, key=lambda count: bool(compare(count)))
        count = counts[first]
        step, difference = self._steps[count - 1], compare(count) or of_whole
        assert isinstance(step, Call)
        if compare(count) and self._only_amplifies(given, count, difference):
            _warn_of_rounding(step)
            return
        how = "It is right alone, but compiled with the operators before it"
        raise _error(step, f"{how}, {difference.text}")

    def _only_amplifies(self, given: Replay, count: int, difference: _Difference) -> bool:
        """Whether the step gives what eager would on our inputs, as an argmax near a tie does."""
        step = self._steps[count - 1]
        assert isinstance(step, Call)
        results = _results_of(step)
        if difference.slot is None or all(
            difference.slot.storage is not s.storage for s in results
        ):
            return False
        before = self._compile_prefix(count - 1, step.reads)
        after = self._compile_prefix(count, results)
        replay = self._whole.start(given)
        replay.run(self._steps[: count - 1])  # For the numbers that they find.
        for slot, tensor in zip(
            step.reads, before.observe(given, before.run_compiled), strict=False
        ):
            replay.values[slot] = replay.laid_out(tensor, slot)
        replay.run([step])
        pairs = zip(after.observe(given, after.run_compiled), results, strict=False)
        return all(largest_error(ours, replay.values[s]) <= after.tolerance for ours, s in pairs)

    def _live_after(self, count: int) -> list[Slot]:
        """The tensors, not their views, that the first steps leave for later ones."""
        later = [slot for step in self._steps[count:] for slot in getattr(step, "reads", ())]
        needed = {slot.storage for slot in (*later, *self._whole.outputs)}
        needed -= self._whole.segment.roots.keys()
        roots: dict[Storage, Slot] = {}
        for step in self._steps[:count]:
            for slot in slots_in(step.result):
                if slot.storage in needed:
                    roots.setdefault(slot.storage, slot)
        return list(roots.values())

    def _compile_alone(self, step: Call, before: Replay) -> _Stretch:
        # It writes to clones, since an input that is written can have no gradient.
        inputs = {
            slot: Slot(slot.meta, Storage()) if slot in step.writes else slot for slot in step.reads
        }
        clones = [
            Call(torch.ops.aten.clone.default, (source,), {}, slot, [source], [])
            for slot, source in inputs.items()
            if source is not slot
        ]
        tracked = [source for slot, source in inputs.items() if before.values[slot].requires_grad]
        return self._compile(list(inputs.values()), tracked, [*clones, step], _results_of(step))

    def _compile_prefix(self, count: int, outputs: list[Slot]) -> _Stretch:
        inputs = slots_in(self._whole.segment.inputs)
        tracked = [slot for slot in inputs if slot.storage.requires_grad]
        return self._compile(inputs, tracked, self._steps[:count], outputs)

    def _compile(
        self,
        inputs: list[Slot],
        tracked: list[Slot],
        steps: Sequence[Call | Literal],
        outputs: list[Slot],
    ) -> _Stretch:
        whole = self._whole
        segment = whole.segment.new_sibling()
        for slot in inputs:
            segment.add_input(slot, slot in whole.segment.frozen)
        for step in steps:
            add_to(segment, step) if isinstance(step, Call) else segment.add_literal(step)
        for slot in outputs:
            segment.outputs.append(dense := _dense_twin(slot))
            segment.handles[dense] = segment.handles[slot]
        graph, has_seed = segment.finish()

        sources = [
            i for i, slot in enumerate(inputs) if slot in tracked and slot not in segment.frozen
        ]
        sinks = [i for i, slot in enumerate(outputs) if slot.storage in self._tracked]
        has_gradients = whole.wanted and sources and sinks
        wanted = _core.Wanted(sources, sinks, (), ()) if has_gradients else None
        native = compile_with_gradients(graph, wanted, self._settings)
        native = with_complex_ports(native, segment.inputs, segment.outputs)
        return _Stretch(segment, outputs, native, graph.updated_inputs, wanted, has_seed)


def _results_of(step: Call) -> list[Slot]:
    return list(dict.fromkeys([*slots_in(step.result), *step.writes]))


def _dense_twin(slot: Slot) -> Slot:
    """A view's own strides may not do for an output."""
    strides: list[int | Symbolic] = []
    stride = sympy.Integer(1)
    for size in reversed(slot.meta.shape):
        strides.insert(0, int(stride) if stride.is_Integer else Symbolic(stride, int, None))
        stride *= getattr(size, "expression", size)
    return Slot(
        slot.meta._replace(strides=tuple(strides), offset=0, is_conj=False, is_neg=False), Storage()
    )


def _place(origin: Origin) -> str:
    return f" at {origin.brief}" if origin.brief else ""


def _error(step: Call, detail: str) -> CheckError:
    headline = f"{step.operator}{_place(step.origin)} is the first operator that differs from eager"
    return CheckError(f"{headline}.{step.origin}\n{detail}.", str(step.operator), step.origin.brief)


def _warn_of_rounding(step: Call) -> None:
    warnings.warn_explicit(
        f"Firesteel's results differ from eager's from {step.operator}{_place(step.origin)} on. "
        "The operator is right, but it amplifies the rounding errors of its inputs",
        UserWarning,
        step.origin.path or "firesteel",
        step.origin.line,
        module="firesteel",
    )
