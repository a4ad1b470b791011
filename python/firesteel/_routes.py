"""Decides whether our own trace and derivatives will do for a graph, or AOTAutograd's are needed.

Our trace runs below autograd, so it would miss whatever changes a gradient but not a value.
"""

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from firesteel._fallback import Fallback, NotCompilableError
from firesteel._partition import Stage
from firesteel._screening import example_of, is_pytorchs_own, name_of_node, uses_function_transforms
from firesteel._segment import Segment
from firesteel._tape import Call, HostCall, Slot, Step, Tape, slots_in

aten = torch.ops.aten

_RUN_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, "backward")
_STEER_AUTOGRAD = {
    "_enter_inference_mode",
    "_register_hook_trampoline",
    "detach_",
    "register_hook",
    "requires_grad_",
    "retain_grad",
}


class GeneralRouteError(Exception):
    """The graph needs AOTAutograd, for the reason given."""


def check_graph(module: GraphModule, training: bool) -> None:
    for node in module.graph.nodes:
        if is_traceable_wrapper_subclass(example := example_of(node)):
            raise GeneralRouteError(f"it has a {type(example).__name__}")
        if node.op.startswith("call") and (
            node.target in _RUN_AUTOGRAD or (training and _hides_derivative(node))
        ):
            raise GeneralRouteError(f"it calls {name_of_node(node)}")
    if training and uses_function_transforms(module):
        raise GeneralRouteError("it uses torch.func")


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
    for step in tape.steps:
        if not isinstance(step, Call):
            continue
        if _has_foreign_derivative(step):
            raise GeneralRouteError(f"it calls {step.operator}")
        for slot in step.writes:
            writes_input |= slot.storage.requires_grad
            is_hidden = step.no_grad or slot in detached
            if is_hidden and slot.storage in tracked and not slot.storage.is_input:
                # Eager's gradient ignores such a write. No graph of pure values says that.
                reason = "autograd does not see this write to a tensor that it is recording"
                raise NotCompilableError(Fallback(str(step.operator), reason, step.origin))
        if step.is_view:
            if step.no_grad or step.operator is aten.detach.default or step.reads[0] in detached:
                detached.update(slots_in(step.result))
        elif not step.no_grad and any(
            s.storage in tracked and s not in detached for s in step.reads
        ):
            tracked.update(
                s.storage for s in slots_in(step.result) if s.meta.dtype.is_floating_point
            )
    if writes_input:
        raise GeneralRouteError("it writes to an argument that needs gradients")


def _has_foreign_derivative(step: Step) -> bool:
    if not isinstance(step, Call):
        return False
    if step.operator is aten.embedding.default:
        return any(step.args[4:])  # A sparse gradient.
    return step.operator.namespace not in ("aten", "prims")


def check_stages(stages: list[Stage]) -> None:
    for stage in stages:
        if isinstance(stage, HostCall) and stage.fallback is not None:
            raise GeneralRouteError(f"{stage.fallback.subject}: {stage.fallback.reason}")
    if sum(isinstance(stage, Segment) for stage in stages) > 1:
        raise GeneralRouteError("Python has to run in the middle of it")
