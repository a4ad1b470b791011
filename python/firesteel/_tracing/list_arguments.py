"""Compiled autograd hands its graph the tensors in one list. We take them one by one."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from firesteel._tracing.metadata import example_of

Runner = Callable[..., Any]


def takes_list(module: GraphModule) -> bool:
    return any(node.meta.get("steal_arg") for node in module.graph.find_nodes(op="placeholder")[:1])


def compile_unpacked(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, Sequence[object]], Runner],
) -> Runner:
    """For a graph whose first argument is such a list."""
    graph = Graph()
    packed = module.graph.find_nodes(op="placeholder")[0]
    items = [graph.placeholder(f"{packed.name}{i}") for i in range(len(example_inputs[0]))]
    for item, example in zip(items, example_of(packed), strict=True):
        item.meta["example_value"] = example
    copies: dict[Node, Any] = {packed: items}
    for node in module.graph.nodes:
        if node.target is operator.getitem and node.args[0] is packed:
            copies[node] = items[node.args[1]]
        elif node is not packed:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    run = compile_graph(GraphModule(module, graph), [*example_inputs[0], *example_inputs[1:]])

    def run_unpacked(tensors: list[Any], *others: Any) -> Any:
        arguments = (*tensors, *others)
        tensors.clear()  # The caller counts on this to free them.
        return run(*arguments)

    return run_unpacked
