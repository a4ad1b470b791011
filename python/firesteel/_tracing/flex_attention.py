"""Notes flex_attention as one call. Its score and mask functions are traced when it is lowered."""

from typing import Any, cast

import torch

from firesteel import _torch
from firesteel._torch import FakeTensorMode, OpOverload
from firesteel._tracing.observer import Observer
from firesteel._tracing.tape import Call, slots_in

# In the tuple of a block mask, after the lengths and the four tables that a forward pass reads.
_TABLES_FOR_GRADIENTS = slice(6, -3)


class FlexAttention:
    """Stands for the higher-order operator, with what the tape asks of an ATen one."""

    namespace, overloadpacket, tags = "higher_order", None, ()

    def __init__(self, mode: FakeTensorMode) -> None:
        self.mode = mode
        self.__name__ = self.name()

    def name(self) -> str:
        return "flex_attention"

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name()}"

    def __call__(self, *args: Any) -> Any:
        return _torch.flex_attention(*args)


def _observe(observer: Observer, *args: Any) -> Any:
    query, key, value, score_mod, block_mask, *rest = args
    result = _torch.flex_attention(*args)
    mask = list(block_mask)
    mask[_TABLES_FOR_GRADIENTS] = [None] * len(mask[_TABLES_FOR_GRADIENTS])
    mask[-3:-1] = map(int, mask[-3:-1])  # The code is made for the sizes of the blocks.
    described = observer.describe((query, key, value, score_mod, tuple(mask), *rest))
    operator = cast(OpOverload, FlexAttention(query.fake_mode))
    call = Call(operator, described, {}, observer.describe(result), slots_in(described), [])
    call.no_grad = not torch.is_grad_enabled()
    observer.steps.append(call)
    return result


_torch.flex_attention.py_impl(Observer)(_observe)


def is_flex_attention(target: object) -> bool:
    return target is _torch.flex_attention or isinstance(target, FlexAttention)
