"""What a call does beside returning tensors happens at each call, exactly once."""

import collections
import copy
import dataclasses
import itertools
import logging
import random
import re
import time
import types
import warnings

import numpy
import pytest
import torch
from capturing import check, compile_whole, quietly, randn, runs_python
from harness import Activity
from torch import nn
from torch.testing import assert_close

import firesteel


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    value: torch.Tensor
    notes: dict


def test_new_objects_are_made_anew_and_old_ones_are_themselves():
    pair = collections.namedtuple("Pair", "first second")

    def function(x, config):
        shared = [x.sin()]
        return Result(x.max(0), {"a": shared, "b": shared}), pair(x, config), x.shape, {1, 2}

    compiled = compile_whole(function)
    earlier = None
    for _ in range(3):
        x, config = torch.randn(3, 2), types.SimpleNamespace()
        result, same, shape, numbers = compiled(x, config)
        assert_close(result.value.indices, x.max(0).indices)
        assert_close(result.notes["a"], [x.sin()])
        assert result.notes["a"] is result.notes["b"] is not earlier
        assert same.first is x and same.second is config
        assert (type(shape), shape, numbers) == (torch.Size, x.shape, {1, 2})
        earlier = result.notes["a"]


def test_a_new_closure_is_made_anew():
    def function(x):
        y = x.sin()

        def later(n=2):
            return y if n == 0 else later(n - 1) * 2

        return later

    compiled, inputs = compile_whole(function), torch.randn(2, 3)
    closures = [compiled(x.clone()) for x in inputs]
    assert_close(torch.stack([closure() for closure in closures]), inputs.sin() * 4)


def test_a_hook_that_the_first_call_installs():
    layer, handles = nn.Tanh(), []

    def function(x):
        if not handles:
            handles.append(layer.register_forward_hook(lambda _, args, y: y * len(handles) * 2))
        return layer(x)

    compiled, x = compile_whole(function), torch.randn(3)
    assert_close([compiled(x) for _ in range(3)], [x.tanh() * 2] * 3)
    handles[0].remove()
    assert_close(compiled(x), x.tanh())


def test_changes_to_arguments_are_repeated():
    def step(x, cache):
        cache["old"] = cache.pop("new")
        cache["new"] = x * 2
        cache["list"].append(cache["old"] + 1)
        return x + cache["old"]

    compiled, activity = compile_whole(step), Activity()
    for _ in range(3):
        x, first = torch.randn(3), torch.randn(3)
        ours, eagers = ({"new": first, "list": []} for _ in range(2))
        assert_close(compiled(x, ours), step(x, eagers))
        assert_close(ours, eagers)
        assert list(ours) == list(eagers) and ours["old"] is first
    assert activity.graphs == 1


def test_a_hook_that_keeps_a_tensor_takes_the_quick_path():
    model, kept = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), {}
    model[0].register_forward_hook(lambda _, args, result: kept.update(features=result))
    compiled = compile_whole(model)
    for _ in range(3):
        x = torch.randn(2, 3)
        result = compiled(x)
        features = kept["features"]
        assert_close(features, nn.functional.linear(x, model[0].weight, model[0].bias))
        assert_close(torch.autograd.grad(result.sum(), features)[0], 1 - result**2)
    assert not runs_python(nn.Linear.forward, lambda: compiled(x))


def test_writes_and_views_are_eagers():
    def function(x, y):
        x[0].add_(y)
        z = torch.zeros(2, 3)
        z[:, 1:] = x[:, :2]
        return x.t(), z.t_().unsqueeze_(0), y.data.mul_(2)

    check(function, *[(torch.randn(2, 3), torch.randn(3)) for _ in range(2)], graphs=1)


def test_arguments_that_come_to_overlap_get_eagers_result():
    compiled = firesteel.compile(lambda x, y: x.add_(1) + y)
    compiled(torch.zeros(3), torch.zeros(3))
    x = torch.zeros(3)
    with pytest.warns(UserWarning, match="overlapping"):
        assert compiled(x, x[:]).tolist() == [2, 2, 2]


