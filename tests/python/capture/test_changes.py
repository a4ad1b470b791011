"""Whatever changes between two calls, the second gives eager's result from compiled code."""

import collections
import contextvars
import copy
import dataclasses
import functools
import operator
import os
import random
import sys
import threading
import types

import numpy
import pytest
import torch
from capturing import compile_whole, quietly
from harness import Activity
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.testing import assert_close

import firesteel

GAIN = 2.0
X = torch.linspace(-1, 1, 8).reshape(2, 4)
CHANGES = {}


def change(case):
    """A case gives a function of x, and then something that changes what that does."""
    CHANGES[case.__name__] = case
    return case


def holder(**attributes):
    value = type("Holder", (), {})()
    vars(value).update(attributes)
    return value


@change
def a_global(patch):
    return lambda x: x * GAIN, lambda: patch.setitem(globals(), "GAIN", 3.0)


@change
def a_global_that_hides_a_builtin(patch):
    return lambda x: x * abs(-2), lambda: patch.setitem(globals(), "abs", float)


@change
def the_type_of_an_equal_number(_):
    box = [1]
    return lambda x: x.long() * box[0], lambda: box.__setitem__(0, 1.0)


@change
def the_sign_of_a_zero(_):
    box = [(0.0,)]
    return lambda x: 1 / (x * 0 * x * box[0][0]), lambda: box.__setitem__(0, (-0.0,))


@change
def a_cell(_):
    gain = 2

    def alter():
        nonlocal gain
        gain = 5

    return lambda x: x * gain, alter


@change
def a_default(_):
    def scale(x, gain=2):
        return x * gain

    return lambda x: scale(x), lambda: setattr(scale, "__defaults__", (4,))


@change
def a_functions_code(_):
    def inner(x):
        return x.sin()

    return lambda x: inner(x), lambda: setattr(inner, "__code__", (lambda x: x.cos()).__code__)


@change
def an_attribute_that_was_absent(_):
    config = holder(other=1)

    def alter():
        del config.other
        config.gain = 7

    return lambda x: x * getattr(config, "gain", 1), alter


@change
def an_attribute_with_a_computed_name(_):
    config, layer = holder(**{f"w{i}": 1 for i in range(2)}), 1
    return lambda x: x * getattr(config, f"w{layer}"), lambda: vars(config).update({f"w{layer}": 3})


@change
def an_attribute_read_through_vars(_):
    config = holder(unnamed=1)
    return lambda x: x * sum(vars(config).values()), lambda: vars(config).update(more=2)


@change
def an_attribute_read_through_dict(_):
    outer = holder(inner=holder(hidden=1))
    return lambda x: x * outer.inner.__dict__["hid" + str.lower("DEN")], lambda: setattr(
        outer.inner, "hidden", 2
    )


@change
def an_attribute_of_a_copy(_):
    config = holder(gain=1)
    return lambda x: x * copy.copy(config).gain, lambda: setattr(config, "gain", 2)


@change
def an_attribute_read_by_a_getter(_):
    config, getter = holder(by_getter=1), operator.attrgetter("by_getter")
    return lambda x: x * getter(config), lambda: setattr(config, "by_getter", 2)


@change
def an_attribute_read_by_a_new_getter(_):
    config = holder(by_new_getter=1)
    return lambda x: x * operator.attrgetter("by_new_getter")(config), lambda: setattr(
        config, "by_new_getter", 2
    )


@change
def a_class_attribute(_):
    base = type("Base", (), {"gain": 2})
    config = type("Derived", (base,), {})()
    return lambda x: x * config.gain, lambda: setattr(base, "gain", 3)


@change
def a_method_that_is_overridden(_):
    base = type("Base", (), {"apply": lambda self, x: x.sin()})
    value = type("Derived", (base,), {})()
    return lambda x: value.apply(x), lambda: setattr(type(value), "apply", lambda self, x: x.cos())


@change
def a_slot(_):
    @dataclasses.dataclass(slots=True)
    class Config:
        gain: int

    config = Config(2)
    return lambda x: x * config.gain, lambda: setattr(config, "gain", 3)


@change
def a_nested_container(_):
    config = {"layers": [types.SimpleNamespace(gains=collections.deque([1]))]}
    gains = config["layers"][0].gains
    return lambda x: x * sum(config["layers"][0].gains), lambda: gains.append(4)


@change
def a_set(_):
    flags = {"sin"}
    return lambda x: x.sin() if "sin" in flags else x.cos(), flags.clear


