"""Decides whether our own trace and derivatives will do for a graph, or AOTAutograd's are needed.

Our trace runs below autograd, so it would miss whatever changes a gradient but not a value.
"""

import itertools

import torch
from torch.fx import GraphModule, Node

from firesteel import _core, _torch
from firesteel._fallback import Fallback, NotCompilableError
from firesteel._lowering.partition import Link, Stage
from firesteel._lowering.segment import Segment, name_of
from firesteel._lowering.sparse_lookups import asks_for_sparse_gradient, can_give_rows
from firesteel._torch import HigherOrderOperator
from firesteel._tracing.bodies import calls_in
from firesteel._tracing.control_flow import CHECKPOINT, STRUCTURED
from firesteel._tracing.metadata import example_of
from firesteel._tracing.screening import (
    is_pytorchs_own,
    name_of_node,
    uses_function_transforms,
)
from firesteel._tracing.tape import Call, HostCall, Slot, Tape, slots_in

aten = torch.ops.aten

_RUN_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, "backward")
_STEER_AUTOGRAD = {
    _torch.enter_inference_mode.__name__,
    _torch.HOOK_TRAMPOLINE,
    "detach_",
    "register_hook",
    "requires_grad_",
    "retain_grad",
}

# Our derivatives are those of PyTorch 2.14. In other releases, these differ at ties or at NaN.
_OTHER_DERIVATIVES = set() if _torch.RELEASE == (2, 14) else {"fmax", "fmin"}
if _torch.RELEASE < (2, 14):
    _OTHER_DERIVATIVES |= {"clamp", "clamp_max", "clamp_min", "clip", "cosine_embedding_loss"}
    _OTHER_DERIVATIVES |= {"hinge_embedding_loss", "margin_ranking_loss", "triplet_margin_loss"}


class NeedsAotAutogradError(Exception):
    """The graph needs AOTAutograd, for the reason given."""


def check_graph(module: GraphModule, training: bool) -> None:
    for node in module.graph.nodes:
        if _torch.is_wrapper_subclass(example := example_of(node)):
            raise NeedsAotAutogradError(f"it has a {type(example).__name__}")
        is_higher_order = isinstance(node.target, HigherOrderOperator)
        if training and is_higher_order and node.target.name() in (CHECKPOINT, *STRUCTURED):
            for body in _bodies_of(module, node):
                if _torch.CHECKPOINT_POLICY in body.meta:
                    raise NeedsAotAutogradError("a checkpoint has a context_fn")
                check_graph(body, training)
        elif node.op.startswith("call") and (
            node.target in _RUN_AUTOGRAD or (training and _hides_derivative(node))
        ):
            raise NeedsAotAutogradError(f"it calls {name_of_node(node)}")
    if training and uses_function_transforms(module):
        raise NeedsAotAutogradError("it uses torch.func")


def _bodies_of(module: GraphModule, node: Node) -> list[GraphModule]:
    names = [str(source.target) for source in node.all_input_nodes if source.op == "get_attr"]
    return [body for name in names if isinstance(body := getattr(module, name, None), GraphModule)]


def _hides_derivative(node: Node) -> bool:
    if isinstance(node.target, HigherOrderOperator) or name_of_node(node) in _STEER_AUTOGRAD:
        return True
    if node.kwargs.get("requires_grad"):
        return True
    return isinstance(example_of(node), torch.Tensor | tuple | list) and not is_pytorchs_own(node)


def check_tape(tape: Tape) -> None:
    tracked = {slot.storage for slot in slots_in(tape.inputs) if slot.storage.requires_grad}
    detached: set[Slot] = set()
    writes_input = False
    calls, outermost = list(calls_in(tape.steps)), set(tape.steps)
    arguments = {*slots_in(tape.inputs), *tape.attributes}
    given = slots_in([body.inputs for call in calls for body in call.bodies])
    tracked.update(slot.storage for slot in given if slot.meta.can_have_gradient)
    for step in calls:
        if not step.bodies and _has_foreign_derivative(step):
            raise NeedsAotAutogradError(f"it calls {step.operator}")
        carries = not step.no_grad and any(
            slot.storage in tracked and slot not in detached for slot in step.reads
        )
        if carries and step.operator.__name__.partition(".")[0].rstrip("_") in _OTHER_DERIVATIVES:
            raise NeedsAotAutogradError(f"this PyTorch has another derivative of {step.operator}")
        if carries and step.reads[0].storage in tracked and asks_for_sparse_gradient(step):
            if step.reads[0].storage.written and step.reads[0].storage.is_input:
                # As under max_norm. AOTAutograd would make the gradient dense.
                reason = "it has a sparse gradient, and its table is written"
                raise NotCompilableError(Fallback(str(step.operator), reason, step.origin))
            is_plain = step in outermost and step.reads[0] in arguments and can_give_rows(step)
            if not is_plain and step.reads[0] not in detached:
                raise NeedsAotAutogradError(f"{step.operator} has a sparse gradient")
        for slot in step.writes:
            writes_input |= slot.storage.requires_grad
            is_recorded = slot.storage in tracked and not slot.storage.is_input
            if (slot in detached and (carries or is_recorded)) or (step.no_grad and is_recorded):
                # The memory now has one value and two histories, which no pure graph can say.
                reason = "it writes to a tensor that autograd records, through detach or no_grad"
                raise NotCompilableError(Fallback(str(step.operator), reason, step.origin))
        results = slots_in(step.result)
        if step.is_view:
            if step.no_grad or step.operator is aten.detach.default or step.reads[0] in detached:
                detached.update(results)
        elif carries:
            tracked.update(slot.storage for slot in results if slot.meta.can_have_gradient)
    if writes_input:
        raise NeedsAotAutogradError("it writes to an argument that needs gradients")


def _has_foreign_derivative(step: Call) -> bool:
    is_pytorchs = step.operator.namespace in ("aten", "prims")
    return not is_pytorchs and not _core.has_operator(name_of(step.operator))


def check_stages(stages: list[Stage]) -> None:
    for stage in stages:
        if isinstance(stage, HostCall) and stage.fallback is not None:
            raise NeedsAotAutogradError(f"{stage.fallback.subject}: {stage.fallback.reason}")
        if isinstance(stage, HostCall) and stage.is_delegated:
            raise NeedsAotAutogradError(f"PyTorch runs {stage.function.__name__}")
    segments = [stage for stage in stages if isinstance(stage, Segment)]
    links = [stage for stage in stages if isinstance(stage, Link)]
    if any(slot.meta.dtype.is_complex for link in links for slot in link.segment.outputs):
        raise NeedsAotAutogradError("it has complex outputs, and outputs that depend on others")
    # A host call that reads an output would have its view made before the output is linked.
    from_segment = itertools.dropwhile(lambda stage: not isinstance(stage, Segment), stages)
    is_read = any(isinstance(stage, HostCall) and stage.only_reads for stage in from_segment)
    if len({*segments, *[link.segment for link in links]}) > 1 or (links and is_read):
        raise NeedsAotAutogradError("Python has to run in the middle of it")
