"""PyTorch's switches that a graph may set: whether autograd records, and autocast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from firesteel import _torch


def global_state() -> tuple[Any, ...]:
    autocasts = [
        (kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))
        for kind in ("cpu", "cuda")
    ]
    return torch.is_grad_enabled(), *autocasts


def set_global_state(grad: bool, *autocasts: tuple[str, bool, torch.dtype]) -> None:
    _torch.set_grad_enabled(grad)
    for kind, is_enabled, dtype in autocasts:
        torch.set_autocast_enabled(kind, is_enabled)
        torch.set_autocast_dtype(kind, dtype)


@contextmanager
def in_global_state(state: tuple[Any, ...]) -> Iterator[None]:
    before = global_state()
    set_global_state(*state)
    try:
        yield
    finally:
        set_global_state(*before)
