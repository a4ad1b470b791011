"""The forms in which a file holds calls of custom operators, in-place ones among them."""

import pytest
import torch
from exporting import Function, assert_same, save

import firesteel

DYNAMIC = torch.export.Dim.DYNAMIC
BOTH_FORMS = pytest.mark.parametrize("decompose", [False, True])
LONG = pytest.mark.long
LIBRARY = torch.library.Library("forms", "DEF")
OPERATORS = {}
FORMS = torch.ops.forms
seen = []


def define(schema, fake):
    """The function serves both sides, so it takes tensors and arrays alike."""

    def register(function):
        name = LIBRARY.define(schema)
        LIBRARY.impl(name, function, "CPU")
        torch.library.register_fake(f"forms::{name}", fake, lib=LIBRARY)
        OPERATORS[f"forms::{name}"] = function

    return register


@define(
    "mix(Tensor[] xs, Tensor? bias, SymInt count, float gain=2., *, str mode='')"
    " -> (Tensor, Tensor)",
    lambda xs, *_, **__: (torch.empty_like(xs[0]), torch.empty_like(xs[0][0])),
)
def mix(xs, bias, count, gain=2.0, *, mode=""):
    assert bias is None
    return (xs[0] - xs[1]) * gain + count + len(mode), xs[1][0] * 1


def fake_positive(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1])


@define("positive(Tensor x) -> Tensor", fake_positive)
def positive(x):
    return x[x[:, 0] > 0]


@define("add_to(Tensor(a!) y, Tensor x, Tensor(b!)[] others) -> ()", lambda *_: None)
def add_to(y, x, others):
    y += x
    for other in others:
        other *= 2


@define("note(Tensor x, str label) -> ()", lambda *_: None)
def note(x, label):
    seen.append((label, float(x.sum())))


def check(folder, module, *calls, **options):
    path = save(folder / "model.pt2", module, calls[0], **options)
    program = firesteel.load(path, operators=OPERATORS)
    for args in calls:
        assert_same(program(*args), module(*args))
    return path


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=LONG)])
def test_arguments_and_results_of_every_kind(tmp_path, decompose):
    def model(x, n):
        y, first = FORMS.mix([x, x.cos()], None, x.shape[0], mode="abc")
        z, _ = FORMS.mix([y.t(), x.t()], None, n.item(), 0.25)
        return FORMS.positive(x).exp() + first, z

    calls = [(torch.randn(count, 3), torch.tensor(count + 4)) for count in (5, 2, 9)]
    calls.append((-torch.ones(4, 3), torch.tensor(-1)))
    path = check(tmp_path, model, *calls, sizes=({0: DYNAMIC}, None), decompose=decompose)
    with pytest.raises(NotImplementedError, match=r"forms.{1,2}mix"):
        firesteel.load(path)(*calls[0])


@BOTH_FORMS
def test_writes_to_views_and_state(tmp_path, decompose):
    def model(module, x):
        y, z = x + 1, (x * 3).t()
        FORMS.add_to(y[0], y[1], [z[1:], module.state])
        FORMS.add_to(y[2:], module.weight, [])
        return y, z, module.state + 0

    weight = torch.nn.Parameter(torch.randn(3), requires_grad=False)
    module = Function(model, weight=weight, state=torch.nn.Buffer(torch.ones(2)))
    check(tmp_path, module, (torch.randn(4, 3),), (torch.randn(4, 3),), decompose=decompose)


@BOTH_FORMS
def test_effects_keep_their_order(tmp_path, decompose):
    effects = torch._higher_order_ops.effects
    effects._register_effectful_op(FORMS.note.default, effects._EffectType.ORDERED)

    def model(x):
        for label in "aab":
            FORMS.note(x * 2, label)
        return x + 1

    seen.clear()
    check(tmp_path, model, (torch.ones(2),), decompose=decompose)
    assert seen == [("a", 4), ("a", 4), ("b", 4)] * 2
