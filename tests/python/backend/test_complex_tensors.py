"""Complex tensors, and views that conjugate or negate, at the edges of a compiled graph."""

import pytest
import torch
from harness import Activity, assert_same, check, compile_strictly
from training_harness import assert_close, check_gradients, leaf

long = pytest.mark.long


def sample(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def test_writes_through_views():
    def function(z):
        torch.view_as_real(z).mul_(2)
        z.conj().imag.add_(1)
        return z * (1 + 2j), z.conj()

    check(function, (sample(3, 2).t(),))


def test_an_input_and_a_result_that_are_conjugated_lazily():
    def function(z):
        return (z * 2).conj(), z.imag + 1

    activity, compiled = Activity(), compile_strictly(function)
    for z in (sample(4), sample(4).conj()):
        assert_same(compiled(z), function(z))
        assert compiled(z)[0].is_conj()
    assert activity.native_calls == 4


def test_a_result_may_be_written_with_gradients_afterwards():
    with torch.no_grad():
        result = compile_strictly(lambda z: z + 1)(sample(3))
    assert result.mul_(leaf(3)).requires_grad


@pytest.mark.parametrize("autodiff", ["firesteel", pytest.param("torch", marks=long)])
def test_gradients(autodiff):
    def function(z, x):
        return (z.conj() * x).exp() * z

    check_gradients(function, (leaf(4, dtype=torch.complex64), leaf(4)), autodiff=autodiff)


@long
def test_a_conjugated_upstream_and_outputs_that_depend_on_each_other():
    def function(z):
        return (square := z * z), square.abs()

    def gradients(f):
        square, size = f(z)
        return torch.autograd.grad(size.sum() + square.conj().imag.sum(), [z, square])

    z = leaf(4, dtype=torch.complex128)
    assert_close(gradients(compile_strictly(function)), gradients(function))


@long
def test_the_check_against_eager():
    compiled = torch.compile(lambda z: (z * z).conj(), backend="firesteel", options={"check": True})
    z = leaf(4, dtype=torch.complex64)
    assert_close(compiled(z), (z * z).conj())
