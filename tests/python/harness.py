"""Holds compiled functions against eager PyTorch, and makes sure that compiled code ran."""

import copy
import os
import subprocess
import sys
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import firesteel

_REQUIREMENTS = (Path(__file__).parents[2] / "requirements-dev.txt").read_text().split()
IS_PINNED_TORCH = f"torch=={torch.__version__.partition('+')[0]}" in _REQUIREMENTS

# How often Dynamo may compile for all sizes. Older releases guard on a pooled size's remainder,
# and on the value of a tensor that is an index.
ONCE_IF_RECENT = 1 if torch.__version__ >= "2.14" else None
# Whether products of bytes may use their whole range.
ON_BYTES = torch.cpu._is_vnni_supported() and "FIRESTEEL_CPU" not in os.environ


def needs_torch(release, reason):
    """For a test of something that PyTorch itself lacks before `release`."""
    return pytest.mark.skipif(torch.__version__ < release, reason=f"before {release}, {reason}")


class Activity:
    """What the backend has done since this object was made."""

    def __init__(self):
        self._start = firesteel.statistics()

    @property
    def graphs(self):
        return firesteel.statistics().graphs - self._start.graphs

    @property
    def native_calls(self):
        return firesteel.statistics().native_calls - self._start.native_calls

    @property
    def fallbacks(self):
        return set(Counter(firesteel.statistics().fallbacks) - Counter(self._start.fallbacks))

    @property
    def prepared(self):
        return firesteel.statistics().prepare_seconds > self._start.prepare_seconds


def compile_strictly(
    function, *, freeze=False, fallback=False, autodiff="firesteel", fullgraph=True, **settings
):
    options = {"freeze": freeze, "fallback": fallback, "autodiff": autodiff}
    return torch.compile(
        function, backend="firesteel", options=options, fullgraph=fullgraph, **settings
    )


def check(function, *calls, graphs=None, fallbacks=(), tolerance=None, **settings):
    """Compiles `function` once and holds each call, a tuple of arguments, against eager.

    `fallbacks` names exactly what may run in PyTorch, and `graphs` how often Dynamo may compile.
    """
    activity = Activity()
    compiled = compile_strictly(function, fallback=bool(fallbacks), **settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Firesteel falls back")
        for args in calls:
            check_call(function, compiled, args, tolerance)
    assert activity.native_calls > 0
    assert activity.fallbacks == set(fallbacks)
    assert graphs is None or activity.graphs == graphs
    return compiled


def check_call(function, compiled, args, tolerance=None):
    """Results, their layouts and aliasing, writes to the arguments, and errors must all agree."""
    # A deep copy keeps strides, offsets and the sharing of memory.
    twins = copy.deepcopy(args)
    with torch.no_grad():
        try:
            expected = function(*twins)
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)) as raised:
                compiled(*args)
            assert not isinstance(raised.value, torch._dynamo.exc.TorchDynamoException)
            return
        actual = compiled(*args)
    assert_same(actual, expected, tolerance)
    for ours, theirs in zip(_tensors(args), _tensors(twins), strict=True):
        assert_same(ours, theirs, tolerance)
        assert_same(_whole_storage(ours), _whole_storage(theirs), tolerance)
    assert _sharing((args, actual)) == _sharing((twins, expected))


def assert_same(actual, expected, tolerance=None):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
        assert _telling_strides(ours) == _telling_strides(theirs)


def run_script(source, *arguments, **environment):
    """Runs Python source in a new process, which must succeed. A variable set to None is unset."""
    variables = {
        name: str(value) for name, value in (os.environ | environment).items() if value is not None
    }
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    result = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=600, check=False
    )
    assert result.returncode == 0, result.stderr
    return result


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _telling_strides(tensor):
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return None
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _whole_storage(tensor):
    if tensor.layout != torch.strided:
        return tensor
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def _sharing(value):
    """For each tensor, the position of the first that has the same storage."""
    storages = [t.untyped_storage()._cdata for t in _tensors(value) if t.layout == torch.strided]
    return [storages.index(storage) for storage in storages]
