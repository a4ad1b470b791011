"""What cannot be compiled runs in PyTorch with one notice, or is an error that names it."""

import inspect
import warnings

import pytest
import torch
from harness import Activity, assert_same, check, compile_strictly
from torch._dynamo.exc import BackendCompilerFailed

pytestmark = pytest.mark.filterwarnings("ignore:Firesteel falls back")


@torch.library.custom_op("firesteel_tests::transposed_double", mutates_args=())
def transposed_double(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).t().contiguous().t()


# It promises other strides than the real kernel gives.
transposed_double.register_fake(lambda x: x.new_empty(x.shape))


@torch.library.custom_op("firesteel_tests::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x


@torch.library.custom_op("firesteel_tests::mistyped", mutates_args=())
def mistyped(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.int8)


mistyped.register_fake(torch.empty_like)


@torch.library.custom_op("firesteel_tests::misshapen", mutates_args=())
def misshapen(x: torch.Tensor) -> torch.Tensor:
    return x[:1].clone()


misshapen.register_fake(torch.empty_like)


def convolve(x):
    return torch.conv_tbc(x[None].sin(), x[None], x[0])[0].relu()


def test_an_operator_that_we_lack_runs_inside_the_native_call():
    activity, x = Activity(), torch.randn(4, 4)
    assert_same(torch.compile(convolve, backend="firesteel")(x), convolve(x))
    assert activity.native_calls == 1
    assert activity.fallbacks == {"aten.conv_tbc.default"}


def test_one_notice_names_the_operator_and_the_line():
    compiled = torch.compile(lambda x: convolve(convolve(x)), backend="firesteel")
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        for dtype in (torch.float32, torch.float32, torch.float64):
            compiled(torch.randn(4, 4, dtype=dtype))
    [notice] = [notice for notice in notices if "Firesteel" in str(notice.message)]
    assert "conv_tbc" in str(notice.message)
    assert (notice.filename, notice.lineno) == (__file__, inspect.getsourcelines(convolve)[1] + 1)


def test_without_fallback_the_error_names_the_operator_and_the_line():
    line = inspect.getsourcelines(convolve)[1] + 1
    message = rf'(?s)conv_tbc.*test_fallback.py", line {line}\n +return torch.conv_tbc'
    with pytest.raises(BackendCompilerFailed, match=message):
        compile_strictly(convolve)(torch.randn(4, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_custom_operator_with_unexpected_strides(dynamic):
    check(
        lambda x: transposed_double(x + 1).cumsum(1),
        (torch.randn(3, 5),),
        dynamic=dynamic,
        fallbacks={"firesteel_tests.transposed_double.default"},
    )


def test_a_custom_operator_that_writes():
    def function(total, x):
        before, local = total * 2, x.exp()
        accumulate(total, local)
        accumulate(local[1:], before[:-1])
        return before, total + local

    fallbacks = {"firesteel_tests.accumulate.default"}
    check(function, (torch.randn(6), torch.randn(6)), fallbacks=fallbacks)


@pytest.mark.parametrize("operator", [mistyped, misshapen])
def test_a_custom_operator_that_breaks_its_promise_is_an_error(operator):
    compiled = torch.compile(lambda x: operator(x) + 1, backend="firesteel")
    with pytest.raises(RuntimeError, match=f"{operator._name}.*promised"):
        compiled(torch.randn(100))


def test_a_custom_operator_needs_the_fallback():
    with pytest.raises(BackendCompilerFailed, match=r"transposed_double.*custom operator"):
        compile_strictly(lambda x: transposed_double(x))(torch.randn(3, 5))


def test_a_tensor_on_another_device():
    def function(x, elsewhere):
        return x.sin(), (elsewhere + x.to("meta")).sum(0)

    activity, x = Activity(), torch.randn(3, 4)
    here, there = torch.compile(function, backend="firesteel")(x, x.to("meta"))
    assert_same(here, x.sin())
    assert (there.device.type, there.shape) == ("meta", (4,))
    assert activity.native_calls == 1
    with pytest.raises(BackendCompilerFailed, match="the device meta"):
        compile_strictly(function)(x, x.to("meta"))
