"""Each ATen call of PyTorch's operator tests, given straight to the recorder and the evaluator.

Without Dynamo this is quick enough for every dtype and many samples. It also reaches what
torch.compile never hands over: composite views, and calls whose results are not described.
"""

import pytest
import torch
from agreement import GradientReference, Reference
from expectations import ANY_TIE, DIFFERENT_AT_EXTREMES, FALLBACKS, REFUSALS, SKIPS
from samples import ENTRIES, VARIANTS, Sample, draw_many, is_selected
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from uniqueness import FORMS

from firesteel import _core

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = {getattr(torch, dtype.name): dtype for dtype in _core.DType}
# What eager leaves in the other results depends on the kernel that it happens to choose.
ONLY_FIRST_RESULT = ("embedding_bag", "_embedding_bag", "log_sigmoid_forward")


class Calls(TorchDispatchMode):
    """Notes the outermost calls that the table has, with copies of their arguments."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        sample = Sample(args, kwargs or {})
        if _core.has_operator(str(operator)) and all(map(is_plain, tree_leaves(sample))):
            self.made.append((operator, sample.copy()))
        return operator(*sample.args, **sample.kwargs)


def is_plain(value):
    if isinstance(value, torch.Tensor):
        is_lazy = value.is_neg() or value.is_conj()
        return value.layout == torch.strided and value.dtype in DTYPES and not is_lazy
    return not isinstance(value, torch.dtype) or value in DTYPES


def describe(tensor):
    layout = tensor.stride(), tensor.storage_offset()
    return _core.Description(DTYPES[tensor.dtype], tensor.shape, *layout, False)


def lower_and_evaluate(operator, sample, expected):
    """Makes the call on `sample`, and gives tensors in the places of those of `expected`."""
    recorder, inputs = _core.Recorder(DTYPES[torch.float32]), []

    def translate(value):
        if isinstance(value, list | tuple):
            return [translate(item) for item in value]
        if isinstance(value, torch.Tensor):
            inputs.append(torch.view_as_real(value) if value.is_complex() else value)
            return recorder.input(describe(value), False)
        if isinstance(value, torch.device | torch.layout | torch.memory_format):
            return str(value).removeprefix("torch.")
        return DTYPES[value] if isinstance(value, torch.dtype) else value

    args = translate(sample.args)
    keywords = {name: translate(value) for name, value in sample.kwargs.items()}
    handles = recorder.call(str(operator), args, keywords, [], "", False)
    wanted = [position for position, like in enumerate(expected) if like is not None]
    graph = recorder.finish(
        [(handles[i], describe(torch.empty(expected[i].shape))) for i in wanted]
    )
    seed = [torch.tensor(0)] if recorder.has_seed else []
    results = iter(_core.evaluate(graph, (*inputs, *seed)))
    return [None if like is None else _as_kind_of(like, next(results)) for like in expected]


def _as_kind_of(like, result):
    return torch.view_as_complex(result) if like.is_complex() else result


def check(name, operator, sample):
    """Says whether the call was compared, and not refused."""
    kept = 1 if operator.overloadpacket.__name__.startswith(ONLY_FIRST_RESULT) else None

    def eager(*args, **kwargs):
        if operator is torch.ops.aten.unique_consecutive.default and args[3:] == (0,):
            args = (args[0], True, True, 0)  # With a dim, tracers expect all three results.
        results = tree_leaves(operator(*args, **kwargs))[:kept]
        return tuple(x if isinstance(x, torch.Tensor) else None for x in results)

    is_elementwise = isinstance(ENTRIES[name], UnaryUfuncInfo | BinaryUfuncInfo)
    packet = operator.overloadpacket.__name__
    is_special = packet in ANY_TIE or packet in FORMS
    reference = Reference(packet if is_special else name, eager, sample, is_elementwise)
    ours = sample.copy()
    try:
        results = lower_and_evaluate(operator, ours, reference.result)
    except NotImplementedError as error:
        assert name in FALLBACKS or any(reason in str(error) for reason in REFUSALS), error
        return False
    if torch.Tag.inplace_view in operator.tags:
        # The table gives the new view, which a front end puts in the argument's place.
        ours = Sample((results[0], *ours.args[1:]), ours.kwargs)
    try:
        reference.check(tuple(results), ours)
    except AssertionError as error:
        raise AssertionError(f"{error}\nfor {operator}{sample}") from None
    return True


def skip_unless_any(compared):
    if not any(compared):
        pytest.skip("each of its calls is refused" if compared else "it makes no call of the table")


@pytest.mark.parametrize("name", [name for name in ENTRIES if is_selected(name, "lowerings")])
def test_lowering_agrees_with_eager(name):
    if name in SKIPS:
        pytest.skip(SKIPS[name])
    compared = []
    for dtype, own in DTYPES.items():
        if dtype not in ENTRIES[name].supported_dtypes("cpu") or f"{name}-{own.name}" in SKIPS:
            continue
        if name in DIFFERENT_AT_EXTREMES and not dtype.is_floating_point:
            continue
        for sample in draw_many(name, dtype):
            # Autograd would expand composite operators before the mode sees them.
            with torch._C._AutoDispatchBelowAutograd(), Calls() as calls:
                ENTRIES[name].op(*sample.args, **sample.kwargs)
            compared += [check(name, *call) for call in calls.made]
    skip_unless_any(compared)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, entry in ENTRIES.items()
        if VARIANTS["gradient"].applies_to(entry) and is_selected(name, "backward")
    ],
)
def test_backward_operators_agree_with_eager(name):
    if name in SKIPS:
        pytest.skip(SKIPS[name])
    compared = []
    for sample in draw_many(name, torch.float32, requires_grad=True):
        result = ENTRIES[name].op(*sample.args, **sample.kwargs)
        with Calls() as calls:
            GradientReference.complete([result], [sample])
        for operator, arguments in calls.made:
            if "backward" in operator.name():
                with torch.no_grad():
                    compared.append(check(name, operator, arguments))
    skip_unless_any(compared)
