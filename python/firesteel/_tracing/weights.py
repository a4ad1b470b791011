"""Which of a graph's tensors are weights, which `freeze` may treat as constants.

Dynamo's own mark, for static inputs, promises only an address. It is also on every argument that
is a Parameter. So this goes by how the program reached the tensor.
"""

from collections.abc import Collection

import torch
from torch.fx import GraphModule, Node

from firesteel import _torch

_IS_WEIGHT = "firesteel_is_weight"


def is_weight(node: Node) -> bool:
    """Whether a placeholder or an attribute is a module's tensor, or a captured Parameter."""
    if _IS_WEIGHT in node.meta:
        return True
    source = _torch.source_of(node)
    while isinstance(source, _torch.ChainedSource):
        if isinstance(source, _torch.NNModuleSource):
            return True
        source = source.base
    if source is None or (isinstance(source, _torch.LocalSource) and source.is_input):
        return False
    return isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def mark_weights(derived: GraphModule, positions: Collection[int]) -> None:
    """In a graph of AOTAutograd's, marks those arguments of Dynamo's and the tensors in them."""
    for node in derived.graph.find_nodes(op="placeholder"):
        origin = node.meta.get("desc")
        while isinstance(origin, _torch.SubclassAOTInput):
            origin = origin.base
        if isinstance(origin, _torch.PlainAOTInput) and origin.idx in positions:
            node.meta[_IS_WEIGHT] = True
