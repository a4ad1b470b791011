"""The option `check`. Operators are broken on purpose by compiling another in their place."""

import copy
import re

import pytest
import torch
from harness import Activity
from torch import nn
from torch.nn import functional

import firesteel
from firesteel._lowering.segment import Segment


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.squash = nn.Tanh()
        self.last = nn.Linear(8, 4)

    def forward(self, x):
        x = self.squash(self.first(x)).flatten(2).transpose(1, 2)
        return self.last(x).softmax(-1)


def checked(function, dynamic=None, **options):
    options |= {"check": True, "fallback": False}
    return torch.compile(function, backend="firesteel", options=options, dynamic=dynamic)


def error_of(function, *inputs, **options):
    with pytest.raises(firesteel.CheckError) as raised:
        checked(function, **options)(*inputs)
    return raised.value


@pytest.fixture
def swap(monkeypatch):
    """Compiles `right` as `wrong`, in the segments for which `where` holds."""

    def install(right, wrong, where=lambda _: True):
        add_call = Segment.add_call

        def add_wrong_call(segment, call):
            with monkeypatch.context() as patch:
                if str(call.operator) == right and where(segment):
                    patch.setattr("firesteel._lowering.segment.name_of", lambda _: wrong)
                add_call(segment, call)

        monkeypatch.setattr(Segment, "add_call", add_wrong_call)

    return install


@pytest.mark.parametrize("training", [False, True])
def test_right_code_passes_and_changes_state_once(training):
    model, x = Network().train(training), torch.randn(2, 3, 8, 8)
    twin, activity = copy.deepcopy(model), Activity()
    with torch.set_grad_enabled(training):
        results = [checked(model, freeze=not training)(x), twin(x)]
    assert activity.native_calls > 0
    torch.testing.assert_close(*results)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    if training:
        for result in results:
            result.square().sum().backward()
        torch.testing.assert_close(model.last.weight.grad, twin.last.weight.grad)


@pytest.mark.parametrize(
    ("training", "options"),
    [
        (False, {"freeze": True}),
        (False, {"dynamic": True}),
        (True, {}),
        (True, {"autodiff": "torch"}),
    ],
)
def test_a_broken_operator_is_located(swap, training, options):
    swap("aten.tanh.default", "aten.sigmoid.default")
    model = Network().train(training)
    before = copy.deepcopy(model.state_dict())
    with torch.set_grad_enabled(training):
        error = error_of(model, torch.randn(2, 3, 8, 8), **options)
    assert error.operator == "aten.tanh.default"
    assert re.fullmatch(r"test_check\.py:\d+ in squash", error.source)
    assert "x = self.squash(self.first(x))" in str(error)
    assert re.search(r"alone, on eager's inputs \(float32\[2, 8, 6, 6\]\).* eager has", str(error))
    torch.testing.assert_close(model.state_dict(), before)


def test_the_first_of_two_is_named_even_if_it_writes_in_place(swap):
    swap("aten.tanh.default", "aten.sigmoid.default")
    swap("aten.relu_.default", "aten.abs_.default")
    assert error_of(Network(), torch.randn(2, 3, 8, 8)).operator == "aten.relu_.default"


def test_a_wrong_write_to_an_argument_is_found(swap):
    def function(x):
        x[1:].floor_()

    swap("aten.floor_.default", "aten.ceil_.default")
    assert error_of(function, torch.randn(5)).operator == "aten.floor_.default"


def test_an_operator_that_is_wrong_only_among_others_is_located(swap):
    swap("aten.cos.default", "aten.sin.default", where=lambda segment: segment.computes)
    error = error_of(lambda x: ((x * 2).exp().t().cos() + 1).sum(0).sqrt(), torch.randn(6, 5))
    assert error.operator == "aten.cos.default"
    assert "right alone" in str(error)


def test_a_wrong_gradient_is_located(swap):
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    swap("aten.clone.default", "aten.detach.default")
    error = error_of(lambda x: x.sin().clone() * x, x)
    assert error.operator == "aten.clone.default"
    assert "gradient" in str(error)


def test_random_operators_are_passed_over(swap):
    def function(x):
        return functional.dropout(x, 0.5).tanh()

    x = torch.randn(64)
    torch.manual_seed(1)
    expected = torch.compile(function, backend="firesteel")(x)
    torch.manual_seed(1)
    assert torch.equal(checked(function)(x), expected)
    torch.compiler.reset()
    swap("aten.tanh.default", "aten.sigmoid.default")
    assert error_of(function, x).operator == "aten.tanh.default"


def test_each_call_is_checked(swap):
    swap("aten.abs.default", "aten.relu.default")
    compiled = checked(lambda x, scale: x.abs() * scale, dynamic=True)
    compiled(torch.rand(7), 1.5)
    with pytest.raises(firesteel.CheckError, match=r"aten\.abs\.default"):
        compiled(-torch.rand(9), 2.5)


def test_amplified_rounding_is_a_warning(swap):
    # Within the tolerance of one operator, exp(x) is expm1(x) for large x.
    swap("aten.exp.default", "aten.expm1.default")
    x = torch.tensor([12.0, 12.5, 13.0])
    with pytest.warns(UserWarning, match=r"from aten\.sub\.Tensor .* amplifies"):
        checked(lambda x, near: x.exp() - near)(x, x.exp() - 2)


def test_the_choice_among_equal_elements_raises_no_alarm():
    def function(x, holed):
        middles = [*x.median(1), *holed.median(0, True), *holed.nanmedian(1)]
        return *x.sort(1), x.argsort(0, True), *x.topk(9), *x.kthvalue(7), *x.mode(0), *middles

    x = torch.randint(4, (40, 40)).float()
    holed = x.masked_fill(torch.rand(40, 40) < 0.03, torch.nan)
    assert torch.equal(checked(function)(x.requires_grad_(), holed)[0], x.sort(1).values)


def test_check_cannot_go_with_quantize():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="'check' cannot go with"):
        checked(torch.sin, quantize="int8")(torch.ones(2))


def test_specials_and_uninitialised_memory_raise_no_alarm():
    def function(x):
        partly = torch.empty_like(x)
        partly[0] = 1
        return x.log(), x.expand(2, 4) / 0, partly, torch.tensor([1, 2]) * x.long()[:2]

    assert checked(function)(torch.tensor([-1.0, 0.0, 1.0, 2.0]))[0].isnan().any()
