"""Sees each call of PyTorch's Python interface, and so all that Python learns about a tensor."""

import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from firesteel import _torch
from firesteel._capture import indexing, purity
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.operators import Operators
from firesteel._capture.recording import Recording
from firesteel._capture.session import Session
from firesteel._capture.sizes import TracedInt, plain, size_of
from firesteel._core import Size
from firesteel._tracing.tape import leaves, map_leaves, slots_in

# The guards on the inputs settle these for every tensor.
_SETTLED = frozenset(
    {
        *("device", "dim", "dim_order", "dtype", "element_size", "get_device", "has_names"),
        *("is_complex", "is_conj", "is_contiguous", "is_cpu", "is_cuda", "is_floating_point"),
        *("is_ipu", "is_meta", "is_mkldnn", "is_mps", "is_mtia", "is_neg", "is_nested"),
        *("is_quantized", "is_signed", "is_sparse", "is_sparse_csr", "is_xla", "is_xpu"),
        *("itemsize", "layout", "names", "ndim", "ndimension", "result_type"),
    }
)
_SIZES = frozenset({"__len__", "nbytes", "nelement", "numel", "shape", "size", "stride"})
_VIEW_PROPERTIES = frozenset({"H", "T", "imag", "mH", "mT", "real"})
# They read the tensors in a list without the dispatcher.
_CONSTRUCTORS = frozenset({"as_tensor", "asarray", "new", "new_tensor", "tensor"})
_STEER_AUTOGRAD = frozenset(
    {
        *("backward", "detach_", "grad", "register_hook", "register_post_accumulate_grad_hook"),
        *("requires_grad_", "retain_grad"),
    }
)
_LEAVE_TENSORS = frozenset(
    {
        *("__array__", "__deepcopy__", "__dlpack__", "__format__", "__reduce_ex__", "__repr__"),
        *("apply_", "map_", "numpy", "share_memory_", "storage", "untyped_storage"),
    }
)
_DEFINED_IN_PYTHON = frozenset(
    function.__globals__["__name__"]
    for function in (
        *(Tensor.split, torch.einsum, torch.is_tensor, torch.nn.init.uniform_),
        *(torch.nn.functional.relu, torch.nn.functional.max_pool2d),
    )
)


