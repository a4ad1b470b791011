"""Sizes and numbers that depend on the data are found inside one native call."""

import pytest
import torch
from harness import Activity, assert_same, check, check_call, compile_strictly

long = pytest.mark.long


def samples():
    """Some, none, one and all of the elements are positive."""
    one = -torch.ones(4, 3)
    one[2, 1] = 3
    return [(torch.randn(4, 3),), (-torch.ones(4, 3),), (one,), (torch.rand(4, 3) + 2,)]


def counts(x):
    return x.flatten().clamp(0, 5).long()


def masks(x):
    mask = x > 0
    chosen = (x * 2)[mask] + x.exp()[mask]
    return chosen, chosen.sum(), chosen[1:], torch.nonzero(x > 1), chosen.shape[0] + 1


def writes_through_a_mask(x):
    rows = x[:, 1] > 0
    x[rows] = x[rows].cumsum(1)
    return torch.where(x > 1)


def distinct(x):
    values, inverse, repeats = torch.unique(counts(x), return_inverse=True, return_counts=True)
    return (
        values,
        inverse,
        repeats,
        torch.bincount(counts(x)),
        x.flatten().repeat_interleave(counts(x)),
    )


def numbers(x):
    count, largest, is_positive = (x > 0).sum().item(), x.max().item(), (x.sum() > 0).item()
    torch._check(count >= 0)
    return torch.ones(count) * (2 * largest + count), x + count, largest, is_positive


def slices(x):
    count = (x[:, 1] > 0).sum().item()
    y = x.sin()
    return y[:count] * 2, y[count:], x[:count]


def pieces(x):
    sizes = torch.stack([(x > 0).sum(), (x <= 0).sum()]).tolist()
    return [piece.exp().sum() for piece in x.flatten().split(sizes)]


def layers(x):
    rows = x[x[:, 1] > 0]
    return torch.cat([rows, x]).softmax(0), (rows @ x.t()).relu(), rows.sort(0).values, rows.mean(0)


def twice(x):
    positive = x[x > 0]
    return positive[positive > 1].view(-1, 1) * x[0]


@pytest.mark.parametrize(
    "function",
    [
        masks,
        numbers,
        slices,
        *[
            pytest.param(f, marks=long)
            for f in (writes_through_a_mask, distinct, pieces, layers, twice)
        ],
    ],
)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=long)])
def test_one_native_call(function, dynamic):
    activity = Activity()
    check(function, *samples(), graphs=1, dynamic=dynamic)
    assert activity.native_calls == 4


def test_a_graph_break_where_dynamo_captures_no_such_size():
    check(lambda x: (x * 2)[x > 0].exp(), *samples(), fullgraph=False)


def test_python_works_out_what_is_no_formula():
    def function(x):
        chosen = x[x > 0]
        half = int(chosen.shape[0] * 0.5)
        return chosen.exp() / (x.max().item() ** 2), torch.ones(half), chosen + 1

    activity = Activity()
    check(function, *samples(), graphs=1)
    assert activity.native_calls == 8


def test_a_run_time_check_is_kept():
    def function(x, count):
        n = count.sum().item()
        torch._check(n < 4)
        torch._check(n != 2)
        return x * n

    x = torch.randn(5)
    check(function, *[(x, torch.tensor(n)) for n in (3, 4, 2, 1)], graphs=1)


def test_a_division_by_zero_is_an_error():
    compiled = compile_strictly(lambda x, n: x + 12 // n.sum().item())
    assert compiled(torch.ones(1), torch.tensor(-5)).item() == -2
    with pytest.raises(RuntimeError, match="divisor is zero"):
        compiled(torch.ones(1), torch.tensor(0))


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_row_that_is_out_of_range_is_an_error(is_computed):
    def function(x, row):
        return x.select(0, (row.sum() if is_computed else row).item()) * 2

    compiled, x = compile_strictly(function), torch.randn(4, 3)
    for row in (4, -5, 10**9):
        with pytest.raises((IndexError, RuntimeError), match=r"select|range"):
            compiled(x, torch.tensor(row))
    for row in (3, 0, -4):
        check_call(function, compiled, (x, torch.tensor(row)))


@pytest.mark.parametrize("by_size", [False, True])
def test_a_symbolic_index_past_the_end_is_an_error(by_size):
    def function(x, row):
        return x[x.shape[1] if by_size else row] * 2

    compiled = torch.compile(function, backend="firesteel", options={"fallback": False})
    for row in (2, 3):
        check_call(function, compiled, (torch.randn(4, row), row))
    for row in (4, 9):
        with pytest.raises((IndexError, RuntimeError), match="out of range"):
            compiled(torch.randn(4, row), row)


def test_a_size_that_is_too_large_is_an_error_and_the_next_call_works():
    def function(repeats):
        return torch.arange(3.0).repeat_interleave(repeats) + 1

    compiled = compile_strictly(function)
    for count in (2**45, 2**61):
        with pytest.raises(RuntimeError, match=r"allocate|too large"):
            compiled(torch.tensor([1, count, 2]))
        check_call(function, compiled, (torch.tensor([1, 0, 2]),))


def test_a_result_can_be_resized():
    result = compile_strictly(lambda x: x[x > 0])(torch.ones(3))
    assert_same(result.resize_(1000)[:3], torch.ones(3))


@pytest.mark.parametrize("function", [masks, pytest.param(numbers, marks=long)])
def test_the_check_against_eager(function):
    compiled = torch.compile(function, backend="firesteel", fullgraph=True, options={"check": True})
    for args in samples():
        check_call(function, compiled, args)
