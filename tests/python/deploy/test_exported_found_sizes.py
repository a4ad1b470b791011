"""Exported programs whose sizes depend on data."""

import numpy
import pytest
import torch
from exporting import Function, check, command, save
from harness import needs_torch

import firesteel

DYNAMIC = torch.export.Dim.DYNAMIC
BOTH_FORMS = pytest.mark.parametrize(
    "decompose", [False, pytest.param(True, marks=pytest.mark.long)]
)


def rows(*counts):
    """Calls whose first column has many, one and no elements above zero."""
    for count in counts:
        x = torch.randn(count, 4)
        yield (x,)
        yield (-x.abs(),)
        yield (torch.cat([x.abs()[:1], -x.abs()[1:]]),)


@BOTH_FORMS
@needs_torch("2.14", "export gives unique's inverse the input's dtype")
def test_sizes_that_operators_find(tmp_path, decompose):
    def model(x):
        kept = x[x[:, 0] > 0]
        values, inverse, counts = kept.round().unique(return_inverse=True, return_counts=True)
        again = kept[kept[:, 1] > 0]
        return (
            kept[:3].softmax(0),
            torch.cat([kept, again]).view(-1, 2) @ x[:2],
            kept[1:][:-1][::2][1:][:5].sum(1),
            (x > 1).nonzero().t().contiguous(),
            values.repeat_interleave(counts),
            inverse,
            kept.shape[0] * 2 + again.shape[0],
            torch.zeros(again.shape[0], 2) + torch.tensor([x.shape[0], kept.shape[0]]),
        )

    check(tmp_path, model, *rows(6, 2, 41), sizes=({0: DYNAMIC},), decompose=decompose)


@BOTH_FORMS
def test_numbers_as_sizes(tmp_path, decompose):
    def model(x, numbers):
        first, last, count = numbers.tolist()
        torch._check(count >= 0)
        torch._check(count <= 100)
        return x[first:last] + x[first], torch.arange(count // 2) + last, x.repeat(count, 1)

    x = torch.randn(5, 2)
    calls = [(x, torch.tensor(row)) for row in ([1, 3, 2], [-2, 99, 7], [4, 0, 0], [0, -1, 1])]
    program = check(tmp_path, model, *calls, sizes=({0: DYNAMIC}, None), decompose=decompose)
    with pytest.raises(RuntimeError, match=r"101.*at most 100"):
        program(x, torch.tensor([1, 3, 101]))
    with pytest.raises(RuntimeError, match="out of range"):
        program(x, torch.tensor([5, 3, 1]))
    assert program(x, torch.tensor([1, 3, 2]))[0].shape == (2, 2)


def test_assertions_on_found_sizes(tmp_path):
    def model(x):
        above, below = x[x > 0], x[x < 0]
        torch._check(above.shape[0] == below.shape[0])
        large = x[x.abs() > 5]
        torch._check(large.shape[0] == 2)
        first, second = large.unbind()
        return above * below + first - second

    calls = [torch.tensor(row) for row in ([6.0, -7, 1, -1, 0, 0], [0.0, 0, 9, 0, -8, 0])]
    program = check(tmp_path, model, *zip(calls))
    for wrong in ([6.0, -7, 1, 1, 0, 0], [6.0, -7, 8, -1, 0, 0]):
        with pytest.raises(RuntimeError, match="breaks an assumption"):
            program(torch.tensor(wrong))


@pytest.mark.long
@pytest.mark.parametrize("decompose", [False, True])
def test_sizes_by_way_of_splits_floats_and_autocast(tmp_path, decompose):
    def model(module, x, counts):
        first, second = x.split(counts.tolist())
        half = torch.sym_int(first.shape[0] * 0.5)
        with torch.autocast("cpu", torch.bfloat16):
            narrow = module.layer(second)
        return first.sum(0), torch.ones(half), narrow.float()

    module = Function(model, layer=torch.nn.Linear(4, 3).requires_grad_(False))
    x = torch.randn(7, 4)
    calls = [(x, torch.tensor([n, 7 - n])) for n in (3, 0, 7, 1)]
    program = check(tmp_path, module, *calls, decompose=decompose, tolerance=0.03)
    with pytest.raises(RuntimeError):
        program(x, torch.tensor([5, 5]))


def test_a_number_is_no_size_unless_it_must_be(tmp_path):
    path = save(tmp_path / "model.pt2", lambda x, n: x * n.item(), (torch.ones(3), torch.tensor(2)))
    logged = command("bench", path, "--runs", "1", env={"FIRESTEEL_LOG": "graph"}).stderr
    assert "mul" in logged
    assert "find_sizes" not in logged


def test_a_size_too_large_to_allocate(tmp_path):
    path = save(tmp_path / "model.pt2", lambda n: torch.ones(n.item(), 8), (torch.tensor(2),))
    program = firesteel.load(path)
    for count in (2**45, 2**62, -1):
        with pytest.raises((MemoryError, RuntimeError, ValueError)):
            program(numpy.array(count))
        assert program(numpy.array(3)).tolist() == [[1] * 8] * 3


@BOTH_FORMS
def test_complex_inputs_weights_and_scalars(tmp_path, decompose):
    def model(module, z, x):
        module.total += z.sum()
        return (z * module.weight.t()[0] + (1 - 2j))[x > 0], (z * x).abs(), module.total * 1j

    weight = torch.nn.Parameter(torch.randn(5, 2, dtype=torch.complex64))
    total = torch.nn.Buffer(torch.zeros((), dtype=torch.complex128))
    calls = [(torch.randn(5, dtype=torch.complex64), torch.randn(5)) for _ in range(3)]
    check(tmp_path, Function(model, weight=weight, total=total), *calls, decompose=decompose)
