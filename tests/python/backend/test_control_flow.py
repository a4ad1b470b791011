"""cond, while_loop, scan and map run inside one native call."""

import signal

import pytest
import torch
from harness import Activity, assert_same, compile_strictly, needs_torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

pytestmark = [
    pytest.mark.filterwarnings("ignore:Firesteel falls back"),
    pytest.mark.usefixtures("without_gradients"),
]
for_any_size = pytest.mark.parametrize(
    "dynamic", [False, pytest.param(True, marks=pytest.mark.long)]
)


@torch.library.custom_op("firesteel_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


@torch.library.custom_op("firesteel_tests::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x *= 2


def doubled_in_place(x):
    double_(y := x + 0)
    return y


def check_calls(function, reference, calls, **settings):
    """Eager's own control flow would run Dynamo, which is slow. Gives the native calls of each."""
    activity, compiled = Activity(), compile_strictly(function, **settings)
    for args in calls:
        assert_same(compiled(*args), reference(*args), 1e-5)
    assert activity.graphs == 1
    return activity.native_calls / len(calls)


@for_any_size
def test_cond(dynamic):
    layer = torch.nn.Linear(4, 4)

    def function(x):
        def nested(y):
            return torch.cond(y.max() > 5, torch.sin, torch.cos, (y,))

        return torch.cond(x.sum() > 0, nested, layer, (x * 2,)) + 1

    def reference(x):
        y = x * 2
        return (layer(y) if x.sum() <= 0 else y.sin() if y.max() > 5 else y.cos()) + 1

    calls = [(torch.rand(3, 4) * scale,) for scale in (1, -1, 9)]
    assert check_calls(function, reference, calls, dynamic=dynamic, freeze=True) == 1


def test_only_the_chosen_branch_runs():
    def function(x, index):
        return torch.cond(index.max() < 5, lambda: x[index], lambda: -x[:2])

    x = torch.randn(5)
    assert_same(compile_strictly(function)(x, torch.tensor([1, 99])), -x[:2])


def test_cond_on_a_size():
    def function(x):
        return torch.cond(x.shape[0] > 4, torch.exp, torch.neg, (x,))

    reference = lambda x: x.exp() if len(x) > 4 else -x  # noqa: E731
    assert check_calls(function, reference, [(torch.randn(n),) for n in (3, 7)], dynamic=True) == 1


def test_branches_of_different_sizes():
    def function(x):
        n = (x > 0).sum().item()
        return torch.cond(n > 2, lambda: x[x > 0] * n, lambda: x[0].clone()).exp()

    def reference(x):
        n = (x > 0).sum().item()
        return (x[x > 0] * n if n > 2 else x[0]).exp()

    calls = [(torch.randn(4, 3) / 4 + shift,) for shift in (0, -5, 0.2)]
    assert check_calls(function, reference, calls) == 1


@needs_torch("2.14", "a branch may not write")
def test_a_branch_that_writes():
    def function(x, total):
        return torch.cond(x.sum() > 0, lambda: total.add_(x) * 2, lambda: x - 1) + total

    compiled, total = compile_strictly(function), torch.zeros(3)
    assert [compiled(sign * torch.ones(3), total)[0] for sign in (1, -1, 1)] == [3, -1, 6]
    assert total.tolist() == [2, 2, 2]
    assert total._version > 0


@for_any_size
def test_while_loop(dynamic):
    def function(x, limit):
        start = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * 2 + i), start)

    def reference(x, limit):
        for i in range(limit):
            x = x * 2 + i
        return limit, x

    calls = [(torch.randn(3, 4), torch.tensor(limit)) for limit in (3, 0, 6)]
    assert check_calls(function, reference, calls, dynamic=dynamic) == 1


def test_while_loop_that_carries_an_integer():
    def function(x):
        return torch.while_loop(lambda i, y: i < 4, lambda i, y: (i + 1, y + i * x[i]), (0, x))

    reference = lambda x: (4, x + x[1] + 2 * x[2] + 3 * x[3])  # noqa: E731
    assert check_calls(function, reference, [(torch.randn(5, 2),)]) == 1


def recur(step, state, rows):
    outputs = []
    for row in rows:
        state, output = step(state, row)
        outputs.append(output)
    return state, torch.stack(outputs)


@for_any_size
def test_scan(dynamic):
    weight = torch.randn(3, 3)

    def step(state, row):
        return (state @ weight + row).tanh(), state * row

    def function(state, rows):
        return scan(step, state, rows)

    calls = [(torch.randn(2, 3), torch.randn(n, 2, 3)) for n in ((5, 9) if dynamic else (5,))]
    assert check_calls(function, lambda *a: recur(step, *a), calls, dynamic=dynamic) == 1


def test_map():
    def function(rows, x):
        return map_rows(lambda row, y: (row + y).softmax(0), rows, x)

    reference = lambda rows, x: (rows + x).softmax(1)  # noqa: E731
    assert check_calls(function, reference, [(torch.randn(3, 4).t(), torch.randn(3))]) == 1


@pytest.mark.parametrize(("double", "native_calls"), [(doubled, 1), (doubled_in_place, 6)])
def test_a_body_with_a_fallback(double, native_calls):
    def step(state, row):
        return double(state) + row, -state

    calls = [(torch.randn(2), torch.randn(3, 2))]
    function, reference = (lambda *a: scan(step, *a)), (lambda *a: recur(step, *a))
    assert check_calls(function, reference, calls, fallback=True) == native_calls
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="custom operator"):
        compile_strictly(function)(*calls[0])


@pytest.mark.parametrize(
    "double", [doubled, pytest.param(doubled_in_place, marks=pytest.mark.long)]
)
def test_a_branch_under_autocast(double):
    def function(x):
        with torch.autocast("cpu"):
            return torch.cond(x.sum() > 0, lambda: double(x) @ x, lambda: -x @ x)

    result = compile_strictly(function, fallback=True)(torch.ones(2, 2))
    assert_same(result, torch.full((2, 2), 4, dtype=torch.bfloat16))


def test_each_round_draws_other_random_numbers():
    rows = compile_strictly(lambda x: map_rows(torch.rand_like, x))(torch.zeros(4, 8))
    assert len(rows.unique()) == 32


def test_a_loop_that_never_ends_can_be_interrupted():
    def function(x):
        return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,))[0]

    compiled = compile_strictly(function)
    assert compiled(torch.ones(2)).tolist() == [8, 8]
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(torch.zeros(2))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert compiled(torch.ones(2)).tolist() == [8, 8]


def test_the_check_against_eager():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return scan(lambda state, row: (state + row, state * 2), y[0].clone(), y)

    compiled = torch.compile(function, backend="firesteel", options={"check": True})
    x = torch.rand(3, 2)
    assert_same(compiled(x)[0], x[0].sin() + x.sin().sum(0))
