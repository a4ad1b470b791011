"""Weights are live by default. With `freeze` they are prepared once, shared, and freed."""

import copy
import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch._inductor.config
from harness import Activity, assert_same, compile_strictly
from torch import nn

from firesteel._execution.weights import frozen_weights

pytestmark = pytest.mark.usefixtures("without_gradients")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(4, 32, 3), nn.BatchNorm2d(32), nn.Linear(32, 48)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)
        self.eval()

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().flatten(2).mT)


def image(side=8):
    return torch.randn(2, 4, side, side)


def agree(compiled, model, x):
    activity = Activity()
    assert_same(compiled(x), model(x), 1e-4)
    assert activity.native_calls == 1
    return activity


def stored():
    gc.collect()
    return frozen_weights.store.bytes


def write_in_place(model):
    model.conv.weight.mul_(-2)
    model.norm.running_var.add_(1)


def load_other_weights(model):
    model.load_state_dict(Network().state_dict())


def assign_other_weights(model):
    model.load_state_dict(Network().state_dict(), assign=True)


def replace_a_parameter(model):
    model.head.weight = nn.Parameter(torch.randn(48, 32))


def replace_the_data(model):
    model.head.weight.data = torch.randn(48, 32)


def replace_the_data_twice(model):
    # The second tensor is likely to get the address that the first call saw.
    model.head.weight.data = torch.empty(0)
    model.head.weight.data = torch.randn(48, 32)


def write_through_a_view(model):
    model.head.weight.detach()[3].fill_(1)


def write_in_compiled_code(model):
    compile_strictly(lambda: model.head.weight.add_(1))()


def write_through_data(model):
    model.conv.weight.data.add_(1)
    model.norm.running_mean.data.sub_(1)


def write_through_numpy(model):
    model.head.weight.detach().numpy()[:] = 0.5


def update_running_statistics(model):
    model.norm.train()(torch.randn(2, 32, 3, 3))
    model.norm.eval()


def take_a_fused_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


def swap_tensors(model):
    torch.utils.swap_tensors(model.head.weight, nn.Parameter(torch.randn(48, 32)))


CHANGES = [
    write_in_place,
    load_other_weights,
    assign_other_weights,
    replace_a_parameter,
    replace_the_data,
    replace_the_data_twice,
    write_through_a_view,
    write_in_compiled_code,
    write_through_data,
    write_through_numpy,
    update_running_statistics,
    take_a_fused_step,
    swap_tensors,
]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_change_of_the_weights_is_seen(freeze):
    x = image()
    for change in CHANGES:
        model = Network()
        compiled = compile_strictly(model, freeze=freeze)
        assert agree(compiled, model, x).prepared == freeze
        change(model)
        activity = agree(compiled, model, x)
        assert (activity.graphs, activity.prepared) == (0, freeze), change


def merge_lora_into_the_last_third(weight):
    rows = weight[-len(weight) // 3 :]
    rows += (torch.randn(len(rows), 4) @ torch.randn(4, rows.shape[1]) * 1e-4).to(rows.dtype)


def average_with_a_step_that_most_elements_round_away(weight):
    weight += (torch.randn(weight.shape) * torch.finfo(weight.dtype).eps * 1e-5).to(weight.dtype)


def prune_a_thousandth(weight):
    weight *= weight.abs() > weight.float().abs().quantile(0.001)


def prune_the_last_of_eight_heads(weight):
    weight[-len(weight) // 8 :] = 0


def prune_a_quarter_of_the_inputs(weight):
    weight[:, -weight.shape[1] // 4 :] = 0


def clip_the_outliers(weight):
    weight.clamp_(max=weight.float().quantile(0.999).item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_uncounted_writes_that_spare_most_elements_are_seen(dtype):
    layer, x = nn.Linear(256, 384, bias=False, dtype=dtype), torch.randn(20, 256, dtype=dtype)
    compiled = compile_strictly(layer, freeze=True)
    for write in (
        merge_lora_into_the_last_third,
        average_with_a_step_that_most_elements_round_away,
        prune_a_thousandth,
        prune_the_last_of_eight_heads,
        prune_a_quarter_of_the_inputs,
        clip_the_outliers,
    ):
        layer.weight.data.copy_(torch.randn(384, 256) * 0.02)
        compiled(x)
        write(layer.weight.data)
        activity = Activity()
        assert_same(compiled(x), layer(x), 1e-4 if dtype == torch.float32 else 1e-2)
        assert activity.prepared, write


def test_weights_that_start_at_zero():
    layer, x = nn.Linear(64, 64, bias=False), torch.randn(16, 64)
    compiled = compile_strictly(layer, freeze=True)
    for vector in (torch.zeros(64 * 64), torch.randn(64 * 64)):
        layer.weight.data.copy_(vector.view(64, 64))
        agree(compiled, layer, x)


def test_the_same_vector_is_assigned_again():
    layer, x, vector = nn.Linear(64, 64), torch.randn(16, 64), torch.empty(64 * 65)
    compiled = compile_strictly(layer, freeze=True)
    for _ in range(2):
        nn.utils.vector_to_parameters(vector.normal_(), layer.parameters())
        agree(compiled, layer, x)


def test_a_write_that_is_seen_in_one_weight_renews_all_in_every_graph():
    model = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 64))
    compiled = compile_strictly(model, freeze=True, dynamic=False)
    for _ in range(2):
        for rows in (48, 96):
            agree(compiled, model, torch.randn(rows, 64))
        model[0].weight.data.mul_(2)
        model[2].weight.data[31, 50] += 1


def test_frozen_weights_are_prepared_once():
    model = Network()
    compiled = compile_strictly(model, freeze=True)
    assert [agree(compiled, model, image()).prepared for _ in range(3)] == [True, False, False]


def test_instances_share_code_but_not_weights():
    models = [Network(), Network()]
    compiled = [compile_strictly(model, freeze=True) for model in models]
    activity = Activity()
    prepared = [agree(compiled[i], models[i], image()).prepared for i in (0, 1, 0, 1)]
    assert prepared == [True, True, False, False]
    assert activity.graphs == 1


def test_graphs_share_prepared_weights():
    before = stored()
    model = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 64))
    compiled = compile_strictly(model, freeze=True, dynamic=False)
    agree(compiled, model, torch.randn(48, 64))
    first = stored() - before
    assert agree(compiled, model, torch.randn(96, 64)).graphs == 1
    assert first
    assert stored() - before == first


