"""Notes the ATen calls that pass through PyTorch's dispatcher, as steps of a tape."""

import contextlib
from typing import Any

import torch

from firesteel import _torch
from firesteel._torch import (
    DispatchKey,
    FakeTensor,
    FakeTensorMode,
    OpOverload,
    enable_python_dispatcher,
    schema_of,
)
from firesteel._tracing.metadata import (
    autocast_dtype,
    describe_number,
    describe_tensor,
    find_bindings,
    has_new_symbols,
    make_fake,
    storage_identity,
    torch_number,
)
from firesteel._tracing.operator_facts import LIFTS, autocast_key, facts_of
from firesteel._tracing.strides import with_eager_strides
from firesteel._tracing.tape import (
    Call,
    HostCall,
    Literal,
    Meta,
    MispredictionError,
    Slot,
    Step,
    Storage,
    Symbolic,
    device_of,
    leaves,
    map_leaves,
    slots_in,
)

aten = torch.ops.aten

_DEVICE = torch.ops.prim.device.default
_ITEM = _torch.local_scalar_dense
# Its definition in C++ reads the tensor's memory.
_SPLIT_BY_TENSOR = aten.tensor_split.tensor_indices_or_sections
# Their schemas do not say that they update the running statistics in training.
_BATCH_NORMS = (aten.native_batch_norm.default, _torch.batch_norm_impl_index)


class UntraceableError(Exception):
    """The call does something that the tape cannot express."""


