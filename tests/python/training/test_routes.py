"""Whatever changes a gradient but not a value sends a graph through AOTAutograd."""

import pytest
import torch
from harness import assert_same, compile_strictly
from torch import nn
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from training_harness import TrainingActivity, assert_close, check_gradients, leaf, outcome

pytestmark = pytest.mark.filterwarnings("ignore:Firesteel falls back")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -2 * gradient


@torch.compiler.allow_in_graph
def opaquely_reversed(x):
    return Reversed.apply(x)


@torch.library.custom_op("firesteel_tests::halved_gradient", mutates_args=())
def halved_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


halved_gradient.register_fake(torch.empty_like)
halved_gradient.register_autograd(lambda ctx, gradient: gradient / 2)


def hooked(x):
    y = x.sin()
    y.register_hook(lambda gradient: gradient * 3)
    return y.exp()


def in_inference_mode(x):
    with torch.inference_mode():
        scale = x.exp()
    return x.sin() + scale


PROGRAMS = {
    "function": lambda x: Reversed.apply(x.sin()) * x,
    "opaque function": lambda x: opaquely_reversed(x.sin()) * x,
    "hook": hooked,
    "inference mode": in_inference_mode,
    "function in a checkpoint": lambda x: checkpoint(
        lambda y: Reversed.apply(y @ y).tanh(), x.sin(), use_reentrant=False
    ),
    "vmap": lambda x: torch.vmap(torch.dot)(x, x.sin()),
    "grad": lambda x: torch.func.grad(lambda y: (y**3).sum())(x) * x,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_our_trace_would_miss(name):
    check_gradients(PROGRAMS[name], (leaf(4, 4),), route="torch")


def test_a_custom_operator():
    fallbacks = {"firesteel_tests.halved_gradient.default"}
    function = lambda x: halved_gradient(x.sin()).exp()  # noqa: E731
    check_gradients(function, (leaf(5),), route="torch", fallbacks=fallbacks)


def convolve(x):
    return torch.conv_tbc(x[None], x[None], x[0])[0]


def test_an_operator_that_we_lack():
    activity, x = TrainingActivity(), leaf(4, 4)
    compiled = compile_strictly(lambda x: convolve(x.cos()).sin(), fallback=True)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (compiled(x), convolve(x.cos()).sin())))
    assert activity.route == "torch"
    assert "aten.conv_tbc.default" in activity.fallbacks


def test_an_operator_that_we_lack_and_that_no_gradient_passes():
    def function(x, data):
        return (x * convolve(data.cos()) + convolve(x.detach())).sin()

    def second(f):
        [slope] = torch.autograd.grad(f(*args).sum(), args[0], create_graph=True)
        return torch.autograd.grad(slope.sum(), args[0])

    args = leaf(4, 4), torch.randn(4, 4)
    check_gradients(function, args, fallbacks={"aten.conv_tbc.default"})
    assert_close(second(compile_strictly(function, fallback=True)), second(function))


def test_a_write_to_an_argument_is_recorded():
    def function(target, x):
        target.add_(x.sin())

    activity, x, target = TrainingActivity(), leaf(4), torch.zeros(4)
    compile_strictly(function)(target, x)
    target.sum().backward()
    assert_close((target, x.grad), (x.sin(), x.cos()))
    assert (activity.route, activity.native_calls) == ("torch", 2)


def test_a_parameter_that_is_clamped_before_use():
    def function(w):
        with torch.no_grad():
            w.clamp_(-0.5, 0.5)
        return w.exp()

    check_gradients(function, (leaf(9),), route="torch")


@pytest.mark.parametrize("how", ["detach", "no_grad", "detached sum"])
def test_a_write_that_autograd_does_not_see(how):
    def function(x):
        y = x * 2
        if how == "detach":
            y.detach().round_()
        elif how == "no_grad":
            with torch.no_grad():
                y.round_()
        else:
            y = torch.ones(5).detach().add_(y)
        return y * x

    activity, x = TrainingActivity(), leaf(5)
    actual = outcome(torch.compile(function, backend="firesteel"), (x,))
    assert_close(actual, outcome(function, (x.detach().requires_grad_(),)))
    assert activity.fallbacks == {
        "aten.add_.Tensor" if how == "detached sum" else "aten.round_.default"
    }


def test_arguments_that_overlap_only_later():
    def function(target, other, w):
        target.sub_(4)
        return (other + target) * w

    activity, w = TrainingActivity(), leaf(8)
    compiled = compile_strictly(function, autodiff="torch")
    compiled(torch.randn(8), torch.randn(8), w)
    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    assert_close(compiled(ours[:8], ours[4:], w), function(theirs[:8], theirs[4:], w))
    assert activity.fallbacks == {"overlapping arguments"}


def test_a_tensor_subclass():
    activity, pair = TrainingActivity(), TwoTensor(torch.randn(3), torch.randn(3))
    result = compile_strictly(lambda x: x.sin() + 1)(pair)
    assert_same((result.a, result.b), (pair.a.sin() + 1, pair.b.sin() + 1))
    assert (activity.route, activity.native_calls) == ("torch", 1)


def test_backward_hooks_of_a_module():
    def model(x):
        return layer(x.sin()).exp()

    layer, seen = nn.Linear(3, 3), []
    layer.register_full_backward_hook(lambda module, inward, outward: seen.append(inward))
    activity, x = TrainingActivity(), leaf(2, 3)
    for function in (compile_strictly(model, fullgraph=False), model):
        function(x).sum().backward()
    assert_close(*seen)
    assert activity.native_calls > 0


def test_results_that_need_no_gradients_need_neither_route():
    def function(x):
        with torch.no_grad():
            y = x * 2
        return y, x.detach().exp(), x.argmax(), x

    activity, x = TrainingActivity(), leaf(5)
    actual = compile_strictly(function, autodiff="torch")(x)
    assert_same(actual, function(x))
    assert [t.requires_grad for t in actual] == [False, False, False, True]
    assert (activity.route, activity.native_calls) == ("firesteel", 1)


def test_forward_mode_keeps_its_tangents():
    activity, compiled, x = TrainingActivity(), compile_strictly(lambda y: y.sin()), torch.randn(3)
    compiled(x)
    with forward_ad.dual_level():
        result = compiled(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(result).tangent, x.cos())
    assert (activity.native_calls, activity.fallbacks) == (1, {"forward-mode differentiation"})


def test_a_transform_around_a_compiled_function():
    activity, x = TrainingActivity(), torch.randn(3, 2)
    compiled = torch.compile(lambda y: y.sin().sum(), backend="firesteel")
    compiled(x[0])
    assert_close(torch.vmap(torch.func.grad(compiled))(x), x.cos())
    assert activity.native_calls == 1


def test_the_log_says_why(capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "route")
    check_gradients(hooked, (leaf(3),), route="torch")
    call = "register_hook" if torch.__version__ >= "2.14" else "autograd_function_apply"
    assert f"AOTAutograd: it calls {call}" in capfd.readouterr().err
