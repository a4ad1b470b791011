"""cond, while_loop, scan and map as branches and loops of a segment's plan.

Numbers enter and leave a body as tensors without axes.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from firesteel import _core
from firesteel._fallback import Fallback, NotCompilableError
from firesteel._lowering import collectives
from firesteel._lowering.call_outs import add_call_out, can_call_out, may_pass_gradients
from firesteel._lowering.flex_attention import add_flex_attention
from firesteel._lowering.numbers import apply
from firesteel._lowering.refusals import check_tensors, try_table
from firesteel._lowering.segment import Segment
from firesteel._tracing.flex_attention import is_flex_attention
from firesteel._tracing.host_calls import as_call
from firesteel._tracing.metadata import DTYPES
from firesteel._tracing.tape import CPU, Body, Call, HostCall, Step, device_of, leaves, slots_in

Handles = list[Any]


def add_to(segment: Segment, call: Call, calls_out: bool = False) -> None:
    """As Segment.add_call, for an operator with bodies too."""
    if call.bodies:
        _Control(segment, call, calls_out).add()
    elif is_flex_attention(call.operator):
        add_flex_attention(segment, call)
    else:
        segment.add_call(call)


class _Control:
    def __init__(self, segment: Segment, call: Call, calls_out: bool) -> None:
        self._segment, self._call, self._calls_out = segment, call, calls_out
        self._recorder, self._source = segment.recorder, call.origin.brief

    def add(self) -> None:
        segment, call = self._segment, self._call
        if device_of([*call.reads, *slots_in(call.result)]) != CPU:
            raise NotImplementedError("a GPU takes no branch by itself")
        records: dict[str, Callable[..., Handles]] = {
            "cond": self._cond,
            "while_loop": self._while_loop,
            "scan": self._scan,
            "map_impl": self._map,
        }
        count, written, computes = len(segment.callees), set(segment.written), segment.computes
        try:
            results = records[call.operator.name()](*call.args)
        except Exception:
            del segment.callees[count:], segment.fallbacks[count:]
            segment.written, segment.computes = written, computes
            raise
        if segment.training and call.no_grad:
            results = [r and apply(self._recorder, "detach.default", r) for r in results]
        try:
            segment.receive(call.result, call.bindings or {}, results, call)
        except RuntimeError as refusal:
            if not call.writes and len(segment.callees) == count:
                raise
            # The recorder has its effects, so Python must not repeat them.
            fallback = Fallback(call.operator.name(), str(refusal), call.origin)
            raise NotCompilableError(fallback) from refusal
        segment.note(call)

    def _cond(self, predicate: Any, *_: object) -> Handles:
        if_true, if_false = (functools.partial(self._run, body, []) for body in self._call.bodies)
        truth = self._as_truth(self._segment.tensor_of(predicate))
        return self._recorder.cond(truth, if_true, if_false, self._source)

    def _while_loop(self, _condition: object, _body: object, initial: Any, *_: object) -> Handles:
        condition, body = self._call.bodies
        return self._recorder.loop(
            lambda carried: self._run(condition, carried)[0],
            [self._segment.tensor_of(value) for value in initial],
            lambda _, carried: self._run(body, carried),
            self._source,
        )

    def _scan(self, _body: object, initial: Any, sequences: Any, *_: object) -> Handles:
        wholes = [self._segment.handles[slot] for slot in sequences]
        [body] = self._call.bodies
        present = [output is not None for output in body.outputs]

        def run_round(position: _core.Size, carried: Handles) -> Handles:
            rows = [apply(self._recorder, "select.int", whole, 0, position) for whole in wholes]
            return [result for result in self._run(body, carried + rows) if result is not None]

        start = [self._segment.tensor_of(value) for value in initial]
        results = iter(self._recorder.loop(wholes[0].shape[0], start, run_round, self._source))
        return [next(results) if is_present else None for is_present in present]

    def _map(self, body: object, sequences: Any, *_: object) -> Handles:
        return self._scan(body, (), sequences)

    def _as_truth(self, tensor: _core.Tensor) -> _core.Tensor:
        truth = apply(self._recorder, "_to_copy.default", tensor, dtype=DTYPES[torch.bool])
        return apply(self._recorder, "reshape.default", truth, [])

    def _run(self, body: Body, given: Handles) -> Handles:
        segment = self._segment
        with segment.scope():
            segment.receive(body.inputs, body.bindings, given, self._call)
            self._add_all(body.steps)
            return [None if v is None else segment.tensor_of(v) for v in leaves(body.outputs)]

    def _add_all(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Call):
                self._add_call(step)
            elif isinstance(step, HostCall):
                if (call := as_call(step)) is None:
                    raise NotImplementedError("Python has to run in the middle of a body")
                self._record(call)
            elif step.result.meta.foreign or step.result.meta.device != CPU:
                raise NotImplementedError("a body makes a tensor that is not a plain one")
            else:
                self._segment.add_literal(step)

    def _add_call(self, call: Call) -> None:
        if call.bodies:
            self._record(call)
            return
        is_step = collectives.communicates(call) and collectives.can_be_step(self._segment, call)
        if is_step and self._calls_out:
            collectives.add_step(self._segment, call)
            return
        rest = try_table(call, self._record)
        if not isinstance(rest, Fallback):
            self._add_all(rest or [])
            return
        training = self._segment.training
        needs_gradients = training and may_pass_gradients(call)
        if needs_gradients or not (self._calls_out and can_call_out(call, training)):
            raise NotImplementedError(f"{rest.subject}: {rest.reason}")
        add_call_out(self._segment, call, rest)

    def _record(self, call: Call) -> None:
        check_tensors(call)
        if device_of([*call.reads, *slots_in(call.result)]) != CPU:
            raise NotImplementedError("its tensors are on several devices")
        add_to(self._segment, call, self._calls_out)
