"""Facts that can be read from PyTorch's own trace of a graph."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from firesteel import _torch
from firesteel._fallback import Fallback, NotCompilableError, Origin
from firesteel._torch import HigherOrderOperator, OpOverload, OpOverloadPacket
from firesteel._tracing.metadata import example_of, is_compiled_for
from firesteel._tracing.writes import written_arguments

_REBINDING = {"set_", "shallow_copy_data_"}


def name_of_node(node: Node) -> str:
    target = node.target
    if isinstance(target, HigherOrderOperator):  # AOTAutograd wraps operators that have effects.
        target = next((arg for arg in node.args if isinstance(arg, OpOverload)), target)
    if isinstance(target, str | OpOverload | OpOverloadPacket):
        return str(target)
    return str(getattr(target, "__name__", target))


def is_pytorchs_own(node: Node) -> bool:
    """False for a function that Dynamo was told not to look into, which may do anything."""
    if isinstance(node.target, _torch.CompiledAutogradOp):
        return False
    package = str(getattr(node.target, "__module__", "")).partition(".")[0]
    return node.op == "call_method" or package in ("torch", "_operator", "builtins")


def uses_function_transforms(module: GraphModule) -> bool:
    return any(
        getattr(node.target, "__name__", "").endswith(_torch.transform_openers)
        for node in module.graph.nodes
        if node.op == "call_function"
    )


def screen(module: GraphModule) -> None:
    """Raises NotCompilableError if the graph has to run in PyTorch as a whole."""
    if _torch.current_transform() is not None:
        reason = "the compiled function is called inside a transform; compile the transform instead"
        raise NotCompilableError(Fallback("torch.func", reason, Origin()))
    elsewhere: Node | None = None
    switches_autocast = False
    for node in module.graph.nodes:
        if node.op.startswith("call") and _REBINDING.intersection(name_of_node(node).split(".")):
            origin = Origin.of(node.stack_trace)
            reason = "it gives a tensor other memory"
            raise NotCompilableError(Fallback(name_of_node(node), reason, origin))
        example = example_of(node)
        if isinstance(example, torch.Tensor) and not is_compiled_for(example.device.type):
            elsewhere = node
        elif node.target is _torch.enter_autocast:
            switches_autocast |= not any(map(is_compiled_for, node.args[:1]))
    if elsewhere is not None and switches_autocast:
        origin = Origin.of(elsewhere.stack_trace)
        raise NotCompilableError(Fallback("autocast", "its device is not compiled for", origin))


def needs_gradients(module: GraphModule) -> bool:
    inputs = [example_of(node) for node in module.graph.find_nodes(op="placeholder")]
    may_record = torch.is_grad_enabled() or any(
        node.args[0]
        for node in module.graph.find_nodes(op="call_function", target=_torch.set_grad_enabled)
        if node.next.op != "output"
    )
    if not may_record:
        return False
    identities = set(map(id, inputs))
    outputs = map(example_of, module.graph.output_node().all_input_nodes)
    if any(id(output) not in identities and has_history(output) for output in outputs):
        return True
    recorded = {i for i, t in enumerate(inputs) if has_history(t) and not t.is_leaf}
    return bool(recorded) and not recorded.isdisjoint(written_arguments(module))


def has_history(example: Any) -> bool:
    """Whether it is a tensor that autograd records."""
    if not isinstance(example, torch.Tensor) or not example.requires_grad:
        return False
    try:
        # A view of a weight says that it requires gradients even when made under no_grad.
        return not _torch.is_view(example) or example.grad_fn is not None
    except RuntimeError:  # A view made under no_grad, whose base has since been written.
        return False
