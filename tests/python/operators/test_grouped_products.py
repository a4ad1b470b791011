"""The products of a mixture of experts."""

import pytest
import torch
from harness import check, compile_strictly
from training_harness import check_gradients, leaf


def ends(*lengths):
    return torch.tensor(lengths).cumsum(0).int()


GROUPS = [ends(8, 16, 24), ends(0, 48, 0), ends(40, 0, 8)]


@pytest.mark.parametrize(
    ("left", "right"), [((48, 16), (3, 16, 8)), ((3, 8, 16), (16, 48)), ((8, 48), (48, 16))]
)
def test_each_axis_may_be_cut(left, right):
    def whole_numbers(shape):
        return torch.randint(-2, 3, shape).bfloat16()

    calls = [(whole_numbers(left), whole_numbers(right), own) for own in GROUPS]
    check(torch._grouped_mm, *calls, graphs=1)


@pytest.fixture
def grouped():
    import transformers.integrations.moe  # noqa: F401

    return lambda *operands: torch.ops.transformers.grouped_mm_fallback(*operands)


def test_gradients_reach_the_rows_and_the_experts(grouped):
    calls = [(leaf(48, 5), leaf(3, 5, 7), own) for own in (*GROUPS, ends(1, 2, 3))]
    check_gradients(grouped, *calls)


def test_groups_must_stay_inside(grouped):
    compiled = compile_strictly(grouped)
    x, experts = torch.randn(6, 4), torch.randn(2, 4, 4)
    for bad in (ends(4, 3), ends(4, -1), ends(-1, 2)):
        with pytest.raises(RuntimeError, match="offs must rise"):
            compiled(x, experts, bad)
    torch.testing.assert_close(compiled(x, experts, ends(2, 4)), grouped(x, experts, ends(2, 4)))
