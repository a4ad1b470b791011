"""Keeps PyTorch's partitioner from merging, repeating, dropping or moving a graph's collectives.

Each rank partitions its own graph, by its own sizes. Any such choice could differ between ranks,
which would then wait for each other for ever, or add up the wrong tensors.
"""

from collections.abc import Callable

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from firesteel import _torch
from firesteel._tracing.operator_facts import is_collective, is_wait
from firesteel._training.absent_upstreams import upstreams_of

Passes = tuple[GraphModule, GraphModule]

_PASS, _IS_TIE = "partitioner_tag", "firesteel_is_tie"


def partition_around_collectives(joint: GraphModule, partition: Callable[[], Passes]) -> Passes:
    """`partition` splits `joint` into its forward and backward graphs."""
    nodes = [n for n in joint.graph.nodes if is_collective(n.target) or is_wait(n.target)]
    if not nodes:
        return partition()
    upstream = next(iter(upstreams_of(joint).values()), None)
    for node in nodes:
        if node.meta.get(_PASS) in ("is_forward", "must_be_in_forward"):
            node.meta |= {_PASS: "must_be_in_forward", "recompute": CheckpointPolicy.MUST_SAVE}
        elif upstream is not None and is_collective(node.target):
            _tie(joint.graph, node, upstream)
    joint.recompile()
    with _torch.aot_config_patch(cse=False):
        forward, backward = partition()
    for tie in [node for node in backward.graph.nodes if _IS_TIE in node.meta]:
        tie.replace_all_uses_with(tie.args[0])
        backward.graph.erase_node(tie)
    backward.recompile()
    return forward, backward


def _tie(graph: Graph, collective: Node, upstream: Node) -> None:
    """Only what seems to need an upstream gradient keeps its place in the backward pass."""
    operand = collective.all_input_nodes[0]
    with graph.inserting_before(collective):
        tie = graph.call_function(torch.ops.aten.view_as.default, (operand, upstream))
    tie.meta = {"val": operand.meta["val"], _PASS: "is_backward", _IS_TIE: True}
    collective.replace_input_with(operand, tie)
