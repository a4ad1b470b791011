import json
import math
import types

import pytest
import torch
from capturing import check, compile_whole, quietly, randn
from harness import Activity
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import firesteel


def test_a_size_becomes_a_symbol_once_it_has_changed():
    calls = [randn(rows, 3) for rows in (4, 4, 5, 6, 70)]
    check(lambda x: x.softmax(0).flatten() / x.numel(), *calls, graphs=2)
    check(lambda x: x.softmax(0), *calls, graphs=1, dynamic=True)
    check(lambda x: x.softmax(0), *calls, graphs=4, dynamic=False)


def test_sizes_of_0_and_1_have_versions_of_their_own():
    check(
        lambda x: x.squeeze(0).sum(0) + 1,
        *[randn(n, 3) for n in (4, 1, 0, 5)],
        dynamic=True,
        graphs=3,
    )


def assign(x):
    y = torch.zeros(x.size(0), x.size(1) + 1)
    y[:, 1:], y[0, 0], y[[0, 1], :2] = x, x.shape[0], 7
    return y


FOR_ALL_SIZES = {
    "arithmetic": lambda x: x.reshape(x.shape[0] * x.shape[1])[: x.shape[1] // 2 + 1] * x.size(0),
    "factories": lambda x: x + torch.arange(x.shape[1]) + x.new_full(x.shape[:1], 2)[:, None],
    "a long slice": lambda x: x[:, :9] * 2,
    "indices": lambda x: (x[..., None, -1] + 1, x[torch.tensor([1, 0]), 1:], x[1, ::2] + 1),
    "assignment": assign,
    "returned sizes": lambda x: (x + 1, x.shape, [x.size(0) - 1], x.t().stride()),
    "python functions": lambda x: functional.pad(functional.normalize(x), (1, 0)).split(2, -1)[0],
    "type tests": lambda x: x + 1 if isinstance(x.size(0), int) else x - 1,
    "a transposed result": lambda x: x.t() * 2,
    "len": lambda x: x.view(len(x), -1, 1) * len(x[0]),
    "a loss": lambda x: functional.mse_loss(x, x.flip(0)),
    "pooling": lambda x: functional.max_pool1d(x[None], 2).unflatten(0, (1, 1)),
    "resizing": lambda x: functional.interpolate(x[None, None], scale_factor=1.5, mode="bilinear"),
}


@pytest.mark.parametrize("name", FOR_ALL_SIZES)
def test_results_are_eagers_at_other_sizes(name):
    activity = Activity()
    check(FOR_ALL_SIZES[name], randn(4, 6), randn(5, 8), randn(7, 12), dynamic=True)
    assert activity.graphs <= 1 + (name in ("a long slice", "python functions")) * 2


NEED_THE_VALUE = {
    "a branch": lambda x: x + 1 if x.size(0) > 4 else x - 1,
    "a loop": lambda x: sum(x[i] * i for i in range(x.size(0))),
    "a float": lambda x: x / math.sqrt(x.size(0)) + x.size(0) / 2,
    "a key": lambda x: x * {4: 1, 5: 2}.get(x.size(0), 3),
    "text": lambda x: x * len(f"{x.size(0) * 2}"),
    "a tensor": lambda x: x * torch.tensor(x.shape).sum(),
    "the table's rule": lambda x: torch.stack(x.unbind(0)[::-1]) + 1,
}


@pytest.mark.parametrize("name", NEED_THE_VALUE)
def test_a_size_that_python_needs_becomes_a_guard(name):
    check(NEED_THE_VALUE[name], randn(4, 3), randn(5, 3), randn(6, 3), dynamic=True)


def test_sizes_that_were_equal_may_part():
    check(
        lambda x, y: x @ y, (*randn(4, 4), *randn(4, 4)), (*randn(3, 4), *randn(4, 5)), dynamic=True
    )


def test_the_operator_tables_conditions_are_guards():
    compiled = compile_whole(lambda x, y: x[1:] + y, dynamic=True)
    compiled(torch.ones(5), torch.ones(4))
    with pytest.raises(RuntimeError, match="must match"):
        compiled(torch.ones(5), torch.ones(6))


def test_strides_that_change_become_symbols():
    calls = [(torch.randn(3, columns)[:, -2:],) for columns in (4, 5, 6, 7)]
    check(lambda x: x * 2, *calls, graphs=2)


def test_ints_among_the_arguments_become_symbols():
    def step(x, start, cache):
        cache.length += start
        return x[start : start + 2] * cache.length

    compiled, activity, x = compile_whole(step), Activity(), torch.randn(20)
    ours, eagers = types.SimpleNamespace(length=20), types.SimpleNamespace(length=20)
    for start in range(3, 9):
        assert_close(compiled(x, start, ours), step(x, start, eagers))
        assert type(ours.length) is int and ours == eagers
    assert activity.graphs == 2


def test_code_that_tells_a_symbolic_int_from_a_plain_one_gets_a_plain_one():
    check(lambda x: x * 2 if type(x.size(0)) is int else -x, randn(4), randn(5), dynamic=True)
    check(lambda x: x * int.bit_length(x.size(0)), randn(4), randn(9), dynamic=True)


def test_an_axis_can_be_marked_as_for_torch_compile():
    calls = [randn(rows, 3) for rows in (4, 5)]
    torch._dynamo.mark_dynamic(calls[0][0], 0)
    check(torch.sin, *calls, graphs=1)


def test_a_capture_that_fails_leaves_plain_ints(capsys):
    kept = []

    def function(x):
        rows = x.size(0)
        if rows > 3:
            kept.append((rows, {"rows": rows}))
            print(rows)
        return [x.view(rows, 1), rows]

    compiled = firesteel.compile(function)
    with quietly():
        compiled(torch.randn(3))
        _, rows = compiled(torch.randn(4))
    assert json.dumps([rows, kept]) == '[4, [[4, {"rows": 4}]]]'
    assert capsys.readouterr().out == "4\n"


def test_layers_at_other_sizes():
    convolutions = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 2)),
    )
    images = [randn(n, 3, 5 * n, 4 * n) for n in (4, 5, 6)]
    check(convolutions.eval(), *images, dynamic=True, freeze=True, graphs=1)
    encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    check(encoder, *[randn(n, n + 3, 16) for n in (3, 4, 5)], dynamic=True, graphs=1)
