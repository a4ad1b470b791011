"""Tells whether anyone looks at the gradient of a tensor, by a hook or with torch.autograd.grad."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd.graph import GradientEdge

from firesteel import _torch

FunctionClass = TypeVar("FunctionClass", bound=type[torch.autograd.Function])
Edge = tuple[Any, int]


def noting_hooks(function: FunctionClass) -> FunctionClass:
    """Gives the function's nodes `has_hooks`. A tensor cannot tell, as its hooks outlive it."""

    def noting(register: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_register(node: Any, hook: Any) -> Any:
            node.has_hooks = True
            return register(node, hook)

        return note_and_register

    nodes: Any = _torch.node_class_of(function)
    nodes.has_hooks = False
    for name in _torch.hook_registrars:
        setattr(nodes, name, noting(getattr(nodes, name)))
    return function


def may_have_hooks(node: Any) -> bool:
    return getattr(node, "has_hooks", True)


def edges_asked_for() -> set[Edge] | None:
    """The inputs of the torch.autograd.grad that is running, if one is. None if that is unknown.

    The engine tells only which nodes it will run, not whose gradients it will return.
    """
    if _torch.is_plain_backward():
        return set()  # A plain backward().
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is torch.autograd.backward.__code__:
            return set()  # It makes its `inputs` retain their gradients.
        if frame.f_code is torch.autograd.grad.__code__:
            inputs = frame.f_locals.get("inputs_tuple", frame.f_locals["inputs"])
            return set(map(_edge_of, inputs)) if type(inputs) is tuple else None
        frame = frame.f_back
    return None


def _edge_of(asked: torch.Tensor | GradientEdge) -> Edge:
    return asked.node if isinstance(asked, GradientEdge) else asked.grad_fn, asked.output_nr