@change
def the_order_of_a_dict(_):
    steps = collections.OrderedDict(a=torch.sin, b=torch.exp)
    return lambda x: functools.reduce(
        lambda x, f: f(x), steps.values(), x
    ), lambda: steps.move_to_end("a")


@change
def a_partial(_):
    scale = functools.partial(torch.mul, other=2)
    return lambda x: scale(x), lambda: scale.keywords.update(other=3)


@change
def a_numpy_array(_):
    table = numpy.ones(4, numpy.float32)
    return lambda x: x * torch.from_numpy(table), lambda: table.fill(3)


@change
def the_environment(patch):
    return lambda x: x * int(os.environ.get("GAIN", "1")), lambda: patch.setenv("GAIN", "4")


@change
def a_context_variable(_):
    gain = contextvars.ContextVar("gain", default=1)
    return lambda x: x * gain.get(), lambda: gain.set(2)


@change
def a_thread_local(_):
    local = threading.local()
    return lambda x: x * getattr(local, "gain", 1), lambda: setattr(local, "gain", 2)


@change
def a_memoized_object(_):
    config = functools.cache(lambda: holder(gain=1))
    return lambda x: x * config().gain, lambda: setattr(config(), "gain", 2)


@change
def a_cache_that_is_cleared(_):
    box = [1]
    gain = functools.lru_cache(4)(lambda: box[0])
    return lambda x: x * gain(), lambda: (box.__setitem__(0, 2), gain.cache_clear())


@change
def a_module_that_is_imported_inside(patch):
    module = types.ModuleType("late_settings")
    module.gain = 1
    patch.setitem(sys.modules, module.__name__, module)

    def function(x):
        from late_settings import gain

        return x * gain

    return function, lambda: setattr(module, "gain", 2)


@change
def a_patched_library(patch):
    return nn.ReLU(), lambda: patch.setattr(functional, "relu", lambda x, inplace: x.tanh())


@change
def a_patched_tensor_method(patch):
    return lambda x: x.sin(), lambda: patch.setattr(torch.Tensor, "sin", torch.Tensor.cos)


@change
def an_attribute_of_a_tensor(_):
    weight = torch.ones(4)
    return lambda x: x * weight * getattr(weight, "gain", 1), lambda: setattr(weight, "gain", 2)


@change
def which_objects_are_the_same(_):
    pair = [holder(), holder()]
    return lambda x: x + 1 if pair[0] is pair[1] else x - 1, lambda: pair.__setitem__(1, pair[0])


@change
def an_object_that_is_a_key(_):
    first, second = holder(), holder()
    first.__class__ = type(second)
    gains, chosen = {first: 2}, [first]
    return lambda x: x * gains.get(chosen[0], 1), lambda: chosen.__setitem__(0, second)


@change
def one_of_pytorchs_settings(_):
    threads = torch.get_num_threads()
    return lambda x: x * torch.get_num_threads(), lambda: torch.set_num_threads(threads + 1)


@change
def a_weights_dtype(_):
    layer = nn.Linear(4, 4)
    return lambda x: layer(x.to(layer.weight.dtype)), layer.double


@change
def a_parametrization(_):
    layer = nn.Linear(4, 4)
    return layer, lambda: parametrize.register_parametrization(layer, "weight", nn.Tanh())


@change
def a_forward_of_the_instance(_):
    model = nn.Sequential(nn.Tanh())
    return model, lambda: setattr(model[0], "forward", torch.exp)


@change
def a_global_hook(patch):
    hooks = nn.modules.module._global_forward_hooks
    return nn.Tanh(), lambda: patch.setitem(hooks, -1, lambda module, args, result: result * 2)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name, monkeypatch):
    function, alter = CHANGES[name](monkeypatch)
    compiled, activity = compile_whole(function), Activity()
    before = compiled(X)
    assert_close(compiled(X), function(X))
    assert activity.graphs == 1
    alter()
    after, expected = compiled(X), function(X)
    assert_close(after, expected, equal_nan=True)
    assert expected.dtype != before.dtype or not torch.equal(expected, before)
    assert activity.native_calls == 3


def test_what_the_code_cannot_read_may_change_freely():
    model = nn.Sequential(nn.Linear(4, 4))
    compiled, activity = compile_whole(model), Activity()
    for step in range(3):
        model.steps_taken, model.history = step, iter([])
        model[0].weight = nn.Parameter(torch.randn(4, 4))
        model[0] = copy.deepcopy(model[0])
        assert_close(compiled(X), model(X))
    assert activity.graphs == 1


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.config, self.activation = config, nn.Tanh()

    def forward(self, x):
        y = self.activation(self.norm(self.linear(x)) * self.config.gains["block"])
        return x + y if self.config.residual and self.training else y


