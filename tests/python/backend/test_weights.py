"""Weights are live by default. With `freeze` they are prepared once, shared, and freed."""

import copy
import gc
import weakref

import pytest
import torch
from harness import Activity, assert_same, compile_strictly
from torch import nn

from firesteel._execution import weights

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
    return set(weights._store.values())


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


NOTICED = [
    write_in_place,
    load_other_weights,
    assign_other_weights,
    replace_a_parameter,
    replace_the_data,
    replace_the_data_twice,
    write_through_a_view,
    write_in_compiled_code,
]


@pytest.mark.parametrize(
    ("freeze", "change"),
    [(True, change) for change in NOTICED]
    + [(False, change) for change in (*NOTICED, write_through_data, write_through_numpy)],
)
def test_a_change_of_the_weights_is_seen(freeze, change):
    model, x = Network(), image()
    compiled = compile_strictly(model, freeze=freeze)
    assert agree(compiled, model, x).prepared == freeze
    change(model)
    assert agree(compiled, model, x).graphs == 0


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
        counts.add(len(stored() - before))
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


def test_arguments_are_never_frozen():
    compiled = compile_strictly(torch.matmul, freeze=True)
    a, b = torch.randn(32, 64), torch.randn(64, 32)
    for _ in range(2):
        b.data.add_(1)
        assert not agree(lambda x: compiled(x, b), lambda x: x @ b, a).prepared


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_made_in_inference_mode(freeze):
    with torch.inference_mode():
        model = Network()
        compiled = compile_strictly(model, freeze=freeze)
        agree(compiled, model, image())
        assert not agree(compiled, model, image()).prepared
        replace_a_parameter(model)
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
