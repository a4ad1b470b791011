"""Finds the ATen calls that one Python call makes, by running it on fake tensors.

Fake tensors are slow, so a Capture is made once for each function and kind of arguments, and is
then copied onto the tape wherever the same call recurs. Most Python calls make one ATen call, and
that need not even run: Dynamo has noted its result already, and the lowering checks the note.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import torch

from firesteel import _torch
from firesteel._errors import UnsupportedTorchError
from firesteel._fallback import Origin
from firesteel._torch import DispatchKey, FakeTensorMode
from firesteel._tracing.metadata import has_new_symbols, make_fake, torch_number
from firesteel._tracing.observer import Observer, UntraceableError
from firesteel._tracing.tape import (
    Call,
    HostCall,
    Literal,
    Meta,
    Slot,
    Step,
    Storage,
    map_leaves,
    slots_in,
)


@dataclass
class Capture:
    inputs: list[Slot]
    steps: list[Step]
    result: Any
    reusable: bool
    """False if it defines symbols or holds tensors, which belong to one place in the program."""
    attributes: dict[Slot, torch.Tensor]
    has_own_sizes: bool
    """The layout of a result rests on symbols that Dynamo's trace does not have."""
    departs_from_fakes: bool
    """A result has eager's strides, which are not those that Dynamo saw."""

    def instantiate(self, inputs: list[Slot], origin: Origin) -> tuple[list[Step], Any]:
        """The steps and the result, for other tensors of the same metadata."""
        pairs = list(zip(self.inputs, inputs, strict=True))
        slots = dict(pairs) | {slot: slot for slot in self.attributes}
        storages = {ours.storage: theirs.storage for ours, theirs in slots.items()}

        def translate(value: Any) -> Any:
            if type(value) is not Slot:
                return value
            slot = slots.get(value)
            if slot is None:
                storage = storages.get(value.storage)
                if storage is None:
                    storage = storages[value.storage] = Storage()
                slot = slots[value] = Slot(value.meta, storage)
            return slot

        def copy(step: Step) -> Step:
            if isinstance(step, Literal):
                return Literal(step.value, translate(step.result))
            if isinstance(step, HostCall):
                return replace(step, args=map_leaves(translate, step.args))
            writes = [translate(slot) for slot in step.writes]
            for slot in writes:
                slot.storage.written = True
            return Call(
                step.operator,
                map_leaves(translate, step.args),
                step.kwargs and map_leaves(translate, step.kwargs),
                map_leaves(translate, step.result),
                [translate(slot) for slot in step.reads],
                writes,
                step.is_view,
                step.expansion and [copy(inner) for inner in step.expansion],
                step.autocast,
                origin,
                step.no_grad,
                step.is_predicted,
                step.bindings,
            )

        steps = [copy(step) for step in self.steps]
        for ours, theirs in pairs:
            while ours.successor is not None:
                ours = ours.successor
                theirs.successor = translate(ours)
                theirs = translate(ours)
        return steps, map_leaves(translate, self.result)


def capture(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    inputs: list[Slot],
    mode: FakeTensorMode,
    known_symbols: set[Any],
    *,
    prediction: Meta | None = None,
    requiring_grad: Collection[Slot] = (),
    with_autograd: bool = False,
    corrects_strides: bool = True,
) -> Capture:
    """`inputs` are the distinct tensors among the arguments. If the function is known to return
    one tensor with memory of its own, `prediction` may describe that. Only the inputs in
    `requiring_grad` tell the function that they require gradients.

    Autograd would expand composite operators before we see them, so it is off unless asked for.
    """
    observer = Observer(mode, known_symbols, prediction, corrects_strides)
    fakes = {slot: make_fake(slot.meta, mode) for slot in inputs}
    own_inputs = [observer.slot_for(fake) for fake in fakes.values()]
    for ours, theirs in zip(own_inputs, inputs, strict=True):
        ours.item = theirs.item
    earlier_symbols = set(known_symbols)
    fake_args, fake_kwargs = map_leaves(
        lambda value: fakes[value] if type(value) is Slot else torch_number(value), (args, kwargs)
    )
    shape_env: Any = mode.shape_env
    skip_autograd: Callable[[], Any] = _torch.BelowAutograd
    for slot in requiring_grad:
        fakes[slot].requires_grad_()
    if with_autograd:
        skip_autograd = functools.partial(_torch.IncludeDispatchKey, DispatchKey.Python)
    try:
        with shape_env.ignore_fresh_unbacked_symbols(), mode, skip_autograd(), observer:
            result = function(*fake_args, **fake_kwargs)
        mispredicted = observer.predicted is not None and result is not observer.predicted
    except Exception as error:
        if observer.predicted is None or isinstance(error, UnsupportedTorchError):
            raise
        mispredicted = True
    if mispredicted:
        return capture(
            function, args, kwargs, inputs, mode, known_symbols, corrects_strides=corrects_strides
        )
    result = observer.describe(result)
    if has_new_symbols(slots_in(result), known_symbols):
        raise UntraceableError("the size of its result depends on the data")
    return Capture(
        own_inputs,
        observer.steps,
        result,
        observer.reusable,
        observer.attributes,
        not observer.reusable and has_new_symbols(slots_in(result), earlier_symbols),
        observer.departs_from_fakes,
    )