class Functions(TorchFunctionMode):
    def __init__(self, recording: Recording, operators: Operators, session: Session) -> None:
        super().__init__()
        self._recording, self._operators, self._session = recording, operators, session
        self._sizes = recording.sizes
        self._entered: list[Callable[..., Any]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self._session.unwatched(self._handle, func, args, kwargs or {})

    def _handle(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        session = self._session
        session.watcher.awaited = None
        if session.is_recording:
            try:
                proceed = self._choose(function, args, kwargs)
            except ObstacleError as error:
                session.obstruct(error)
            else:
                return proceed()
        return self._as_eager(function, args, kwargs)

    def _as_eager(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._sizes.has_stand_ins and any(
            type(leaf) is TracedInt for leaf in _parts((args, kwargs))
        ):
            args, kwargs = map_leaves(plain, (args, kwargs))
        if _torch.dispatch_modes() != [self._operators]:
            return function(*args, **kwargs)
        with _torch.without_innermost_mode():  # Some operators take another path under a mode.
            return function(*args, **kwargs)

    def _choose(self, function: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
        """Raises any ObstacleError before the call has had an effect."""
        recording, name = self._recording, _name_of(function)
        given = [leaf for leaf in _parts((args, kwargs)) if isinstance(leaf, Tensor)]
        slots = [recording.slot_for(tensor) for tensor in given]
        as_eager = functools.partial(self._as_eager, function, args, kwargs)
        if name in _SETTLED or (name == "type" and len(args) + len(kwargs) == 1):
            return as_eager
        if name in _SIZES:
            return lambda: self._size(name, as_eager(), args, kwargs)
        if name == "requires_grad":
            recording.depends_on_requires_grad = True
            return as_eager
        if name == "requires_grad_":
            recording.depends_on_requires_grad = True
            wanted = next(iter([*args[1:], *kwargs.values()]), True)
            # Nobody can ask for the gradient of a new leaf that stays inside the call.
            if not slots[0].storage.is_input or given[0].requires_grad == wanted:
                return as_eager
        if name == "data":
            detach = torch.ops.aten.detach.default
            return lambda: recording.unversioned(self._operators.record(detach, args, {}, as_eager))
        if name == "tolist":
            self._read(args[0])
            return as_eager
        if not given and (purity.is_torch_bookkeeping(name) or purity.is_torch_query(name)):
            return as_eager
        self._refuse_if_unknown(function, name, args, kwargs)
        if name in _CONSTRUCTORS:
            for tensor in given:
                if not any(tensor is argument for argument in (*args, *kwargs.values())):
                    self._read(tensor)
        if isinstance(function, types.FunctionType):
            return lambda: self._enter(function, args, kwargs)
        if name in ("__getitem__", "__setitem__") and self._sizes.has_symbols:
            if indexing.is_translatable(*args[:2]):
                translate = indexing.get_item if name == "__getitem__" else indexing.set_item
                return lambda: self._within_mode(translate, args, kwargs)
            self._fix_sizes(slots)
        return lambda: self._call(function, name, args, kwargs, given)

    def _refuse_if_unknown(self, function: Any, name: str, args: Any, kwargs: Any) -> None:
        is_property = function.__name__ in ("__get__", "__set__", "__delete__")
        if name in _STEER_AUTOGRAD or (is_property and name not in _VIEW_PROPERTIES):
            raise ObstacleError(f"it uses {name} of a tensor", suits_dynamo=True)
        if name in _LEAVE_TENSORS:
            raise ObstacleError(f"it calls {name} of a tensor")
        if isinstance(function, types.FunctionType):
            takes_code = any(map(inspect.isroutine, _parts((args, kwargs))))
            if takes_code or function.__globals__["__name__"] not in _DEFINED_IN_PYTHON:
                raise ObstacleError(f"it calls {function.__qualname__}", suits_dynamo=True)

    def _size(self, name: str, real: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensor, rest = args[0], [*args[1:], *kwargs.values()]
        meta = self._recording.slot_for(tensor).meta
        if not self._session.is_recording or not meta.symbolic_parts():
            return real
        sizes = [size_of(size) for size in (meta.strides if name == "stride" else meta.shape)]
        if name in ("nelement", "numel", "nbytes"):
            unit = Size(tensor.itemsize if name == "nbytes" else 1)
            return self._sizes.for_python(math.prod(sizes, start=unit))
        if name == "__len__" or (rest and rest[0] is not None):
            return self._sizes.for_python(sizes[rest[0] if rest else 0])
        return type(real)([self._sizes.for_python(size) for size in sizes])

    def _read(self, tensor: Tensor) -> None:
        slot = self._recording.slot_for(tensor)
        value = self._as_eager(Tensor.tolist, (tensor,), {})
        self._recording.add_read(Tensor.tolist, (slot,), [slot], value)

    def _fix_sizes(self, slots: Any) -> None:
        parts = [part for slot in slots_in(slots) for part in slot.meta.symbolic_parts()]
        self._sizes.fix_symbols_of([part.expression for part in parts])

    def _enter(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        """Runs a function that PyTorch defines in Python, with this mode on inside it."""
        if function not in self._entered:
            self._entered.append(function)
            try:
                return self._within_mode(_without_override_check(function), args, kwargs)
            finally:
                self._entered.pop()
        # It has handed the call to a twin, which sends it here again. That sees today's sizes.
        given = [leaf for leaf in _parts((args, kwargs)) if isinstance(leaf, Tensor)]
        if _twin_reads_sizes():
            self._fix_sizes([self._recording.slot_for(tensor) for tensor in given])
        return self._call(function, function.__name__, args, kwargs, given)

    def _within_mode(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def _call(self, function: Any, name: str, args: Any, kwargs: Any, given: list[Tensor]) -> Any:
        before = self._operators.call_count
        result = self._operators.call_function(function, args, kwargs)
        if self._operators.call_count == before and result is not NotImplemented:
            returns_argument = any(result is tensor for tensor in given) and name[-1] != "_"
            is_plain_python = not given and isinstance(function, types.FunctionType)
            if not (returns_argument or is_plain_python or name == "__setitem__"):
                self._session.obstruct(ObstacleError(f"it calls {name}", suits_dynamo=True))
        return result


def _parts(value: Any) -> Any:
    for leaf in leaves(value):
        if type(leaf) is slice:
            yield from (leaf.start, leaf.stop, leaf.step)
        else:
            yield leaf


def _name_of(function: Any) -> str:
    """For the getter of a property, that of the property."""
    name: str = function.__name__
    if name != "__get__":
        return name
    owner = function.__self__
    return str(getattr(owner, "fget", owner).__name__)


def _twin_reads_sizes() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "handle_torch_function":
        frame = frame.f_back
    twin = frame.f_back if frame is not None else None
    return twin is not None and not {"size", "shape"}.isdisjoint(twin.f_code.co_names)


def _without_override_check(function: types.FunctionType) -> types.FunctionType:
    """A copy that does its work itself, and does not send the call to a mode."""
    code = function.__code__
    names = {
        name: function.__globals__[name] for name in _globals_of(code) & function.__globals__.keys()
    }
    names |= {name: _never for name in names if name.startswith("has_torch_function")}
    names["__name__"] = function.__globals__["__name__"]
    copy = types.FunctionType(code, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.cache
def _globals_of(code: types.CodeType) -> frozenset[str]:
    inner = [_globals_of(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    return frozenset(code.co_names).union(*inner)


def _never(*_: object) -> bool:
    return False