def test_a_seed_gives_the_same_numbers_at_the_first_call_as_later():
    compiled, draws = compile_whole(nn.Dropout(0.5)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(compiled(torch.ones(64)))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[1], draws[2])


def test_a_branch_on_a_value_is_a_guard():
    def function(x):
        x.mul_(2)
        return x + 1 if x.sum() > 0 else x.repeat(int(x.isnan().sum()) + 2)

    check(function, *[(torch.full((3,), sign),) for sign in (1.0, -1.0, 2.0, -2.0)], graphs=2)


def test_values_that_pytorch_reads_by_itself_are_guards():
    def function(x, n):
        return x[:n] * 2, torch.tensor([n, 1]), torch.ones(n), x.new_tensor(x[:1].tolist())

    x = torch.arange(4.0)
    check(function, (x, torch.tensor(2)), (x, torch.tensor(3)), (x, torch.tensor(2)), graphs=2)


def test_constants_need_no_guard():
    activity = Activity()
    check(lambda x: x * torch.linspace(0, 3, 4).max().item(), randn(3), randn(3))
    assert activity.native_calls == 2


class Around(nn.Module):
    """Does something between two layers that no capture can repeat."""

    def __init__(self, deed):
        super().__init__()
        self.deed, self.first, self.second = deed, nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        return self.second(self.first(x) + self.deed(x))


def counting():
    def deed(_):
        deed.count += 1
        return deed.count

    deed.count = 0
    return deed


def iterating():
    numbers = itertools.count()
    return lambda _: next(numbers)


def drawing():
    generator = numpy.random.default_rng(0)
    return lambda _: generator.random()


DEEDS = {
    "counter": (counting, "each call changes"),
    "iterator": (iterating, "count"),
    "random": (lambda: lambda _: random.random(), "random"),
    "numpy.random": (lambda: lambda _: numpy.random.rand(), "NumPy|rand"),
    "generator": (drawing, "Generator"),
    "random tensor": (lambda: lambda _: int(torch.rand(()) < 0.5), "random value"),
    "item": (lambda: lambda x: x.sum().item(), "keep changing"),
    "numpy": (lambda: lambda x: float(x.numpy().sum()), "numpy"),
    "size from data": (
        lambda: lambda x: float(len(x.new_ones(99)[torch.arange(99) < 20 * x.norm()])),
        "keep changing",
    ),
}


@pytest.mark.parametrize("name", DEEDS)
def test_what_cannot_be_proved_runs_each_time_between_compiled_parts(name, monkeypatch, capsys):
    monkeypatch.setenv("FIRESTEEL_LOG", "route")
    make_deed, cause = DEEDS[name]

    def results(wrap):
        torch.manual_seed(0)
        random.seed(0)
        numpy.random.seed(0)
        model = wrap(Around(make_deed()))
        return [model(torch.randn(2, 3)) for _ in range(8)], model

    with quietly():
        actual, compiled = results(firesteel.compile)
    assert_close(actual, results(lambda model: model)[0])
    assert re.search(f"runs its Python at each call.*({cause})", capsys.readouterr().err)
    assert not runs_python(nn.Linear.forward, lambda: compiled(torch.randn(2, 3)))
    assert vars(nn.Module)["_compiled_call_impl"] is None


def test_random_numbers_that_are_not_drawn_are_no_obstacle():
    def function(x, noisy=False):
        return x + (random.uniform(0, 1) + random.random() + numpy.random.rand() if noisy else 1)

    check(function, randn(3), randn(3), graphs=1)


def test_the_call_that_meets_an_obstacle_compiles_the_parts_after_it():
    model = nn.Sequential(Around(iterating()), nn.Linear(3, 3))
    twin, x, activity = copy.deepcopy(model), torch.randn(2, 3), Activity()
    twin[0].deed = iterating()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(firesteel.compile(model)(x), twin(x))
    assert activity.native_calls == 2


