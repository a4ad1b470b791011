"""The rest of torch.compile: graph breaks, control flow, NumPy, modes of PyTorch, randomness."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import Activity, assert_same, check, check_call, compile_strictly
from torch import nn
from torch.utils.checkpoint import checkpoint


def test_graph_breaks():
    def function(x):
        y = x.sin()
        y = y * 2 if y.sum() > 0 else y - 1
        torch._dynamo.graph_break()
        x.add_(y)
        return y[: int(x.argmax()) + 2].exp()

    check(function, (torch.rand(6),), (-torch.rand(6),), fullgraph=False)


def test_numpy_functions():
    def function(a, b):
        scores = np.exp(a[:, None] - b[None, :] ** 2)
        return np.sum(scores, axis=1) / np.maximum(a, 0.5), np.argmin(scores, axis=0)

    activity, generator = Activity(), np.random.default_rng(0)
    a, b = generator.random(7), generator.random(5).astype(np.float32)
    for ours, theirs in zip(compile_strictly(function)(a, b), function(a, b), strict=True):
        assert type(ours) is np.ndarray
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)
    assert activity.native_calls == 1


def test_numpy_and_tensors_together():
    def function(x):
        array = (x * 2).numpy()
        array[0] += 1
        return torch.from_numpy(np.cumsum(array, axis=1)).tanh()

    check(function, (torch.randn(3, 4),))


def test_inference_mode_around_the_call():
    def function(x, total):
        total += x
        return x.view(-1), total.sum()

    activity, compiled = Activity(), compile_strictly(function)
    with torch.inference_mode():
        check_call(function, compiled, (torch.randn(2, 3), torch.randn(2, 3)))
        assert compiled(torch.randn(2, 3), torch.randn(2, 3))[1].is_inference()
    assert activity.native_calls == 2


def test_inference_mode_inside_the_function():
    layer = nn.Linear(4, 4)

    def function(x):
        with torch.inference_mode():
            return layer(x).relu()

    activity, x = Activity(), torch.randn(2, 4)
    assert_same(compile_strictly(function)(x), function(x))
    assert activity.native_calls == 1
    assert torch.is_grad_enabled()
    assert not torch.is_inference_mode_enabled()


def test_a_switch_that_the_function_leaves_set():
    def function(x):
        torch.set_grad_enabled(False)
        return x + 1

    activity = Activity()
    with torch.enable_grad():
        compiled = compile_strictly(function)
        for _ in range(2):
            torch.set_grad_enabled(True)
            compiled(torch.randn(2))
            assert not torch.is_grad_enabled()
    assert activity.native_calls == 2


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_around_the_call(dtype, freeze):
    conv, head = nn.Conv2d(3, 8, 3), nn.Linear(8, 4)

    def function(x):
        features = conv(x).relu().mean((2, 3))
        logits = head(features)
        return (
            logits,
            logits.prod(1),
            torch.einsum("ab,cb->ac", x[0, 0], x[1, 1]),
        )

    x = torch.randn(2, 3, 6, 6)
    with torch.autocast("cpu", dtype):
        compiled = check(function, (x,), tolerance=0.05, freeze=freeze)
    check_call(function, compiled, (x,))


def test_autocast_inside_the_function():
    def function(a, b):
        with torch.autocast("cpu"):
            low = a @ b
            with torch.autocast("cpu", enabled=False):
                exact = a @ b
        return low, exact, a @ b

    check(function, (torch.randn(5, 6), torch.randn(6, 7)), tolerance=0.05)
    assert not torch.is_autocast_enabled("cpu")


def test_another_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda x: (x / 3, torch.ones(2), x * 0.1, x.sqrt()), (torch.arange(9),))
    finally:
        torch.set_default_dtype(torch.float32)


def test_checkpointing_without_gradients():
    check(lambda x: checkpoint(lambda y: y.sin() * 2, x, use_reentrant=False), (torch.randn(4),))


def test_a_custom_autograd_function_without_gradients():
    class Rounded(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    check(lambda x: Rounded.apply(x * 4) / 4, (torch.randn(9),))


def test_vmap():
    check(lambda a, b: torch.vmap(torch.dot)(a, b).exp(), (torch.randn(3, 4), torch.randn(3, 4)))


def test_a_graph_of_views_alone_needs_no_native_code():
    activity, x = Activity(), torch.randn(4, 6)
    check_call(lambda y: y.t()[1:], compile_strictly(lambda y: y.t()[1:]), (x,))
    assert (activity.graphs, activity.native_calls, activity.fallbacks) == (1, 0, set())


def draw(x):
    return torch.rand_like(x), torch.rand_like(x), torch.randn(x.shape), F.dropout(x, 0.25)


def test_the_seed_repeats_a_run_at_any_number_of_threads():
    activity, compiled, x = Activity(), compile_strictly(draw), torch.ones(100_000)
    runs = []
    for seed, threads in ((7, 1), (7, 3), (8, 1)):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        runs.append(torch.stack([*compiled(x), *compiled(x)]))
    assert torch.equal(runs[0], runs[1])
    assert len(torch.cat([runs[0], runs[2]]).unique(dim=0)) == 16
    assert activity.native_calls == 6


def test_random_numbers_have_the_right_distributions():
    activity = Activity()
    first, second, normal, dropped = compile_strictly(draw)(torch.ones(100_000))
    moments = [first.mean(), first.var(), normal.mean(), normal.var(), dropped.mean()]
    assert moments == pytest.approx([1 / 2, 1 / 12, 0, 1, 1], abs=0.02)
    assert abs(torch.corrcoef(torch.stack([first, second]))[0, 1]) < 0.02
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert activity.native_calls == 1


def test_a_random_tensor_that_is_read_twice_is_drawn_once():
    def function(x):
        noise = torch.rand_like(x)
        return noise, noise.t() + 0, noise.sum(0)

    activity = Activity()
    noise, transposed, sums = compile_strictly(function, freeze=True)(torch.ones(20, 30))
    assert_same((transposed, sums), (noise.t(), noise.sum(0)))
    assert activity.native_calls == 1


def test_a_graph_without_randomness_leaves_the_generator_alone():
    x = torch.randn(4)
    state = torch.get_rng_state()
    check(lambda y: F.dropout(y, 0.5, training=False) + 1, (x,))
    assert torch.equal(torch.get_rng_state(), state)
