"""Between PyTorch's fake tensors and symbolic numbers and the tape's plain descriptions of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx import Node

from firesteel import _core, _torch
from firesteel._tracing.tape import CPU, Binding, Bindings, Meta, Slot, Symbolic, leaves

DTYPES: dict[torch.dtype, _core.DType] = {getattr(torch, d.name): d for d in _core.DType}
SYMBOLIC_KINDS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

_device_option = ContextVar("device_option", default="cpu")


@contextmanager
def compiling_for(device: str) -> Iterator[None]:
    """Within it, tensors of the option `device` are not foreign. Those of the CPU never are."""
    token = _device_option.set(device)
    try:
        yield
    finally:
        _device_option.reset(token)


def is_compiled_for(device_type: object) -> bool:
    return device_type == "cpu" or device_type == _device_option.get()


def autocast_dtype(device: torch.device = CPU) -> torch.dtype | None:
    kind = "cpu" if device == CPU else device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def example_of(node: Node) -> Any:
    """The fake tensor or number that Dynamo or AOTAutograd saw for the node, or None."""
    return node.meta.get("example_value", node.meta.get("val"))


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(example_of(node)) if isinstance(leaf, torch.Tensor)]


def describe_number(value: Any) -> Any:
    """A Symbolic for a symbolic number that is not constant. Anything else stays as it is."""
    kind = SYMBOLIC_KINDS.get(type(value))
    if kind is None:
        return value
    expression = value.node.expr
    if not expression.free_symbols:
        return kind(expression)
    return Symbolic(expression, kind, value)


def describe_tensor(tensor: torch.Tensor) -> Meta:
    if tensor.layout != torch.strided or tensor.is_nested:
        return Meta(tensor.dtype, (), (), 0, 0, f"the layout {tensor.layout}")
    device = tensor.device
    foreign = _foreign_trait(tensor, device)
    return Meta(
        tensor.dtype,
        tuple(map(describe_number, tensor.shape)),
        tuple(map(describe_number, tensor.stride())),
        describe_number(tensor.storage_offset()),
        describe_number(tensor.untyped_storage().nbytes()),
        foreign,
        CPU if device == CPU or not is_compiled_for(device.type) else device,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def storage_identity(tensor: torch.Tensor) -> int:
    while _torch.is_functorch_wrapped(tensor):
        tensor = _torch.get_unwrapped(tensor)
    if tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return int(_torch.storage_address(tensor.untyped_storage()))


def _foreign_trait(tensor: torch.Tensor, device: torch.device) -> str:
    if device != CPU and not is_compiled_for(device.type):
        advice = ', which needs options={"device": "cuda"}' if device.type == "cuda" else ""
        return f"the device {device}{advice}"
    if tensor.dtype not in DTYPES:
        return f"the dtype {tensor.dtype}"
    if _torch.is_zero_tensor(tensor):
        return "values that are not stored as they read"
    return ""


def torch_number(value: Any) -> Any:
    return value.value if type(value) is Symbolic else value


def make_fake(meta: Meta, mode: "_torch.FakeTensorMode") -> "_torch.FakeTensor":
    """A tensor with a storage of its own. No dispatch mode may be active."""
    with _torch.no_dispatch():
        elements = torch_number(meta.storage_bytes) // meta.dtype.itemsize
        tensor = torch.empty(elements, dtype=meta.dtype, device="meta").as_strided(
            [torch_number(size) for size in meta.shape],
            [torch_number(stride) for stride in meta.strides],
            torch_number(meta.offset),
        )
        if meta.reads_otherwise:
            _torch.set_conj(tensor, meta.is_conj)
            _torch.set_neg(tensor, meta.is_neg)
    return _torch.FakeTensor(mode, tensor, meta.device)


def find_bindings(value: Any, known: set[Any], path: tuple[int, ...] = ()) -> Bindings:
    """Where a fake `value` at `path` has each new symbol. They are added to `known`."""
    found: Bindings = {}
    if isinstance(value, list | tuple):
        for position, item in enumerate(value):
            found |= find_bindings(item, known, (*path, position))
    elif not isinstance(value, torch.Tensor):
        found = _bind_number(value, known, Binding(path))
    elif value.layout != torch.strided or _torch.has_symbolic_layout(value):
        for axis, size in enumerate(value.shape):
            found |= _bind_number(size, known, Binding(path, "shape", axis))
        if value.layout == torch.strided:
            for axis, stride in enumerate(value.stride()):
                found |= _bind_number(stride, known, Binding(path, "stride", axis))
            found |= _bind_number(value.storage_offset(), known, Binding(path, "offset"))
    return found


def _bind_number(number: Any, known: set[Any], place: Binding) -> Bindings:
    found: Bindings = {}
    if type(number) not in SYMBOLIC_KINDS:
        return found
    # Dynamo may since have replaced the symbol by an equal expression; either can occur.
    for expression in (_torch.unsimplified_expression_of(number.node), number.node.expr):
        symbols = expression.free_symbols
        if len(symbols) != 1 or symbols <= known:
            continue
        (symbol,) = symbols
        if expression == symbol:
            found[symbol] = place
        elif expression.is_Equality and expression.args == (symbol, 1):
            found[symbol] = place._replace(is_truth=True)
        elif expression.is_Mul or expression.is_Add:
            shift, product = expression.as_coeff_Add()
            if shift.is_Integer and (scale := product / symbol).is_Integer:
                found[symbol] = place._replace(scale=int(scale), shift=int(shift))
        known.update(found)
    return found


def has_new_symbols(value: Any, known: set[Any]) -> bool:
    """For a nest of Slots and numbers."""
    for leaf in leaves(value):
        for part in leaf.meta.symbolic_parts() if type(leaf) is Slot else [leaf]:
            if type(part) is Symbolic and not part.expression.free_symbols <= known:
                return True
    return False
