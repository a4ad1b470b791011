"""Holds gradients through compiled functions against eager's, on either route."""

import copy

import pytest
import torch
from harness import Activity, compile_strictly
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves

on_both_routes = pytest.mark.parametrize("autodiff", ["firesteel", "torch"])


class TrainingActivity(Activity):
    def __init__(self):
        super().__init__()
        self._general_graphs = counters["aot_autograd"]["total"]

    @property
    def route(self):
        used = counters["aot_autograd"]["total"] > self._general_graphs
        return "torch" if used else "firesteel"


def route_of_clamp(autodiff):
    return autodiff if torch.__version__ >= "2.14" else "torch"


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def outcome(function, args, owner=None):
    """The results of a call, and every gradient and buffer after a backward pass through it."""
    results = tree_leaves(function(*args))
    generator = torch.Generator().manual_seed(0)
    tracked = [result for result in results if result.requires_grad]
    upstreams = [torch.randn(t.shape, dtype=t.dtype, generator=generator) for t in tracked]
    torch.autograd.backward(tracked, upstreams)
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if isinstance(owner, torch.nn.Module):
        tensors += [*owner.parameters(), *owner.buffers()]
    flags = [tensor.requires_grad for tensor in (*results, *tensors)]
    return results, flags, tensors, [tensor.grad for tensor in tensors if tensor.is_leaf]


def check_gradients(function, *calls, autodiff="firesteel", route=None, fallbacks=(), **settings):
    """Gradients accumulate over the calls. `route` is the one expected, if not that asked for."""
    activity, twin = TrainingActivity(), copy.deepcopy(function)
    compiled = compile_strictly(function, autodiff=autodiff, fallback=bool(fallbacks), **settings)
    for args in calls:
        expected = outcome(twin, copy.deepcopy(args), twin)
        assert_close(outcome(compiled, args, function), expected)
    assert activity.native_calls >= 2 * len(calls)
    assert activity.route == (route or autodiff)
    assert activity.fallbacks == set(fallbacks)
    return activity
