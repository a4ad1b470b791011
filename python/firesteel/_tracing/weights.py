"""Which of a graph's tensors are weights, which `freeze` may treat as constants.

Dynamo's own mark, for static inputs, promises only an address. It is also on every argument that
is a Parameter. So this goes by how the program reached the tensor.
"""

from collections.abc import Collection

import torch
from torch._dynamo.source import LocalSource, NNModuleSource
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SubclassGetAttrAOTInput
from torch._guards import ChainedSource, Source
from torch.fx import GraphModule, Node

_IS_WEIGHT = "firesteel_is_weight"


def is_weight(node: Node) -> bool:
    """Whether a placeholder or an attribute is a module's tensor, or a captured Parameter."""
    if _IS_WEIGHT in node.meta:
        return True
    source = _source_of(node)
    while isinstance(source, ChainedSource):
        if isinstance(source, NNModuleSource):
            return True
        source = source.base
    if source is None or (isinstance(source, LocalSource) and source.is_input):
        return False
    return isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def mark_weights(derived: GraphModule, positions: Collection[int]) -> None:
    """In a graph of AOTAutograd's, marks those arguments of Dynamo's and the tensors in them."""
    for node in derived.graph.find_nodes(op="placeholder"):
        origin = node.meta.get("desc")
        while isinstance(origin, SubclassGetAttrAOTInput):
            origin = origin.base
        if isinstance(origin, PlainAOTInput) and origin.idx in positions:
            node.meta[_IS_WEIGHT] = True


def _source_of(node: Node) -> Source | None:
    if node.op == "placeholder":
        return getattr(node, "_dynamo_source", None)
    # With Inductor's `freezing` on, Dynamo makes weights attributes of the graph.
    sources: dict[object, Source] = getattr(node.graph.owning_module, "_param_name_to_source", {})
    return sources.get(node.target)
