"""What an ATen operator's schema and kernels say about it."""

import functools
from typing import Any, NamedTuple

import torch

from firesteel import _core, _torch
from firesteel._torch import DispatchKey, OpOverload, schema_of
from firesteel._tracing.tape import CPU, Call
from firesteel._tracing.writes import written_parameters

aten = torch.ops.aten

LIFTS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)
# They may be given an offset that counts from the start of the storage.
ADDRESSING = {"as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter"}
# Operators that give a view, though their schemas do not say so.
_UNDECLARED_VIEWS = ("aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes")
# Unlike a send or a receive, these need no other call to end them.
_COLLECTIVES = (
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "reduce_scatter",
    "shard_dim",
)


class Facts(NamedTuple):
    is_composite: bool
    autocast_rules: tuple[DispatchKey, ...]
    """The keys of the devices on which autocast has a rule for it."""
    is_view: bool
    changes_metadata: bool
    written: tuple[tuple[int, str], ...]
    """The position and name of each argument that is written."""
    is_predictable: bool
    """It has a lowering, returns one tensor and writes only what its schema says."""


def autocast_key(device: torch.device) -> DispatchKey:
    return DispatchKey.AutocastCPU if device == CPU else DispatchKey.AutocastCUDA


@functools.cache
def parameters_of(operator: OpOverload) -> dict[str, tuple[int, Any]]:
    """The position and the default of each."""
    parameters = enumerate(schema_of(operator).arguments)
    return {given.name: (position, given.default_value) for position, given in parameters}


def argument_of(call: Call, name: str) -> Any:
    """None if the operator has no such parameter."""
    position, default = parameters_of(call.operator).get(name, (len(call.args), None))
    return call.args[position] if position < len(call.args) else call.kwargs.get(name, default)


def is_collective(operator: object) -> bool:
    return _distributed_name(operator).startswith(_COLLECTIVES)


def is_wait(operator: object) -> bool:
    return _distributed_name(operator).startswith(("wait_tensor.", "wait_tensors."))


def _distributed_name(operator: object) -> str:
    if isinstance(operator, OpOverload) and operator.namespace in _torch.COLLECTIVE_NAMESPACES:
        return operator.__name__
    return ""


@functools.cache
def facts_of(operator: OpOverload) -> Facts:
    def has_kernel(key: DispatchKey) -> bool:
        name = operator.name()
        return _torch.has_kernel(name) and operator.has_kernel_for_dispatch_key(key)

    own_kernels = (
        DispatchKey.CPU,
        DispatchKey.CompositeExplicitAutograd,
        DispatchKey.CompositeExplicitAutogradNonFunctional,
    )
    name = operator.name()
    # Decompositions that PyTorch registers in Python for its own compiler do not count.
    is_composite = _torch.has_kernel(name) and (
        _torch.has_kernel_for(name, DispatchKey.CompositeImplicitAutograd)
        and not any(_torch.has_kernel_for(name, k) for k in own_kernels)
    )
    return Facts(
        is_composite,
        tuple(filter(has_kernel, (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA))),
        operator.namespace == "aten"
        and (operator.is_view or schema_of(operator).name in _UNDECLARED_VIEWS),
        torch.Tag.inplace_view in operator.tags,
        written_parameters(operator),
        _core.has_operator(str(operator))
        and [str(result.type) for result in schema_of(operator).returns] == ["Tensor"]
        and not any(
            argument.name.startswith("running_") for argument in schema_of(operator).arguments
        ),
    )
