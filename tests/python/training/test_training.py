"""Gradients, and everything around them in autograd, behave as in eager."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from harness import ONCE_IF_RECENT, compile_strictly
from torch import nn
from training_harness import (
    TrainingActivity,
    assert_close,
    check_gradients,
    leaf,
    on_both_routes,
    route_of_clamp,
)


class Convolutional(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, padding=1, groups=8),
            nn.Hardswish(),
            nn.Conv2d(8, 12, 1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(12, 5),
        )


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(19, 16, padding_idx=0), nn.LayerNorm(16)
        self.project, self.mix = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.project(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        logits = F.linear(x + F.gelu(self.mix(mixed)), self.embedding.weight)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


@on_both_routes
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_convolutional_network(autodiff, dynamic):
    calls = [(leaf(4, 3, 15, 13),), (leaf(*((6, 3, 17, 21) if dynamic else (4, 3, 15, 13))),)]
    activity = check_gradients(Convolutional(), *calls, autodiff=autodiff, dynamic=dynamic)
    assert ONCE_IF_RECENT in (activity.graphs, None)


@on_both_routes
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_language_model(autodiff, dynamic):
    calls = [(torch.randint(19, shape),) for shape in ((3, 7), (5, 11) if dynamic else (3, 7))]
    activity = check_gradients(LanguageModel(), *calls, autodiff=autodiff, dynamic=dynamic)
    assert activity.graphs == 1


@on_both_routes
@pytest.mark.parametrize("freeze", [False, True])
def test_steps_of_an_optimiser_with_a_frozen_backbone(autodiff, freeze):
    def train(wrap):
        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Linear(32, 1))
        model[0].requires_grad_(False)
        model[3].requires_grad_(False)
        optimiser, compiled = torch.optim.SGD(model.parameters(), 0.1, fused=True), wrap(model)
        for _ in range(3):
            optimiser.zero_grad()
            compiled(torch.randn(16, 32)).square().mean().backward()
            optimiser.step()
        return [(parameter, parameter.grad) for parameter in model.parameters()]

    activity = TrainingActivity()
    assert_close(
        train(lambda model: compile_strictly(model, autodiff=autodiff, freeze=freeze)),
        train(lambda model: model),
    )
    assert (activity.native_calls, activity.route) == (6, autodiff)


@on_both_routes
def test_detach_and_no_grad_stop_gradients(autodiff):
    def function(x, y):
        with torch.no_grad():
            scale = x.exp()
        rounded = x + (x.round() - x).detach()
        return rounded * scale * y.data, scale, (x * y).detach(), x.argmax(), torch.ones_like(x) * 2

    check_gradients(function, (leaf(5), leaf(5)), autodiff=autodiff)


@on_both_routes
def test_gradients_that_are_switched_on_inside(autodiff):
    def function(x):
        with torch.enable_grad():
            return x.sin()[1:]

    activity, x = TrainingActivity(), leaf(4)
    with torch.no_grad():
        result = compile_strictly(function, autodiff=autodiff)(x)
    assert_close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(function(x).sum(), x))
    assert activity.native_calls == 2


@on_both_routes
def test_outputs_that_are_views(autodiff):
    def function(x, w):
        y = x.tanh() * w
        return y, y.t()[1:], y.detach(), x[0], w.expand(2, 4), (y + 1).unsqueeze(0)

    check_gradients(function, (leaf(3, 4), leaf(4)), autodiff=autodiff)


@on_both_routes
def test_writes_to_intermediate_tensors(autodiff):
    def function(x):
        y = x * 2
        y[0] += x[1].sin()
        y[:, 1] = 3
        z = torch.zeros(3, 4)
        z[1:].copy_(y[:2])
        return z.relu_() + y

    check_gradients(function, (leaf(3, 4),), autodiff=autodiff)


@on_both_routes
def test_gradients_pass_through_tensors_that_are_made_and_then_filled(autodiff):
    def function(x):
        made = [torch.ones(4), torch.empty_like(x), x.new_zeros(4), torch.tensor([1.0, 2, 3, 4])]
        return [tensor.copy_(x.sin()) * x for tensor in made]

    check_gradients(function, (leaf(4),), autodiff=autodiff)


@on_both_routes
def test_a_buffer_that_is_read_and_then_written(autodiff):
    def function(x, state):
        result = x * state.clone() * x
        state.add_(x.detach())
        return result

    check_gradients(function, (leaf(5), torch.randn(5)), autodiff=autodiff)


@on_both_routes
def test_a_float_that_changes(autodiff):
    def function(x, limit):
        return x.clamp(min=-limit) * limit

    calls = [(leaf(9), limit) for limit in (0.2, 0.7, 1.9)]
    check_gradients(function, *calls, autodiff=autodiff, route=route_of_clamp(autodiff))


@on_both_routes
def test_autocast(autodiff):
    def gradients(model):
        model.zero_grad()
        with torch.autocast("cpu"):
            result = model(x)
        result.float().square().sum().backward()
        return result, [parameter.grad.clone() for parameter in model.parameters()]

    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(4, 8)
    activity, actual = TrainingActivity(), gradients(compile_strictly(model, autodiff=autodiff))
    torch.testing.assert_close(actual, gradients(model), rtol=0.05, atol=0.05)
    assert activity.native_calls == 2


@on_both_routes
def test_graph_breaks_and_backward_inside_a_compiled_function(autodiff):
    def step(model, x):
        y = model(x)
        y = y.exp() if y.sum() > 0 else y * 3
        y.sum().backward()

    ours, x, activity = nn.Linear(4, 3), torch.randn(2, 4), TrainingActivity()
    theirs = copy.deepcopy(ours)
    compile_strictly(step, autodiff=autodiff, fullgraph=False)(ours, x)
    step(theirs, x)
    assert_close(ours.weight.grad, theirs.weight.grad)
    assert activity.native_calls == 4


@on_both_routes
def test_dropout_uses_one_mask_in_both_passes(autodiff):
    activity, x = TrainingActivity(), torch.ones(1000, requires_grad=True)
    compiled = compile_strictly(lambda y: F.dropout(y * 2, 0.5), autodiff=autodiff)
    results = [compiled(x), compiled(x)]
    for result in results:
        assert torch.equal(torch.autograd.grad(result.sum(), x)[0], result)
        assert 400 < result.count_nonzero() < 600
    assert not torch.equal(*results)
    assert activity.native_calls == 4


def test_an_unused_input_or_output_has_no_gradient():
    activity, (x, y, z) = TrainingActivity(), (leaf(3), leaf(3), leaf(3))
    compiled = compile_strictly(lambda a, b, c: (a.sin(), b.log() + c.argmax()))
    compiled(x, y, z)[0].sum().backward()
    assert_close([x.grad, y.grad, z.grad], [x.cos(), None, None])
    compiled(x, y, z)[1].sum().backward()
    assert_close([x.grad, y.grad, z.grad], [x.cos(), 1 / y, None])
    assert activity.native_calls == 4


@on_both_routes
def test_gradients_that_arrive_in_other_layouts(autodiff):
    activity, x = TrainingActivity(), leaf(3, 4)
    compiled = compile_strictly(lambda y: y.sin(), autodiff=autodiff)
    for rest in (
        lambda y: y.sum(),
        lambda y: (y.t() * torch.arange(3)).sum(),
        lambda y: y.sgn().sum(),
        lambda y: torch.complex(y, y * 2).conj().imag.sum(),
    ):
        assert_close(*(torch.autograd.grad(rest(f(x)), x) for f in (compiled, torch.sin)))
    assert activity.native_calls == 8


@on_both_routes
def test_gradients_have_the_strides_of_their_parameters(autodiff):
    model = nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last)
    check_gradients(model, (leaf(2, 4, 5, 5),), autodiff=autodiff)
    assert model.weight.grad.stride() == model.weight.stride()


def test_equal_gradients_do_not_share_memory():
    x, y = leaf(3), leaf(3)
    check_gradients(lambda a, b: (a + b).sin(), (x, y))
    assert x.grad.data_ptr() != y.grad.data_ptr()


@on_both_routes
def test_retain_graph(autodiff):
    activity, x = TrainingActivity(), leaf(4, 4)
    loss = compile_strictly(lambda y: (y @ y).sin().sum(), autodiff=autodiff)(x)
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    loss.backward()
    assert_close(x.grad, 2 * once)
    with pytest.raises(RuntimeError, match="through the graph a second time"):
        loss.backward()
    assert activity.native_calls == 3


@on_both_routes
@pytest.mark.parametrize("written", ["input", "output"])
def test_a_saved_tensor_that_is_written_is_an_error(autodiff, written):
    x, w = torch.randn(4, 4), leaf(4, 4)
    result = compile_strictly(lambda a, b: (a @ b).exp(), autodiff=autodiff)(x, w)
    (x if written == "input" else result).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@on_both_routes
def test_a_tensor_that_is_not_saved_may_be_written(autodiff):
    activity, x, w = TrainingActivity(), torch.randn(4), leaf(4)
    result = compile_strictly(lambda a, b: a + b * 2, autodiff=autodiff)(x, w)
    x.zero_()
    result.mul_(3).sum().backward()
    assert w.grad.tolist() == [6] * 4
    assert activity.native_calls == 2


@on_both_routes
def test_hooks_on_inputs_and_outputs(autodiff):
    activity, x, seen = TrainingActivity(), leaf(3), []
    x.register_hook(lambda gradient: gradient + 1)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
    result = compile_strictly(lambda y: y.exp(), autodiff=autodiff)(x)
    result.register_hook(lambda gradient: gradient * 2)
    result.sum().backward()
    assert_close(seen, [2 * x.exp() + 1])
    assert activity.native_calls == 2


def test_hooks_on_saved_tensors():
    activity, x, packed = TrainingActivity(), leaf(4, 4), []

    def pack(tensor):
        packed.append(tensor.shape)
        return tensor.detach().t().contiguous()

    compiled = compile_strictly(lambda y: (y @ y).sin())
    with torch.autograd.graph.saved_tensors_hooks(pack, torch.t):
        result = compiled(x)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, (x @ x).sin())))
    assert packed
    assert activity.native_calls == 2


def test_the_backward_pass_lets_go_of_the_inputs():
    x, w = torch.randn(4, 4), leaf(4, 4)
    loss = compile_strictly(lambda a, b: (a @ b).sin().sum())(x, w)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is not None
    loss.backward()
    assert reference() is None


def test_a_bad_label_raises_and_the_next_step_works():
    activity, x = TrainingActivity(), leaf(3, 5)
    compiled = compile_strictly(lambda logits, labels: F.cross_entropy(logits, labels))
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([0, 5, 1]))
    labels = torch.tensor([0, -100, 1])
    assert_close(*(torch.autograd.grad(f(x, labels), x) for f in (compiled, F.cross_entropy)))
    assert activity.native_calls == 3


OPTIMISERS = {
    "SGD": lambda parameters, **how: torch.optim.SGD(
        parameters, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True, **how
    ),
    "AdamW": lambda parameters, **how: torch.optim.AdamW(parameters, 0.01, **how),
}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_compiled_optimiser_step(name, foreach):
    def train(wrap):
        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        optimiser = OPTIMISERS[name](model.parameters(), foreach=foreach)
        step = wrap(optimiser.step)
        for _ in range(4):
            optimiser.zero_grad()
            model(torch.randn(5, 4)).square().mean().backward()
            step()
        return list(model.parameters())

    activity = TrainingActivity()
    assert_close(train(lambda step: compile_strictly(step, fullgraph=False)), train(lambda f: f))
    assert activity.native_calls >= 4
    assert activity.graphs <= 2
