"""Traces the branches and bodies of control flow, so that a segment can take it as one call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule

from firesteel._fallback import NotCompilableError, Origin
from firesteel._tracing.global_state import global_state, in_global_state
from firesteel._tracing.host_calls import binding_call
from firesteel._tracing.metadata import describe_number, describe_tensor, example_of, find_bindings
from firesteel._tracing.tape import (
    Body,
    Call,
    HostCall,
    Slot,
    Step,
    Storage,
    Tape,
    latest,
    leaves,
    map_leaves,
    slots_in,
)

BodyCompiler = Callable[[GraphModule], Callable[..., Any]]


class Bodies:
    def __init__(self, tape: Tape, symbols: set[Any], compile_body: BodyCompiler) -> None:
        self._tape, self._symbols, self._compile_body = tape, symbols, compile_body

    def trace(
        self,
        operator: Any,
        host: HostCall,
        origin: Origin,
        trace_module: Callable[[GraphModule, list[Any]], Any],
    ) -> Call | HostCall:
        """`host` runs the operator in Python, on bodies that are not compiled yet."""
        compile_body, state = self._compile_body, global_state()

        def in_python() -> HostCall:
            with in_global_state(state):
                args = [compile_body(a) if isinstance(a, GraphModule) else a for a in host.args]
            return replace(host, args=args, is_delegated=True)

        # Each operator's last argument holds what its bodies take from outside.
        modules, captured = [a for a in host.args if isinstance(a, GraphModule)], host.args[-1]
        try:
            bodies = [self._trace_body(module, captured, trace_module) for module in modules]
        except NotCompilableError:
            return in_python()
        calls = [call for body in bodies for call in calls_in(body.steps)]
        attributes = [s for call in calls for s in call.reads if s in self._tape.attributes]
        reads = list(dict.fromkeys([*slots_in(host.args), *attributes]))
        written = {slot.storage for call in calls for slot in call.writes}
        results = slots_in(host.result)
        fresh = {slot.storage for slot in results} - {slot.storage for slot in reads}
        # A write to what a round is given would be one to the caller's tensor.
        if len(fresh) < len(results) or any(
            slot.storage.written for body in bodies for slot in slots_in(body.inputs)
        ):
            return in_python()
        return Call(
            operator,
            host.args,
            {},
            host.result,
            reads,
            [slot for slot in reads if slot.storage in written],
            autocast=host.autocast,
            origin=origin,
            no_grad=not torch.is_grad_enabled(),
            bindings=host.bindings,
            bodies=bodies,
            in_python=in_python,
        )

    def _trace_body(
        self,
        module: GraphModule,
        captured: Sequence[Any],
        trace_module: Callable[[GraphModule, list[Any]], Any],
    ) -> Body:
        tape, outer_symbols = self._tape, set(self._symbols)
        examples = [example_of(node) for node in module.graph.find_nodes(op="placeholder")]
        own = examples[: len(examples) - len(captured)]
        bindings = find_bindings(own, self._symbols)
        inputs = [
            Slot(describe_tensor(x), Storage())
            if isinstance(x, torch.Tensor)
            else describe_number(x)
            for x in own
        ]
        outer = tape.steps, tape.checkpoints
        tape.steps, tape.checkpoints = [], []
        try:
            # A body may have symbols of its own for what it captures.
            for example, value in zip(examples[len(own) :], captured, strict=True):
                if renamed := find_bindings(example, self._symbols):
                    tape.steps.append(binding_call(value, renamed))
            outputs = trace_module(module, [*inputs, *captured])
            return Body(inputs, bindings, tape.steps, list(leaves(map_leaves(latest, outputs))))
        finally:
            tape.steps, tape.checkpoints = outer
            self._symbols.intersection_update(outer_symbols)


def calls_in(steps: Sequence[Step]) -> Iterator[Call]:
    """Those of a body come before the call that has it."""
    for step in steps:
        if isinstance(step, Call):
            for body in step.bodies:
                yield from calls_in(body.steps)
            yield step