def test_outdated_values_do_not_pile_up():
    before, model = stored(), Network()
    compiled = compile_strictly(model, freeze=True)
    counts = set()
    for change in (write_in_place, replace_a_parameter, replace_the_data, load_other_weights):
        change(model)
        agree(compiled, model, image())
        counts.add(stored() - before)
    assert len(counts) == 1


def test_prepared_values_are_freed_with_the_weights():
    before, model = stored(), Network()
    compiled = compile_strictly(model, freeze=True)
    agree(compiled, model, image())
    assert stored() - before
    weight = weakref.ref(model.conv.weight)
    del model, compiled
    assert not stored() - before
    assert weight() is None


def test_prepared_values_are_freed_with_the_code():
    before, model = stored(), Network()
    agree(compile_strictly(model, freeze=True), model, image())
    assert stored() - before
    torch.compiler.reset()
    assert not stored() - before


def test_a_new_model_at_the_address_of_a_freed_one():
    activity = Activity()
    for _ in range(5):
        model = Network()
        agree(compile_strictly(model, freeze=True), model, image())
        del model
        gc.collect()
    assert activity.graphs == 1


def with_a_static_address(tensor):
    torch._dynamo.mark_static_address(tensor)
    return tensor


@pytest.mark.parametrize("inductor_freezes", [False, True])
@pytest.mark.parametrize("kind", [torch.clone, nn.Parameter, with_a_static_address])
def test_arguments_are_never_frozen(kind, inductor_freezes):
    def function(a, listed, holder, **named):
        return (lambda: a @ listed[0]["b"])() @ holder.c @ named["d"]

    a, b, c, d = (kind(torch.randn(32, 32) / 6) for _ in range(4))
    arguments = a, [{"b": b}], SimpleNamespace(c=c)
    compiled, activity = compile_strictly(function, freeze=True), Activity()
    with torch._inductor.config.patch(freezing=inductor_freezes):
        assert_same(compiled(*arguments, d=d), function(*arguments, d=d), 1e-4)
    assert (activity.native_calls, activity.prepared) == (1, False)


@pytest.mark.parametrize(
    ("kind", "is_frozen"), [(nn.Parameter, True), (with_a_static_address, False)]
)
def test_of_captured_tensors_only_parameters_are_frozen(kind, is_frozen):
    captured = kind(torch.randn(64, 64))

    def function(x):
        return x @ captured

    compiled = compile_strictly(function, freeze=True)
    assert agree(compiled, function, torch.randn(16, 64)).prepared == is_frozen


def test_weights_are_frozen_beside_inductors_freezing():
    model = Network()
    compiled = compile_strictly(model, freeze=True)
    with torch._inductor.config.patch(freezing=True):
        assert agree(compiled, model, image()).prepared
        write_through_data(model)
        assert agree(compiled, model, image()).prepared


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_made_in_inference_mode(freeze):
    with torch.inference_mode():
        model = Network()
        compiled = compile_strictly(model, freeze=freeze)
        agree(compiled, model, image())
        assert not agree(compiled, model, image()).prepared
        for change in (replace_a_parameter, write_in_place, load_other_weights):
            change(model)
            agree(compiled, model, image())


@pytest.mark.filterwarnings("ignore:Firesteel falls back")
@pytest.mark.parametrize("gradients", [False, True])
def test_frozen_evaluation_between_steps_of_training(gradients):
    model, x = Network(), image()
    compiled = compile_strictly(model, freeze=True, fallback=True)
    for _ in range(2):
        agree(compiled, model.eval(), x)
        twin = copy.deepcopy(model).train()
        model.train()
        with torch.set_grad_enabled(gradients):
            assert_same(compiled(x + 1), twin(x + 1), 1e-4)


def test_a_result_that_depends_on_frozen_weights_alone_is_fresh():
    layer = nn.Linear(8, 8)
    compiled = compile_strictly(lambda: (layer.weight * 2, layer.bias), freeze=True)
    activity = Activity()
    compiled()[0].zero_()
    doubled, bias = compiled()
    assert_same(doubled, layer.weight * 2)
    assert bias is layer.bias
    assert activity.native_calls == 2
