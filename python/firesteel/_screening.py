"""Reads from Dynamo's own trace whether a graph can be compiled at all."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from firesteel._fallback import Fallback, NotCompilableError, Origin

_GRADIENTS = (
    "training is not compiled yet, so the whole graph runs in PyTorch. "
    "For inference, call the model under torch.no_grad()"
)


def example_of(node: Node) -> Any:
    """The fake tensor or number that Dynamo saw for the node, or None."""
    return node.meta.get("example_value")


def is_written(example: torch.Tensor) -> bool:
    return not example.is_inference() and example._version > 0


def uses_function_transforms(module: GraphModule) -> bool:
    return any(
        getattr(node.target, "__name__", "").endswith(("_increment_nesting", "enter_dual_level"))
        for node in module.graph.nodes
        if node.op == "call_function"
    )


def screen(module: GraphModule) -> None:
    """Raises NotCompilableError if the graph has to run in PyTorch as a whole."""

    def refuse(subject: str, reason: str, node: Node) -> None:
        raise NotCompilableError(Fallback(subject, reason, Origin.of(node.stack_trace)))

    elsewhere: Node | None = None
    switches_autocast = False
    for node in module.graph.nodes:
        example = example_of(node)
        if isinstance(example, torch.Tensor):
            if is_traceable_wrapper_subclass(example):
                refuse(type(example).__name__, "tensor subclasses are not compiled", node)
            if example.device.type != "cpu":
                elsewhere = node
        elif node.target is torch.amp._enter_autocast:
            switches_autocast |= node.args[:1] != ("cpu",)
        if node.target in (torch.autograd.grad, "backward"):
            refuse("gradients", _GRADIENTS, node)
    if elsewhere is not None and switches_autocast:
        refuse("autocast", "it is compiled only for the CPU", elsewhere)
    needing = _node_that_needs_gradients(module)
    if needing is not None:
        refuse("gradients", _GRADIENTS, needing)


def _node_that_needs_gradients(module: GraphModule) -> Node | None:
    inputs = {
        node: example
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(example := example_of(node), torch.Tensor)
    }
    may_record = torch.is_grad_enabled() or any(
        node.args[0]
        for node in module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if node.next.op != "output"
    )
    if may_record:
        for node, example in inputs.items():
            if is_written(example) and example.requires_grad and not example.is_leaf:
                return next(iter(node.users), node)

    identities = {id(example) for example in inputs.values()}
    for node in module.graph.output_node().all_input_nodes:
        example = example_of(node)
        if not isinstance(example, torch.Tensor) or not example.requires_grad:
            continue
        # A view of a weight says that it requires gradients even when made under no_grad.
        is_idle_view = example._is_view() and not (may_record and _has_history(example))
        if id(example) not in identities and not is_idle_view:
            return node
    return None


def _has_history(tensor: torch.Tensor) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # A view made under no_grad, whose base has since been written.
        return False
