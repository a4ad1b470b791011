"""AOTAutograd takes zeros for the gradient of an output that is not used. Eager takes none.

Zeros would give a gradient to a parameter that should have None, which an optimiser then decays,
and a NaN wherever they meet an infinity.
"""

import copy
import itertools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import GraphModule, Node

from firesteel import _torch
from firesteel._tracing.metadata import example_of
from firesteel._tracing.screening import has_history

aten = torch.ops.aten

# Where the gradients of several uses meet.
_JOINS = (aten.add.Tensor, aten.cat.default, aten.stack.default)


def can_pass_absent_upstreams(module: GraphModule) -> bool:
    """Compiled autograd and the wrapping of subclasses need a tensor in each place."""
    if _torch.compiled_autograd_is_configured.get() or _torch.compiled_autograd_is_enabled.get():
        return False
    return not any(_torch.is_wrapper_subclass(example_of(node)) for node in module.graph.nodes)


def passing_absent_upstreams(run: Callable[..., Any]) -> Callable[..., Any]:
    """Makes the node that `run` records call its backward graph with None for each."""

    def run_and_mark(*args: Any) -> Any:
        first_node = _torch.next_sequence_number()
        results = run(*args)
        # The node may stand behind views, or only in the history of an argument that was written.
        for tensor in filter(has_history, itertools.chain(results, args)):
            node = _find_node(tensor.grad_fn, first_node)
            if node is not None:
                node.register_prehook(_make_no_zeros)
                break
        return results

    return run_and_mark


def _find_node(node: Any, first_node: int) -> Any:
    if node is None or _torch.sequence_number_getter_of(node)() < first_node:
        return None
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return node
    found = (_find_node(earlier, first_node) for earlier, _ in node.next_functions)
    return next(filter(None, found), None)


def _make_no_zeros(_: object) -> None:
    # Not sooner, since compiled autograd may be turned on for the backward pass alone.
    if not torch.compiler.is_compiling():
        node: Any = _torch.current_node()
        if node is not None:
            node.set_materialize_grads(False)


def upstreams_of(module: GraphModule) -> dict[int, Node]:
    """By their positions among the arguments of a backward graph."""
    return {
        position: node
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if node.name.startswith("tangents") and not node.name.startswith("tangents_token")
    }


def without_upstreams(module: GraphModule, absent: Collection[int]) -> GraphModule:
    """It takes the same arguments, but what follows from the absent ones alone plays no part."""
    module = GraphModule(module, copy.deepcopy(module.graph))
    graph = module.graph
    is_live = {node: position not in absent for position, node in upstreams_of(module).items()}

    def as_zeros(node: Node) -> Node:
        if is_live.get(node, True) or not torch.is_tensor(example_of(node)):
            return node
        zeros = graph.call_function(aten.zeros_like.default, (node,))
        zeros.meta = node.meta
        return zeros

    for node in list(graph.nodes):
        sources = [is_live[source] for source in node.all_input_nodes if source in is_live]
        if node.op == "output":
            node.args = torch.fx.map_arg(node.args, lambda x: x if is_live.get(x, True) else None)
        elif sources:
            is_live[node] = any(sources)
            if is_live[node] and node.target in _JOINS:
                with graph.inserting_before(node):
                    node.args = torch.fx.map_arg(node.args, as_zeros)
    graph.eliminate_dead_code(lambda node: _must_stay(node, is_live.get(node, True)))
    module.recompile()
    return module


def _must_stay(node: Node, is_live: bool) -> bool:
    """Eager would not run a hook, or whatever else writes, for a gradient that does not come."""
    return node.op == "placeholder" or (is_live and node.is_impure())
