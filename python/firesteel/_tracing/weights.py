"""Which of a graph's tensors are weights, which `freeze` may treat as constants.

Dynamo's own mark, for static inputs, promises only an address. It is also on every argument that
is a Parameter. So this goes by how the program reached the tensor.
"""

import torch
from torch._dynamo.source import LocalSource, NNModuleSource
from torch._guards import ChainedSource, Source
from torch.fx import Node


def is_weight(node: Node) -> bool:
    """Whether a placeholder or an attribute is a module's tensor, or a captured Parameter."""
    source = _source_of(node)
    while isinstance(source, ChainedSource):
        if isinstance(source, NNModuleSource):
            return True
        source = source.base
    if source is None or (isinstance(source, LocalSource) and source.is_input):
        return False
    return isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def _source_of(node: Node) -> Source | None:
    if node.op == "placeholder":
        return getattr(node, "_dynamo_source", None)
    # With Inductor's `freezing` on, Dynamo makes weights attributes of the graph.
    sources: dict[object, Source] = getattr(node.graph.owning_module, "_param_name_to_source", {})
    return sources.get(node.target)
