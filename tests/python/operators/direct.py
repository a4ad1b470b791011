"""One call of an operator, given to the table without Dynamo, which is quick enough for many."""

import torch
from torch.utils._pytree import tree_leaves

from firesteel import _core

DTYPES = {getattr(torch, dtype.name): dtype for dtype in _core.DType}


def _describe(tensor):
    return _core.Description(DTYPES[tensor.dtype], tensor.shape, tensor.stride(), 0, False)


def evaluated(operator, *args, **kwargs):
    """The reference evaluator's results, as a list. Their sizes must not come from data."""
    recorder, inputs = _core.Recorder(DTYPES[torch.float32]), []

    def translate(value):
        if isinstance(value, list | tuple):
            return [translate(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        inputs.append(value.detach())
        return recorder.input(_describe(value), False)

    args, kwargs = translate(args), {name: translate(value) for name, value in kwargs.items()}
    handles = recorder.call(str(operator), args, kwargs, [], "", False)
    outputs = [(own, _describe(torch.empty([size.hint for size in own.shape]))) for own in handles]
    return _core.evaluate(recorder.finish(outputs), tuple(inputs))


def check_directly(operator, *args, tolerance=None, **kwargs):
    expected = tree_leaves(operator(*args, **kwargs))
    actual = evaluated(operator, *args, **kwargs)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return expected