class Observer(_torch.DispatchMode):
    """Sits above the fake mode and notes each call that passes through."""

    def __init__(
        self,
        mode: FakeTensorMode,
        known_symbols: set[Any],
        prediction: Meta | None,
        corrects_strides: bool,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.predicted: torch.Tensor | None = None
        self._prediction = prediction
        self._corrects_strides = corrects_strides
        self._mode = mode
        self.steps: list[Step] = []
        self.attributes: dict[Slot, torch.Tensor] = {}
        self.reusable = True
        self.departs_from_fakes = False
        self._shape_env: Any = mode.shape_env
        self._known_symbols = known_symbols
        # The tensors are kept so that their identities stay theirs.
        self._slots: dict[int, tuple[Slot, torch.Tensor]] = {}
        self._storages: dict[int, Storage] = {}
        self._autocast_suspended = False
        self._autocast_rules_seen = 0

    def slot_for(self, tensor: torch.Tensor) -> Slot:
        entry = self._slots.get(id(tensor))
        if entry is not None:
            return entry[0]
        storage = self._storages.setdefault(storage_identity(tensor), Storage())
        slot = Slot(describe_tensor(tensor), storage)
        self._slots[id(tensor)] = slot, tensor
        if not isinstance(tensor, FakeTensor):
            self.attributes[slot] = tensor
            self.reusable = False
        return slot

    def describe(self, value: Any) -> Any:
        return map_leaves(
            lambda leaf: (
                self.slot_for(leaf) if isinstance(leaf, torch.Tensor) else describe_number(leaf)
            ),
            value,
        )

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is _DEVICE:
            return args[0].fake_device
        if func is aten.detach.default and self._was_just_created(args[0]):
            return args[0]
        if self.predicted is not None:
            raise MispredictionError
        prediction, self._prediction = self._prediction, None
        if func is _ITEM:
            return self._read_number(args[0])
        if func in LIFTS and not isinstance(args[0], FakeTensor):
            result = func(*args)
            self.steps.append(Literal(args[0], self.slot_for(result)))
            return result
        if func is _torch.conjugate_view and isinstance(args[0], complex):
            # The gradient of a product with a number has it. A number has no memory to view.
            func, args = aten.scalar_tensor.default, (args[0].conjugate(),)
            kwargs = {"dtype": torch.complex128}

        facts = facts_of(func)
        call = Call(func, self.describe(args), self.describe(kwargs), None, [], [], facts.is_view)
        call.reads, call.no_grad = slots_in((call.args, call.kwargs)), not torch.is_grad_enabled()
        device = device_of(call.reads)
        has_rule = autocast_key(device) in facts.autocast_rules
        self._autocast_rules_seen += has_rule
        if not (has_rule or self._autocast_suspended):
            # Autocast is always off inside a mode.
            with torch.overrides.enable_reentrant_dispatch():
                call.autocast = autocast_dtype(device)
        is_predictable = facts.is_predictable or (func is aten.batch_norm.default and not args[5])
        if prediction is not None and is_predictable and not facts.written:
            return self._predict(call, args, prediction)
        if facts.is_composite:
            return self._expand(call, args, kwargs)

        only_writes_self = facts.written == ((0, "self"),) and not facts.changes_metadata
        if is_predictable and only_writes_self:
            result = args[0]
        else:  # Only the definitions in Python take symbolic sizes.
            with enable_python_dispatcher() if _is_symbolic(call) else contextlib.nullcontext():
                result = self._laid_out(func, args, func(*args, **kwargs))
        for position, name in facts.written:
            for tensor in leaves(args[position] if position < len(args) else kwargs.get(name)):
                if tensor is not None:
                    self._note_write(call, tensor, facts.changes_metadata)
        if facts.changes_metadata:
            return result
        if func in _BATCH_NORMS and args[5]:
            call.writes += slots_in(call.args[3:5])
        call.result = self.describe(result)
        self._note_symbols(call, result, self._known_symbols)
        if func is _torch.reshape_alias:
            call.operator, call.args = aten.view.default, call.args[:2]
        is_query = result is not None and not slots_in(call.result) and not call.writes
        if not (is_query and func.namespace in ("aten", "prim")):
            self.steps.append(call)
        return result

    def _note_symbols(self, call: Call, result: Any, known: set[Any]) -> None:
        if has_new_symbols(call.result, known):
            call.bindings, self.reusable = find_bindings(result, known), False

    def _was_just_created(self, tensor: torch.Tensor) -> bool:
        """Functions such as torch.zeros detach their result, but only because we hold it too."""
        last = self.steps[-1] if self.steps else None
        return (
            isinstance(last, Call)
            and last.result is self.slot_for(tensor)
            and (not last.reads or schema_of(last.operator).name.endswith("_like"))
        )

    def _laid_out(self, operator: OpOverload, args: Any, result: Any) -> Any:
        eagers = with_eager_strides(operator, args, result) if self._corrects_strides else result
        self.departs_from_fakes |= eagers is not result
        return eagers

    def _predict(self, call: Call, args: Any, meta: Meta) -> Any:
        self.predicted = self._laid_out(call.operator, args, make_fake(meta, self._mode))
        call.result, call.is_view, call.is_predicted = self.slot_for(self.predicted), False, True
        self.steps.append(call)
        return self.predicted

    def _expand(self, call: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        outer, self.steps, known = self.steps, [], set(self._known_symbols)
        was_suspended, rules_seen = self._autocast_suspended, self._autocast_rules_seen
        # In eager, autocast applies inside a composite operator unless that has a rule itself.
        self._autocast_suspended = call.autocast is None
        try:
            exclude = _torch.ExcludeDispatchKey
            with self, exclude(autocast_key(device_of(call.reads)), self._autocast_suspended):
                # Some C++ definitions would fix the sizes; these are Dynamo's.
                if _is_symbolic(call) or call.operator is _SPLIT_BY_TENSOR:
                    result = call.operator.decompose(*args, **kwargs)
                else:
                    key = DispatchKey.CompositeImplicitAutograd
                    result = _torch.kernel_caller_of(call.operator)(key, *args, **kwargs)
            # A definition may take another path for fake tensors, as one_hot's does.
            if (eagers := self._laid_out(call.operator, args, result)) is not result:
                with self:
                    result = result.new_empty_strided(eagers.shape, eagers.stride()).copy_(result)
        finally:
            inner, self.steps = self.steps, outer
            self._autocast_suspended = was_suspended

        call.result = self.describe(result)
        written = {s.storage for step in inner if isinstance(step, Call) for s in step.writes}
        call.writes = [slot for slot in call.reads if slot.storage in written]
        cast_inside = call.autocast is not None and self._autocast_rules_seen > rules_seen
        self._note_symbols(call, result, known)
        hides_symbols = call.bindings is not None and has_new_symbols(call.result, known)
        if inner and not cast_inside and not hides_symbols and _stands_alone(call):
            call.expansion, call.is_view = inner, False
            self.steps.append(call)
        else:
            self.steps += inner
        return result

    def _note_write(self, call: Call, tensor: torch.Tensor, only_metadata: bool) -> None:
        old = self.slot_for(tensor)
        meta = describe_tensor(tensor)
        same_storage = self._storages.get(storage_identity(tensor)) is old.storage
        if meta == old.meta and same_storage:
            if not only_metadata:
                call.writes.append(old)
            return

        name = schema_of(call.operator).name.removeprefix("aten::")
        if not same_storage:
            raise UntraceableError(f"{call.operator} gives a tensor other memory")
        if 0 in old.meta.shape and (not only_metadata or name.startswith("resize")):
            # An empty tensor grows, as an out= argument does.
            new = Slot(meta, Storage())
            self._storages[storage_identity(tensor)] = new.storage
            sizes = (list(meta.shape), list(meta.strides))
            options = {"dtype": meta.dtype, "device": tensor.device}
            self.steps.append(Call(aten.empty_strided.default, sizes, options, new, [], []))
            call.args, call.kwargs, call.reads = map_leaves(
                lambda value: new if value is old else value, (call.args, call.kwargs, call.reads)
            )
            call.writes.append(new)
        elif meta.storage_bytes != old.meta.storage_bytes:
            raise UntraceableError(f"{call.operator} resizes a tensor's memory")
        else:
            new = Slot(meta, old.storage)
            view = getattr(
                getattr(aten, name[:-1], None), _torch.overload_name_of(call.operator), None
            )
            args, kwargs = call.args, call.kwargs
            if not only_metadata:
                raise UntraceableError(f"{call.operator} reshapes its out= argument")
            if view is None or not view.is_view:
                view = aten.as_strided.default
                args, kwargs = (old, list(meta.shape), list(meta.strides)), {}
            self.steps.append(Call(view, args, kwargs, new, [old], [], True, no_grad=call.no_grad))
        old.successor = new
        self._slots[id(tensor)] = new, tensor

    def _read_number(self, tensor: Any) -> Any:
        if not isinstance(tensor, FakeTensor) or tensor.constant is not None:
            return _ITEM(tensor)
        self.reusable = False
        if (item := self.slot_for(tensor).item) is not None:
            return torch_number(item)
        if tensor.dtype.is_floating_point:
            number = self._shape_env.create_unbacked_symfloat()
        elif tensor.dtype == torch.bool:
            number = self._shape_env.create_unbacked_symbool()
        elif tensor.dtype.is_complex:
            raise UntraceableError("it reads a complex number from a tensor")
        else:
            number = self._shape_env.create_unbacked_symint()
        bindings = find_bindings(number, self._known_symbols)
        self.steps.append(
            HostCall(
                torch.Tensor.item, (self.slot_for(tensor),), {}, None, bindings, only_reads=True
            )
        )
        return number


def _is_symbolic(call: Call) -> bool:
    return any(slot.meta.symbolic_parts() for slot in call.reads) or any(
        type(leaf) is Symbolic for leaf in leaves((call.args, call.kwargs))
    )


def _stands_alone(call: Call) -> bool:
    """Whether a composite call can take its expansion's place without hiding any aliasing."""
    results = list(leaves(call.result))
    if not all(type(result) is Slot for result in results):
        return False
    if any(slot.successor is not None for slot in call.reads):
        return False
    fresh = [slot for slot in results if slot not in call.reads]
    storages = {slot.storage for slot in fresh} - {slot.storage for slot in call.reads}
    is_plain = not any(slot.meta.is_expanded or slot.meta.reads_otherwise for slot in fresh)
    return len(storages) == len(fresh) and is_plain