def test_printing_logging_and_clocks_happen_at_each_call(capsys, caplog):
    logger, times = logging.getLogger("model"), set()
    deeds = (
        lambda _: print("called") or 0,
        lambda _: logger.warning("called") or 0,
        lambda _: times.add(time.perf_counter_ns()) or 0,
    )
    for deed in deeds:
        compiled = firesteel.compile(Around(deed))
        with quietly():
            for _ in range(4):
                compiled(torch.randn(2, 3))
    assert (capsys.readouterr().out.count("called"), len(caplog.records), len(times)) == (4, 4, 4)


def test_a_logger_that_is_turned_up_is_heard(caplog):
    logger = logging.getLogger("quiet")
    compiled = firesteel.compile(Around(lambda _: logger.debug("called") or 0))
    compiled(torch.randn(2, 3))
    assert not runs_python(Around.forward, lambda: compiled(torch.randn(2, 3)))
    with caplog.at_level(logging.DEBUG, "quiet"), quietly():
        compiled(torch.randn(2, 3))
    assert len(caplog.records) == 1


def test_a_function_without_modules_goes_to_torch_compile(capsys):
    def function(x):
        print("between")
        return x.sin() + 1

    compiled, x, activity = firesteel.compile(function), torch.randn(3), Activity()
    with pytest.warns(UserWarning, match="compiled nothing.*it calls print.*torch.compile") as said:
        for _ in range(4):
            assert_close(compiled(x), x.sin() + 1)
    assert len(said) == 1
    assert activity.native_calls == 3
    assert capsys.readouterr().out.count("between") == 4


def test_numpys_random_numbers_stay_its_own_through_torch_compile():
    def results(function):
        numpy.random.seed(0)
        return [function(torch.zeros(3)) for _ in range(4)]

    def function(x):
        return x + float(numpy.random.rand())

    with quietly():
        assert_close(results(firesteel.compile(function)), results(function))


def test_a_call_that_compiles_nothing_says_so_once():
    compiled = firesteel.compile(lambda x: x.t())
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for rows in (2, 2, 3):
            compiled(torch.randn(rows, 2))
    assert ["compiled nothing" in str(warning.message) for warning in said] == [True]


def test_fullgraph_names_the_cause_and_the_line():
    with pytest.raises(NotImplementedError, match=r"(?s)it calls time\.time.*test_effects\.py"):
        compile_whole(lambda x: x + time.time())(torch.randn(3))


def test_an_operator_without_a_lowering_runs_in_pytorch_or_is_refused():
    def function(x):
        return torch.linalg.inv(x * 2j) + 1

    x = torch.randn(3, 3)
    with pytest.raises(NotImplementedError, match="linalg_inv"):
        compile_whole(function)(x)
    compiled = firesteel.compile(function)
    with pytest.warns(UserWarning, match="falls back.*linalg_inv"):
        assert_close(compiled(x), function(x))
    assert not runs_python(function, lambda: compiled(x))


def test_python_may_catch_what_an_operator_raises():
    def function(table, rows):
        try:
            return table[rows]
        except IndexError:
            return table[:1] * 0

    compiled, table = firesteel.compile(function), torch.ones(2, 2)
    assert compiled(table, torch.tensor([1])).sum() == 2
    with pytest.warns(UserWarning, match="a call that fails"):
        assert compiled(table, torch.tensor([5])).sum() == 0


@pytest.mark.parametrize("dynamic", [None, True])
def test_what_uses_dynamo_itself_is_not_disturbed(dynamic):
    inner = torch.compile(torch.cos, backend="eager", fullgraph=True)

    def function(x):
        with torch.inference_mode():
            float(x.numpy().sum())
        return torch.cond(x.sum() > 0, lambda x: inner(x), torch.sin, (x.view(x.size(0), 1),))

    x = torch.ones(3)
    with quietly():
        assert_close(firesteel.compile(function, dynamic=dynamic)(x), x.cos()[:, None])
