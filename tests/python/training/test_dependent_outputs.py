"""Autograd sees how one output of a graph depends on another, and which are not used."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly, needs_torch
from torch import nn
from torch._dynamo import compiled_autograd
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from training_harness import TrainingActivity, assert_close, leaf, on_both_routes


def plain(x, w):
    features = F.relu(x @ w, inplace=True)
    return features, features.mean(0) @ w + x.sin().sum()


def one_row(x, w):
    hidden = (x @ w).tanh()
    features = hidden[0]
    return features, features @ w + hidden.sum()


def row_and_whole(x, w):
    hidden = (x @ w).tanh()
    row = hidden[0]
    return hidden, row, row @ w * hidden


def written_after_a_view(x, w):
    features = x @ w
    column, total = features[:, :1], x * 2
    features[1] += x[0]
    total += features
    return features, column.exp() * total


def layers(x, w):
    first = (x @ w).tanh()
    second = first + (first @ w).tanh()
    with torch.no_grad():
        scale = second.abs().max()
    third = (second @ w).tanh() / scale + first
    return first, second, third, third.square().mean()


def view_of_an_argument(x, w):
    flat = x.flatten()
    return flat, flat.sin().view(-1, 4) @ w + x


def under_other_names(x, w):
    features = F.linear(x[None], w)
    same = F.dropout(features.contiguous().double(), 0.5, training=False)
    return features, same @ w


PROGRAMS = [
    under_other_names,
    plain,
    one_row,
    row_and_whole,
    written_after_a_view,
    layers,
    view_of_an_argument,
]


def asked_for(outputs, inputs):
    return torch.autograd.grad(outputs[-1].sum(), outputs[:-1])


def asked_for_with_the_inputs(outputs, inputs):
    total = sum(output.sin().sum() for output in outputs)
    return torch.autograd.grad(total, (tensor for tensor in (*outputs, *inputs)))


def retained(outputs, inputs):
    outputs[0].retain_grad()
    (outputs[-1].sum() + outputs[0].square().sum()).backward()
    return outputs[0].grad, [tensor.grad for tensor in inputs]


def hooked_and_dropped(outputs, inputs):
    seen = []
    while len(outputs) > 1:
        outputs.pop(0).register_hook(lambda gradient: seen.append(gradient) or gradient.tanh())
    outputs[0].sum().backward()
    return seen, [tensor.grad for tensor in inputs]


def unwatched(outputs, inputs):
    sum(output.sin().sum() for output in outputs).backward()
    return [tensor.grad for tensor in inputs]


def twice_differentiated(outputs, inputs):
    [slope] = torch.autograd.grad(outputs[-1].square().sum(), outputs[0], create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [outputs[0], *inputs])


def check(program, uses, autodiff="firesteel", around=lambda function: function, **settings):
    activity, compiled = (
        TrainingActivity(),
        compile_strictly(program, autodiff=autodiff, **settings),
    )
    for use in uses:
        ours = leaf(3, 4, dtype=torch.double), leaf(4, 4, dtype=torch.double)
        theirs = copy.deepcopy(ours)
        actual = use(list(around(compiled)(*ours)), ours)
        assert_close(actual, use(list(program(*theirs)), theirs))
    assert activity.route == autodiff
    assert activity.native_calls > len(uses)


USES = [asked_for, asked_for_with_the_inputs, retained, hooked_and_dropped, unwatched]


@on_both_routes
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_of_outputs(program, autodiff):
    check(program, USES, autodiff)


def hooked_inside(x, w):
    features = (x @ w).tanh()
    features.register_hook(lambda gradient: gradient.clamp(min=0))
    return features, checkpoint(lambda y: (y @ w).sin(), features, use_reentrant=False)


def mapped(x, w):
    features = (x @ w).sin()
    return features, torch.vmap(lambda row: (row @ w).mul_(2))(features.sort().values)


hooks_stay_in_place = needs_torch("2.14", "Dynamo's graph has the hook on another tensor")


@pytest.mark.parametrize(
    "program", [pytest.param(hooked_inside, marks=hooks_stay_in_place), mapped]
)
def test_what_only_aot_autograd_can_take(program):
    check(program, [asked_for_with_the_inputs, retained], "torch")


@on_both_routes
def test_one_of_two_results_added_in_place(autodiff):
    def program(x, w):
        variance, mean = torch.var_mean(x @ w, 0)
        return variance, mean.sin().add_(variance)

    check(program, [asked_for_with_the_inputs], autodiff)


@on_both_routes
def test_sizes_that_change(autodiff):
    check(row_and_whole, [retained], autodiff, dynamic=True)


@pytest.mark.parametrize("program", [plain, layers])
def test_second_derivatives(program):
    check(program, [twice_differentiated])


def test_under_a_checkpoint():
    def around(function):
        return lambda *args: checkpoint(function, *args, use_reentrant=False)

    check(layers, [hooked_and_dropped, twice_differentiated], around=around)


def test_under_compiled_autograd():
    def use(outputs, inputs):
        outputs[0].register_hook(lambda gradient: gradient * 2)
        loss = outputs[-1].sum()
        with compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
        return [tensor.grad for tensor in inputs]

    check(plain, [use])


def test_a_step_that_watches_no_output_is_two_native_calls():
    activity, compiled, args = (
        TrainingActivity(),
        compile_strictly(layers),
        (leaf(3, 4), leaf(4, 4)),
    )
    unwatched(compiled(*args), args)
    outputs = compiled(*args)
    torch.autograd.grad(outputs[-1], iter(args))
    assert activity.native_calls == 4


def test_a_linked_output_may_be_written_and_is_freed():
    def use(outputs, inputs):
        outputs[1].mul_(3)
        return retained(outputs, inputs)

    check(plain, [use])
    features, logits = compile_strictly(plain)(leaf(3, 4), leaf(4, 4))
    asked_for([features, logits], ())
    memory = weakref.ref(features.untyped_storage())
    gc.disable()
    try:
        del features, logits
        assert memory() is None
    finally:
        gc.enable()


@on_both_routes
def test_grad_cam_by_module_hooks(autodiff):
    def heat(wrap):
        kept = []
        handle = model[1].register_forward_hook(lambda module, args, result: kept.append(result))
        score = wrap(model)(image)[0, 1]
        handle.remove()
        return (torch.autograd.grad(score, kept)[0].mean((2, 3), True) * kept[0]).sum(1)

    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 3))
    activity, image = TrainingActivity(), torch.randn(1, 2, 4, 4)
    assert_close(heat(lambda m: compile_strictly(m, autodiff=autodiff)), heat(lambda m: m))
    assert activity.native_calls >= 2


@on_both_routes
@pytest.mark.parametrize("dynamic", [False, True])
def test_what_only_unused_outputs_depend_on_has_no_gradient(autodiff, dynamic):
    def function(x, a, b, c):
        shared = x * 0
        left, right = shared.chunk(2)
        return (left.sin() * a)[1:], shared.log() * b + c.round(), right.sqrt()

    activity = TrainingActivity()
    compiled = compile_strictly(function, autodiff=autodiff, dynamic=dynamic)
    for used in (0, 1):
        ours = leaf(6), leaf(3), leaf(6), leaf(6)
        theirs = copy.deepcopy(ours)
        compiled(*ours)[used].sum().backward()
        function(*theirs)[used].sum().backward()
        gradients = [[tensor.grad for tensor in args] for args in (ours, theirs)]
        torch.testing.assert_close(*gradients, equal_nan=True)
    assert activity.native_calls == 4


@on_both_routes
def test_a_graph_whose_result_is_not_used_by_the_next(autodiff):
    first = compile_strictly(lambda w: w.exp(), autodiff=autodiff)
    second = compile_strictly(lambda a, b: (a.sin(), b.cos()), autodiff=autodiff)
    x, w = leaf(3), leaf(3)
    second(x, first(w))[0].sum().backward()
    assert_close([x.grad, w.grad], [x.cos(), None])


def two_heads(x, a, b):
    left, right = (x * 2).chunk(2)
    return left.sin() * a, right.cos() * b


def test_an_unused_output_that_is_a_subclass():
    args = [TwoTensor(torch.randn(n), torch.randn(n)).requires_grad_() for n in (6, 3, 3)]
    compile_strictly(two_heads)(*args)[0].sum().backward()
    assert_close([args[1].grad.a, args[2].grad], [(args[0].a[:3] * 2).sin(), None])


@on_both_routes
def test_an_unused_output_under_compiled_autograd(autodiff):
    def heads_and_step(*args):
        outputs = two_heads(*args)
        torch._dynamo.graph_break()
        outputs[0].sum().backward()

    ours = leaf(6), leaf(3), leaf(3)
    theirs = copy.deepcopy(ours)
    with torch._dynamo.config.patch(compiled_autograd=True):
        compile_strictly(heads_and_step, autodiff=autodiff, fullgraph=False)(*ours)
    heads_and_step(*theirs)
    assert_close(*[[tensor.grad for tensor in args] for args in (ours, theirs)])