class World:
    """A model, and all the Python state that it reads and writes."""

    def __init__(self):
        torch.manual_seed(0)
        self.config = types.SimpleNamespace(gains={"block": 1.0}, residual=True, remembers=False)
        self.log, self.handles, self.shift = [], [], 0.0
        self.blocks = nn.Sequential(Block(self.config), Block(self.config))
        offset = 0.0

        def function(x):
            y = self.blocks(x) * GAIN + offset + self.shift
            if self.config.remembers:
                self.log.append(y.detach())
            return y.sin() if y.sum() > 0 else y

        def set_offset(value):
            nonlocal offset
            offset = value

        self.function, self.set_offset = function, set_offset

    def alter(self, seed):
        chance = random.Random(seed)
        torch.manual_seed(seed)
        block, number = chance.choice(self.blocks), chance.choice([0.5, 1.0, 2.0])
        hooks = [
            lambda: block.register_forward_hook(
                lambda _, args, y: y * number, prepend=seed % 2 > 0
            ),
            lambda: block.linear.register_forward_pre_hook(lambda _, args: args[0] + number),
            lambda: block.register_forward_hook(lambda *_: self.log.append(number)),
            lambda: block.norm.register_full_backward_hook(lambda *_: self.log.append("back")),
        ]
        chance.choice(
            [
                lambda: block.train(not block.training),
                lambda: setattr(block.linear, "weight", nn.Parameter(torch.randn(4, 4))),
                lambda: block.linear.weight.requires_grad_(not block.linear.weight.requires_grad),
                lambda: block.linear.bias.data.add_(number),
                lambda: setattr(block, "activation", chance.choice([nn.Tanh, nn.Softsign])()),
                lambda: self.blocks.__setitem__(0, Block(self.config)),
                lambda: self.handles.append(chance.choice(hooks)()),
                lambda: [self.handles.pop().remove() for _ in tuple(self.handles)],
                lambda: setattr(self, "shift", number),
                lambda: self.config.gains.update(block=number),
                lambda: setattr(self.config, "residual", not self.config.residual),
                lambda: setattr(self.config, "remembers", chance.random() < 0.3),
                lambda: globals().update(GAIN=number),
                lambda: self.set_offset(number),
                self.log.clear,
            ]
        )()

    def observe(self, function, x, grad_mode, autocast):
        x = x.clone().requires_grad_()
        with torch.set_grad_enabled(grad_mode), torch.autocast("cpu", enabled=autocast):
            y = function(x)
        if y.requires_grad:
            y.float().square().sum().backward()
        gradients = [tensor.grad for tensor in (x, *self.blocks.parameters())]
        self.blocks.zero_grad()
        return y, gradients, self.blocks.state_dict(), [str(type(entry)) for entry in self.log]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 6))]
)
def test_random_changes_give_eagers_results_gradients_and_effects(seed, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    # Or else it would soon stop capturing, and the test would check little.
    monkeypatch.setattr("firesteel._capture.function._CALLS_PER_CAPTURE", 0)
    monkeypatch.setattr("firesteel._capture.function._CALLS_BEFORE_RETRY", 0)
    chance, ours, eagers = random.Random(seed), World(), World()
    compiled, activity, steps = firesteel.compile(ours.function, fallback=False), Activity(), 40
    for step in range(steps):
        alteration = chance.randrange(1 << 30)
        ours.alter(alteration)
        eagers.alter(alteration)
        x = torch.randn(chance.choice([6, 6, 9]), 4)
        modes = chance.random() < 0.6, chance.random() < 0.1
        with quietly():
            actual = ours.observe(compiled, x, *modes)
        expected = eagers.observe(eagers.function, x, *modes)
        tolerance = 0.3 if modes[1] else 2e-3
        assert actual[0].requires_grad == expected[0].requires_grad
        assert_close(
            actual[:3],
            expected[:3],
            rtol=tolerance,
            atol=tolerance,
            msg=lambda m, s=step: f"step {s}: {m}",
        )
        assert actual[3] == expected[3]
        ours.blocks.load_state_dict(eagers.blocks.state_dict())  # Rounding must not add up.
    assert activity.native_calls > steps // 2
