"""Runs each ATen call for real, and records it.

The calls arrive before autograd has taken composite operators apart. Where sizes are symbolic, the
operator table gives the shapes of the results, and what it assumes of them becomes guards.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from firesteel import _core, _torch
from firesteel._capture import layouts
from firesteel._capture.found_sizes import FoundSizes, Prediction, has_new_sizes, has_new_views
from firesteel._capture.layouts import Predicted
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.recording import Recording
from firesteel._capture.session import Session
from firesteel._capture.sizes import Sizes, plain, size_of
from firesteel._lowering.segment import Segment, name_of
from firesteel._torch import DispatchKey, OpOverload
from firesteel._tracing.determinism import with_empty_tensors_filled
from firesteel._tracing.metadata import describe_tensor, storage_identity
from firesteel._tracing.operator_facts import (
    ADDRESSING,
    LIFTS,
    Facts,
    argument_of,
    autocast_key,
    facts_of,
    is_collective,
    parameters_of,
)
from firesteel._tracing.tape import (
    CPU,
    Call,
    Meta,
    Slot,
    Storage,
    Symbolic,
    device_of,
    key_of,
    leaves,
    map_leaves,
    slots_in,
)

aten = torch.ops.aten

_DETACHES = (aten.detach.default, aten.detach_.default)
# The table gives these no strides, as strides alone do not say what they show.
_SIGN_VIEWS = (aten.conj.default, _torch.conjugate_view, _torch.negative_view)
_AUTOGRAD = functools.reduce(
    lambda keys, key: keys | _torch.DispatchKeySet(key),
    (
        DispatchKey.AutogradFunctionality,
        DispatchKey.AutogradOther,
        DispatchKey.AutogradNestedTensor,
    ),
    _torch.DispatchKeySet(DispatchKey.ADInplaceOrView),
)


class Operators(_torch.DispatchMode):
    def __init__(self, recording: Recording, session: Session) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.call_count = 0
        self._recording, self._sizes, self._session = recording, recording.sizes, session
        self._predictions: dict[Any, Prediction | None] = {}
        self._found = FoundSizes(recording)
        self._eager_exclusions: Any = None
        """The dispatch keys that were off before we turned autograd off, if we have."""
        self._first_step = 0
        """Of the Python call that is under way."""

    def call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls one of PyTorch's functions so that its operators arrive here whole."""
        self._eager_exclusions, self._first_step = (
            _torch.excluded_keys(),
            len(self._recording.steps),
        )
        try:
            with _excluding(self._eager_exclusions | _AUTOGRAD):
                return function(*args, **kwargs)
        finally:
            self._eager_exclusions = None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.call_count += 1
        if self._eager_exclusions is not None:
            return self._dispatch(func, args, kwargs or {})
        return self._session.unwatched(self._dispatch_from_native_code, func, args, kwargs or {})

    def _dispatch_from_native_code(self, operator: OpOverload, args: Any, kwargs: Any) -> Any:
        """Such as from TorchScript, which may have looked at any size."""
        may_have_looked = self._session.is_recording and operator not in LIFTS
        if may_have_looked:
            self._sizes.fix_all()
        self._first_step = len(self._recording.steps)
        with _torch.DisableFunctionModes():
            result = self._dispatch(operator, args, kwargs)
        if may_have_looked:
            self._sizes.fix_all()  # It may yet look at those that this call has found.
        return result

    def record(self, operator: OpOverload, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """`run` makes the call. Whatever goes wrong with the recording, it takes effect once."""
        facts, recording = facts_of(operator), self._recording
        try:
            call = self._describe(operator, facts, args, kwargs)
            prediction = self._predict(call, facts)
            if prediction is not None and has_new_views(prediction, self._sizes):
                self._read_places(call, args)
                prediction = None
        except ObstacleError as error:
            self._session.obstruct(error)
            return run()
        if facts.is_composite and prediction is None:
            return self._expand(call, facts, args, kwargs)

        result = run()
        tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        results = [result] if isinstance(result, Tensor) else list(leaves(result))
        try:
            if not any(isinstance(leaf, Tensor) for leaf in results) and result is not None:
                _fix_sizes(call, self._sizes)
                read = functools.partial(_call, operator)
                recording.add_read(read, (call.args, call.kwargs), call.reads, result)
                return result
            bases = [_base_of(leaf, tensors) for leaf in results]
            finds_sizes = prediction is not None and has_new_sizes(prediction, self._sizes)
            if prediction is not None and finds_sizes:
                prediction = self._found.name(call, prediction, result)
            is_bag = operator.overloadpacket is aten.embedding_bag and self._is_symbolic(call)
            if (
                is_bag
                and prediction
                and _is_as_predicted(prediction[:1], results[:1], bases[:1], tensors)
            ):
                # Python drops the other results, whose sizes follow the kernel that eager chose.
                self._add(call, facts, tensors, (result[0], None, None, None), bases, prediction)
                return result
            if prediction is not None and not _is_as_predicted(prediction, results, bases, tensors):
                if finds_sizes:
                    raise _size_from_data(operator)
                prediction = None
                is_repeatable = not call.writes and not _is_random(operator)
                if facts.is_composite and is_repeatable:
                    return self._expand(call, facts, args, kwargs)
            self._add(call, facts, tensors, result, bases, prediction)
        except ObstacleError as error:
            self._session.obstruct(error)
        return result

    def _dispatch(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        recording = self._recording
        if not self._session.is_recording or operator.namespace == "profiler":
            return self._run(operator, args, kwargs)
        if operator in LIFTS and recording.known_slot(args[0]) is None:
            result = self._run(operator, args, kwargs)
            recording.add_literal(result)
            return result
        if operator in _DETACHES and self._was_just_created(args[0]):
            return args[0]
        try:
            return self.record(operator, args, kwargs, lambda: self._run(operator, args, kwargs))
        except Exception as error:
            # Whether it raises may depend on the data, and the caller may catch it.
            self._session.obstruct(ObstacleError(f"{operator} raises {type(error).__name__}"))
            raise

    def _run(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """As eager would, with autograd and autocast."""
        if self._sizes.has_stand_ins:
            args, kwargs = map_leaves(plain, (args, kwargs))
        if self._eager_exclusions is None:
            return operator(*args, **kwargs)
        with _excluding(self._eager_exclusions):
            return operator(*args, **kwargs)

    def _was_just_created(self, tensor: Tensor) -> bool:
        """Functions such as torch.zeros detach their result, but only because we hold it too."""
        steps = self._recording.steps
        return len(steps) > max(self._first_step, 0) and (
            steps[-1].result is self._recording.known_slot(tensor) and not tensor.requires_grad
        )

    def _describe(self, operator: OpOverload, facts: Facts, args: Any, kwargs: Any) -> Call:
        recording = self._recording
        if not _is_pytorchs(operator) and not _core.has_operator(name_of(operator)):
            if is_collective(operator):
                raise ObstacleError(f"it calls {operator}", suits_dynamo=True)
            raise ObstacleError("it is a custom operator", operator=name_of(operator))
        call = Call(operator, recording.describe(args), recording.describe(kwargs), None, [], [])
        call.reads = slots_in((call.args, call.kwargs))
        if (
            operator is aten.unique_consecutive.default
            and call.args[3:] == (0,)
            and args[0].dim() == 1
        ):
            call.args = call.args[:3]  # The same to eager, which then gives only what is asked for.
        call.no_grad, call.origin = not torch.is_grad_enabled(), self._session.origin()
        recording.depends_on_requires_grad |= not call.no_grad
        for position, name in facts.written:
            call.writes += slots_in(
                call.args[position] if position < len(args) else call.kwargs.get(name)
            )
        if any(slot.storage.is_input for slot in call.writes):
            if facts.changes_metadata:
                raise ObstacleError("it changes the shape or strides of an argument")
            given = leaves((args, kwargs))
            if not call.no_grad and any(getattr(leaf, "requires_grad", False) for leaf in given):
                raise ObstacleError("autograd records its write to an argument", suits_dynamo=True)
        call.writes += _running_statistics(call)
        for slot in call.writes:
            if slot.storage.is_input:
                recording.back_up(slot.storage)
        return call

    def _predict(self, call: Call, facts: Facts) -> Prediction | None:
        """None if the table refuses the call, or if nothing depends on its answer."""
        operator = call.operator
        has_data_size = torch.Tag.dynamic_output_shape in operator.tags or not _is_pytorchs(
            operator
        )
        if not (facts.is_composite or has_data_size or self._is_symbolic(call)):
            return None
        numbering: dict[Slot, int] = {}
        key = operator, key_of(call.args, numbering), key_of(call.kwargs, numbering)
        if key not in self._predictions:
            self._predictions[key] = self._ask_table(call)
        prediction = self._predictions[key]
        if prediction is None and has_data_size and not facts.is_composite:
            raise _size_from_data(operator)
        return prediction

    def _is_symbolic(self, call: Call) -> bool:
        return self._sizes.has_symbols and bool(_sizes_in(call))

    def _read_places(self, call: Call, args: Any) -> None:
        """PyTorch's definitions of such views read their tensors without the dispatcher."""
        for slot, tensor in zip(call.reads[1:], filter(torch.is_tensor, args[1:]), strict=False):
            self._recording.add_read(Tensor.tolist, (slot,), [slot], tensor.tolist())

    def _ask_table(self, call: Call) -> Prediction | None:
        if any(slot.meta.foreign for slot in call.reads):
            return None
        segment = Segment(self._sizes, training=False)
        for size in _sizes_in(call) if self._sizes.found else ():
            segment.numbers.found |= {atom: atom for atom in size.free_symbols if atom.is_found}
        try:
            for slot in dict.fromkeys(call.reads):
                segment.add_input(slot, frozen=False)
            results = segment.lower(call, [])
        except (RuntimeError, IndexError):
            return None
        assumptions = segment.assumptions()
        if not all(truth.hint for truth in assumptions):
            return None  # Its rule is narrower than PyTorch's.
        for truth in assumptions:
            self._sizes.require(truth)
        handles = [segment.handles[slot] for slot in call.reads]

        def describe(result: _core.Tensor) -> Predicted:
            bases = (i for i, read in enumerate(handles) if result.shares_memory_with(read))
            return Predicted(result.dtype, result.shape, result.layout, next(bases, None))

        prediction = [None if result is None else describe(result) for result in results]
        is_refused = device_of(call.reads) != CPU and has_new_sizes(prediction, self._sizes)
        return None if is_refused else prediction

    def _expand(self, call: Call, facts: Facts, args: Any, kwargs: Any) -> Any:
        """Records what PyTorch's own definition calls. That sees today's sizes."""
        _fix_sizes(call, self._sizes)
        args, kwargs = map_leaves(plain, (args, kwargs))
        outer = self._eager_exclusions
        if outer is None:
            outer = _torch.excluded_keys()
        autocast = autocast_key(device_of(call.reads))
        inner = (
            outer | _torch.DispatchKeySet(autocast) if autocast in facts.autocast_rules else outer
        )
        self._eager_exclusions, previous = inner, self._eager_exclusions
        known = len(self._sizes.found)
        try:
            with self, _excluding(inner | _AUTOGRAD):
                define = _torch.kernel_caller_of(call.operator)
                return define(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        finally:
            self._eager_exclusions = previous
            self._sizes.fix_symbols_of(list(self._sizes.found)[known:])

    def _add(
        self,
        call: Call,
        facts: Facts,
        tensors: list[Tensor],
        result: Any,
        bases: list[int | None],
        prediction: Prediction | None,
    ) -> None:
        recording = self._recording
        if prediction is None:
            _fix_sizes(call, self._sizes)
        if facts.changes_metadata:
            self._as_view(call)
        for slot, tensor in zip(call.reads, tensors, strict=True):
            if slot in call.writes and tensor.shape != tuple(
                size_of(n).hint for n in slot.meta.shape
            ):
                raise ObstacleError(f"{call.operator} resizes its out= argument", suits_dynamo=True)

        places = iter(range(len(bases)))
        is_symbolic = self._is_symbolic(call) or (
            bool(self._sizes.found)
            and any(size.is_found for ours in prediction or () if ours for size in ours.shape)
        )

        def describe(tensor: Any) -> Any:
            place = next(places)
            if not isinstance(tensor, Tensor):
                return tensor
            predicted = prediction[place] if prediction and is_symbolic else None
            base = None if bases[place] is None else call.reads[bases[place]]  # type: ignore[index]
            known = None if facts.changes_metadata else recording.known_slot(tensor)
            if known is not None:
                self._require_shape(predicted, known)
                return known
            meta = self._meta_of(call, tensor, predicted, base)
            return recording.assign(tensor, Slot(meta, base.storage if base else Storage()))

        call.result = map_leaves(describe, result)
        made = [slot for slot in slots_in(call.result) if slot not in call.reads]
        if not made and not call.writes and result is not None:
            return  # It has returned its argument.
        call.is_view = bool(made) and not call.writes and bases[0] == 0
        if not call.is_view and any(
            slot.storage is read.storage for slot in made for read in call.reads
        ):
            raise ObstacleError(
                f"{call.operator} gives views of several tensors", suits_dynamo=True
            )
        self._note_effects(call, made, is_symbolic)
        recording.steps += with_empty_tensors_filled([call])

    def _as_view(self, call: Call) -> None:
        """x.t_() becomes x = x.t()."""
        name = _torch.schema_of(call.operator).name.removeprefix("aten::")
        overload = "int" if name == "transpose_" else _torch.overload_name_of(call.operator)
        view = getattr(getattr(aten, name[:-1], None), overload, None)
        if view is None or not view.is_view or view is aten.detach.default:
            raise ObstacleError(f"it calls {call.operator}", suits_dynamo=True)
        call.operator, call.writes = view, []

    def _require_shape(self, predicted: Predicted | None, slot: Slot) -> None:
        for ours, theirs in zip(
            predicted.shape if predicted else (), slot.meta.shape, strict=False
        ):
            self._sizes.require(ours.is_equal(size_of(theirs)))

    def _meta_of(
        self, call: Call, tensor: Tensor, predicted: Predicted | None, base: Slot | None
    ) -> Meta:
        meta = None
        if predicted is not None and base is not None and call.operator in _SIGN_VIEWS:
            layout = list(map(size_of, base.meta.strides)), size_of(base.meta.offset)
            predicted = predicted._replace(layout=layout)
        if predicted is not None:
            meta = layouts.describe_result(
                predicted, tensor, base.meta if base else None, self._sizes
            )
        if meta is None:
            _fix_sizes(call, self._sizes)
            self._sizes.fix_symbols_of(predicted.shape if predicted else [])
            return describe_tensor(tensor)
        if call.operator is aten.slice.Tensor:
            # A slice that is whole may be contiguous, and another is not.
            for axis, (size, whole) in enumerate(
                zip(meta.shape, call.reads[0].meta.shape, strict=True)
            ):
                is_harmless = axis == 0 and size_of(size).is_found
                if size != whole and size_of(size).hint == size_of(whole).hint and not is_harmless:
                    self._sizes.require(size_of(size).is_equal(size_of(whole)))
        return meta

    def _note_effects(self, call: Call, made: list[Slot], is_symbolic: bool) -> None:
        recording, operator = self._recording, call.operator
        read = [slot.storage for slot in call.reads]
        changed = [slot.storage for slot in (*made, *call.writes)]
        for slot in call.writes:
            slot.storage.written = True
        is_random = _is_random(operator) and not _is_idle(call)
        if is_random or not recording.random.isdisjoint(read):
            recording.random.update(changed)
        if is_symbolic or is_random or not recording.varying.isdisjoint(read):
            recording.varying.update(changed)
        if operator.overloadpacket.__name__ in ADDRESSING:
            self._sizes.fix_all()
            if isinstance(call.kwargs.get("storage_offset", call.args[3:] and call.args[-1]), int):
                recording.placed.add(read[0])


def _is_pytorchs(operator: OpOverload) -> bool:
    return operator.namespace in ("aten", "prims")


def _size_from_data(operator: OpOverload) -> ObstacleError:
    if not _is_pytorchs(operator):
        return ObstacleError("it is a custom operator", operator=name_of(operator))
    return ObstacleError(f"the size of what {operator} gives depends on the data")


def _excluding(keys: Any) -> Any:
    return _torch.ForceDispatchKeys(_torch.included_keys(), keys)


def _call(operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    return operator(*args, **kwargs)


def _sizes_in(call: Call) -> list[_core.Size]:
    parts = [part for slot in call.reads for part in slot.meta.symbolic_parts()]
    parts += [leaf for leaf in leaves((call.args, call.kwargs)) if type(leaf) is Symbolic]
    return [part.expression for part in parts]


def _fix_sizes(call: Call, sizes: Sizes) -> None:
    if sizes.has_symbols:
        sizes.fix_symbols_of(_sizes_in(call))


def _base_of(result: Any, tensors: list[Tensor]) -> int | None:
    if not isinstance(result, Tensor):
        return None
    storage = storage_identity(result)
    return next((i for i, given in enumerate(tensors) if storage_identity(given) == storage), None)


def _is_as_predicted(
    prediction: Prediction, results: list[Any], bases: list[int | None], tensors: list[Tensor]
) -> bool:
    if all(result is None for result in results):
        return not prediction
    if len(results) != len(prediction):
        return False
    for real, base, ours in zip(results, bases, prediction, strict=True):
        if not isinstance(real, Tensor):
            continue
        if ours is None or not layouts.agrees(ours, real):
            return False
        if base != ours.base or (base and real is not tensors[base]):
            return False
    return True


def _is_random(operator: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _is_idle(call: Call) -> bool:
    """Whether an operator that can drop elements at random drops none."""
    return argument_of(call, "dropout_p") == 0 or argument_of(call, "train") is False


def _running_statistics(call: Call) -> list[Slot]:
    """The schemas of the norms do not say that they write these."""
    if "running_mean" not in parameters_of(call.operator):
        return []
    if not (argument_of(call, "training") or argument_of(call, "use_input_stats")):
        return []
    statistics = slots_in([argument_of(call, "running_mean"), argument_of(call, "running_var")])
    return [slot for slot in statistics if slot not in call.writes]
