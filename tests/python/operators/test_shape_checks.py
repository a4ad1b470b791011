"""Shapes that eager refuses, the table refuses too. In C++ nothing else checks a call."""

import contextlib
import random

import pytest
import torch
from expectations import SKIPS
from samples import ENTRIES, SEED, Sample, draw_many, is_selected
from test_lowerings import Calls, lower_and_evaluate
from torch.utils._pytree import tree_flatten, tree_unflatten

pytestmark = pytest.mark.filterwarnings("ignore")

ERRORS = (RuntimeError, IndexError, ValueError)

# Here the table takes more than eager: it broadcasts an operand, or has no use for it.
LENIENT = """diff index_add index_reduce.amax index_reduce.amin index_reduce.mean index_reduce.prod
    index_put _unsafe_masked_index_put_accumulate _softmax_backward_data"""
if torch.__version__ < "2.14":  # It refuses a bias beside a weight of one axis.
    LENIENT += " nn.functional.linear"
EAGER_CRASHES = ("_segment_reduce", "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu")


class RefusedCalls(Calls):
    def __torch_dispatch__(self, *call):
        count = len(self.made)
        result = super().__torch_dispatch__(*call)
        del self.made[count:]
        return result


def misshapen(tensor):
    yield tensor[None]
    for axis, size in enumerate(tensor.shape):
        if size > 0:
            yield torch.cat([tensor, tensor.narrow(axis, 0, 1)], axis)
            yield tensor.select(axis, 0)
        if size > 1:
            yield tensor.narrow(axis, 0, 1)


def mistakes(sample):
    """The sample with one tensor in another shape."""
    leaves, tree = tree_flatten(tuple(sample))
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
            for other in misshapen(leaf):
                yield Sample(*tree_unflatten([*leaves[:i], other.clone(), *leaves[i + 1 :]], tree))


@pytest.mark.parametrize("name", [name for name in ENTRIES if is_selected(name, "shapes")])
def test_the_table_refuses_the_shapes_that_eager_refuses(name):
    if name in LENIENT.split() or name.startswith(EAGER_CRASHES):
        pytest.skip("eager's check is not followed")
    if name in SKIPS or torch.float32 not in ENTRIES[name].supported_dtypes("cpu"):
        pytest.skip("it is not run in float32")
    samples = [wrong for sample in draw_many(name, torch.float32)[:8] for wrong in mistakes(sample)]
    accepted = {}
    for sample in random.Random(SEED).sample(samples, min(len(samples), 60)):
        try:
            with torch._C._AutoDispatchBelowAutograd(), RefusedCalls() as calls:
                ENTRIES[name].op(*sample.args, **sample.kwargs)
        except (*ERRORS, AssertionError, TypeError) as error:
            for operator, arguments in calls.made:
                with contextlib.suppress(*ERRORS):
                    lower_and_evaluate(operator, arguments, [])
                    accepted[str(error)[:40]] = f"{operator}{arguments}: {error}"
    assert not accepted, "\n".join(accepted.values())
