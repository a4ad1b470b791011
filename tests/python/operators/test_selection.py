"""The operators whose sizes depend on data, at counts other than their example's."""

import math

import pytest
import torch
from harness import assert_same, needs_torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import firesteel

pytestmark = pytest.mark.filterwarnings("ignore")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return tree_leaves(self.function(*tensors))


@pytest.fixture
def check(tmp_path):
    """Exports with the first call, and holds each against eager."""

    def run(function, *calls):
        shapes = (tuple({0: Dim.AUTO} for _ in calls[0]),)
        exported = torch.export.export(Function(function), calls[0], dynamic_shapes=shapes)
        for symbol, bounds in exported.range_constraints.items():
            if bounds.lower == 2:  # As a named Dim has them.
                exported.range_constraints[symbol] = type(bounds)(0, bounds.upper)
        torch.export.save(exported, tmp_path / "model.pt2")
        program = firesteel.load(tmp_path / "model.pt2")
        for args in calls:
            try:
                expected = tree_leaves(function(*args))
            except (IndexError, RuntimeError):
                with pytest.raises((IndexError, RuntimeError, ValueError)):
                    program(*args)
                continue
            actual = [torch.as_tensor(result).contiguous() for result in program(*args)]
            assert_same(actual, [result.contiguous() for result in expected], 1e-4)

    return run


def table(rows, share, columns=3):
    """About that share of its elements is positive."""
    return torch.rand(rows, columns) - (1 - share)


def one_positive(rows):
    x = table(rows, 0)
    x[rows // 2, 0] = 1
    return x


TABLES = [(table(6, 0.5),), (table(4, 0),), (one_positive(5),), (table(0, 1),), (table(3000, 0.3),)]


def test_masks_read(check):
    def function(x):
        rows, cube = x[:, 0] > 0, x[:, :, None] * x[:, None].abs()
        chosen = x[x > 0], x[rows], x.T[:, rows], cube[x > 0], x[rows, torch.tensor([-1])]
        return chosen, (cube > 0).nonzero(), torch.where(x > 0), x.masked_select(rows[:, None])

    check(function, *TABLES)


def test_masks_write(check):
    def function(x):
        rows, mask = x[:, 0] > 0, x > 0
        y, z = x.clone(), x.T.clone()
        y[mask] = x[mask].cumsum(0) / 1000
        z[:, rows] = torch.arange(3.0)[:, None]
        added = x.index_put((rows, torch.tensor([1])), x[rows, 0], accumulate=True)
        return y, z, added, x.masked_scatter(mask, x[mask].flip(0))

    check(function, *TABLES)


def test_what_follows_is_right_for_every_count(check):
    def function(x):
        kept = x[x[:, 0] > 0]
        flat = kept.flatten()
        joined = torch.cat([kept, x[x[:, 1] > 0]])
        return flat.mean(), flat.median(), flat.reshape(-1, 3)[1:], kept.softmax(0), joined

    check(function, *TABLES)


@needs_torch("2.14", "export gives the inverse and the counts the input's dtype")
def test_unique(check):
    def function(x):
        both = {"return_inverse": True, "return_counts": True}
        rows = x.nan_to_num(9)
        return (
            x.unique(**both),
            x.unique_consecutive(**both),
            rows.unique(dim=0, **both),
            x.unique_consecutive(dim=0, **both),
        )

    odd = torch.tensor([[math.nan, 0.0], [-math.inf, -0.0], [math.nan, 0.0], [-math.inf, 0.0]])
    digits = [torch.randint(-1, 2, (rows, 2)).float() for rows in (7, 1, 0, 3000)]
    # Among many elements, eager's order of several NaNs is arbitrary.
    spread = torch.cat([odd[1:], torch.randn(300, 2)])
    check(function, *[(x,) for x in (*digits, odd, spread)])


def test_the_runs_of_a_vector_along_its_dim(check):
    def function(x):
        return (
            x.unique_consecutive(dim=0),
            x.unique_consecutive(dim=0, return_inverse=True),
            x.unique_consecutive(dim=0, return_counts=True),
        )

    check(function, *[(torch.randint(3, (length,)),) for length in (9, 30)])


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64"])
def test_other_dtypes(check, dtype):
    def function(x):
        return x.unique(), x.unique(dim=0), x.unique_consecutive(), x.nonzero(), x[x != 0]

    numbers = [torch.randint(-2, 3, (rows, 2)) for rows in (9, 400)]
    check(function, *[(x.to(getattr(torch, dtype)),) for x in numbers])


@needs_torch("2.14", "export takes a weighted bincount for int64")
def test_counts_and_repeats(check):
    def function(labels):
        weights = torch.arange(labels.shape[0]).float()
        return (
            labels.bincount(minlength=2),
            labels.bincount(weights),
            weights.repeat_interleave(labels),
        )

    lists = [3, 0, 1, 3], [0, 0], [70], [2, -1, 4], [1, 2]
    check(function, *[(torch.tensor(labels),) for labels in lists])


def test_the_same_value_under_a_mask_needs_no_count():
    recorder = firesteel._core.Recorder(firesteel._core.DType.float32)

    def given(dtype, shape, strides):
        return recorder.input(firesteel._core.Description(dtype, shape, strides, 0, False), False)

    recorder.keep_to_kernels()
    x, column = (given(firesteel._core.DType.float32, (2, n), (n, 1)) for n in (3, 1))
    mask = given(firesteel._core.DType.bool, (3,), (1,))
    recorder.call("aten.index_put.default", [x, [None, mask], column], {}, [], "", False)
    with pytest.raises(NotImplementedError, match="GPU"):
        recorder.call("aten.index.Tensor", [x, [None, mask]], {}, [], "", False)
