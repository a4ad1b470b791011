"""What a graph writes, by its operators' schemas.

The versions of fake tensors do not tell: they stay as they are under operators on lists.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from firesteel import _torch
from firesteel._torch import OpOverload, OpOverloadPacket, schema_of
from firesteel._tracing.metadata import example_of, storage_identity, tensors_of
from firesteel._tracing.tape import Call, Slot, Step, Storage, leaves, slots_in

aten = torch.ops.aten

_ASSIGNMENTS = {
    getattr(operator, name)
    for name in (
        *("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"),
        *("iand", "ior", "ixor", "ilshift", "irshift"),
    )
}


@functools.cache
def written_parameters(overload: OpOverload) -> tuple[tuple[int, str], ...]:
    """The position and name of each argument that is written."""
    return tuple(
        (position, argument.name)
        for position, argument in enumerate(schema_of(overload).arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )


def storages_written_by(node: Node) -> set[int]:
    """As far as the name of the node's function tells. A Python function may hide a write."""
    if node.op not in ("call_function", "call_method"):
        return set()
    written = [
        node.args[place] if isinstance(place, int) else node.kwargs.get(place)
        for place in _written_places(node.target)
        if isinstance(place, str) or place < len(node.args)
    ]
    sources = [leaf for leaf in leaves(written) if isinstance(leaf, Node)]
    return {storage_identity(tensor) for source in sources for tensor in tensors_of(source)}


@functools.lru_cache(maxsize=1024)
def _written_places(target: Any) -> set[int | str]:
    """Positions and keywords. Dynamo's graph does not say which overload is called."""
    if target in _ASSIGNMENTS:
        return {0}
    if not isinstance(target, OpOverload | OpOverloadPacket):
        name = target if isinstance(target, str) else getattr(target, "__name__", "")
        target = getattr(aten, name, None)
    if isinstance(target, OpOverloadPacket):
        overloads = [getattr(target, name) for name in target.overloads()]
    else:
        overloads = [target] if isinstance(target, OpOverload) else []
    places: set[int | str] = set()
    # The others are TorchScript's, such as a sort of a list in place.
    for overload in filter(lambda op: _torch.has_kernel(op.name()), overloads):
        for position, name in written_parameters(overload):
            is_keyword = schema_of(overload).arguments[position].kwarg_only
            places |= {name, "out"} if is_keyword else {name, position}
    return places


def written_arguments(module: GraphModule) -> list[int]:
    """The positions of the tensors that one of Dynamo's graphs writes."""
    storages = set[int]().union(*map(storages_written_by, module.graph.nodes))
    return [
        position
        for position, example in enumerate(
            map(example_of, module.graph.find_nodes(op="placeholder"))
        )
        if isinstance(example, torch.Tensor)
        and (version_has_moved(example) or storage_identity(example) in storages)
    ]


def version_has_moved(example: torch.Tensor) -> bool:
    """The only sign of a write by a function without a schema. An offset also sets it off."""
    return not example.is_inference() and _torch.version_of(example) > 0


def counted_writes(steps: Iterable[Step], unversioned: set[Slot]) -> set[Storage]:
    """The memory whose version eager would move.

    Eager does not count what an operator writes beside its results, such as running statistics,
    nor a write to one of `unversioned`, the results of `.data`. Programs rely on that, to change
    a tensor that a backward pass has saved.
    """
    counted: set[Storage] = set()
    for step in steps:
        if not isinstance(step, Call):
            continue
        if step.bodies:
            counted.update(*[counted_writes(body.steps, unversioned) for body in step.bodies])
        elif step.expansion:
            counted |= counted_writes(step.expansion, unversioned)
        elif step.is_view and step.reads[0] in unversioned:
            unversioned.update(slots_in(step.result))
        elif step.writes:
            returned = set(slots_in(step.result) or step.writes)
            counted.update(
                slot.storage for slot in returned.intersection(step.writes) - unversioned
            )
    return counted
