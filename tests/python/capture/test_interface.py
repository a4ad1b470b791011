import copy
import cProfile
import gc
import inspect
import pickle
import sys
import threading
import weakref

import pytest
import torch
from capturing import compile_whole, runs_python
from harness import Activity, run_script
from torch import nn
from torch.testing import assert_close

import firesteel


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))

    def forward(self, x, scale=1.0):
        return self.layers(x) * scale

    def encode(self, rows):
        return self.forward(torch.tensor(rows)) + self(torch.tensor(rows), scale=2.0)


@firesteel.compile(fallback=False)
def decorated(x, *, power=2):
    """Its documentation."""
    return x**power


def test_only_the_first_call_runs_the_python():
    model, x = Net(), torch.randn(3, 4)
    compiled, activity = compile_whole(model), Activity()
    first = compiled(x)
    assert (activity.graphs, activity.native_calls) == (1, 1)
    assert not runs_python(Net.forward, lambda: compiled(x))
    assert torch.equal(compiled(x), first)
    assert_close(first, model(x))
    assert runs_python(Net.forward, lambda: model(x))


def test_a_compiled_module_acts_as_the_module():
    model = Net()
    compiled = compile_whole(model)
    assert isinstance(compiled, Net)
    assert repr(compiled) == repr(model)
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)
    compiled.load_state_dict(Net().state_dict())
    assert list(compiled.state_dict()) == list(model.state_dict())
    assert compiled.eval() is compiled
    assert not model.training

    rows, activity = [[1.0, 2.0, 3.0, 4.0]], Activity()
    assert_close(compiled.encode(rows), model.encode(rows))
    assert activity.native_calls == 2
    assert type(compile_whole(model.layers)[:2]) is nn.Sequential


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_compiled_and_has_weights_of_its_own(duplicate):
    model, x = Net(), torch.randn(3, 4)
    twin, expected = duplicate(compile_whole(model)), model(x)
    nn.init.zeros_(model.layers[0].weight)
    activity = Activity()
    assert_close(twin(x), expected)
    assert activity.native_calls == 1


def test_decorators_on_functions_and_methods():
    class Scaled(Net):
        @firesteel.compile
        def forward(self, x):
            return super().forward(x, 3.0)

    x, model, activity = torch.randn(3, 4), Scaled(), Activity()
    assert_close(decorated(x, power=3), x**3)
    assert_close(model(x), model.layers(x) * 3)
    assert activity.native_calls == 2
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its documentation.")
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_compiled_forward_can_replace_the_modules_own():
    model, x = Net(), torch.randn(3, 4)
    expected = model(x)
    model.forward = compile_whole(model.forward)
    assert_close(model(x), expected)
    assert not runs_python(Net.forward, lambda: model(x))


def test_a_compiled_part_becomes_one_graph_with_the_whole():
    model, x = Net(), torch.randn(3, 4)
    inner = model.layers[0]
    model.layers[0] = compile_whole(inner)
    compiled, activity = compile_whole(model), Activity()
    compiled(x)
    assert (activity.graphs, activity.native_calls) == (1, 1)
    inner.bias = None
    assert_close(compiled(x), model.layers[1:](inner(x)))


def test_torch_compile_traces_through_it():
    x = torch.randn(3)
    outer = torch.compile(lambda x: decorated(x) + 1, backend="eager", fullgraph=True)
    assert_close(outer(x), x**2 + 1)


def test_options_are_keywords(prepared_bytes):
    model, x = nn.Linear(256, 256), torch.randn(16, 256)
    with torch.no_grad():
        frozen = compile_whole(model, freeze=True)
        assert_close(frozen(x), model(x))
        assert prepared_bytes() > 0
        model.weight.mul_(2)
        assert_close(frozen(x), model(x))
        before = firesteel.statistics().quantized_products
        assert_close(compile_whole(model, quantize="int8")(x), model(x), atol=0.1, rtol=0)
        assert firesteel.statistics().quantized_products == before + 1
        assert_close(compile_whole(model, check=True, dynamic=True)(x), model(x))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="frozen"):
        firesteel.compile(Net(), frozen=True)
    with pytest.raises(TypeError, match="dynamic"):
        firesteel.compile(Net(), dynamic="yes")
    with pytest.raises(TypeError, match="a module or a function"):
        firesteel.compile(Net)


def test_errors_are_eagers_and_the_next_call_works():
    compiled, table = compile_whole(lambda table, rows: table[rows] + 1), torch.randn(3, 2)
    with pytest.raises(IndexError):
        compiled(table, torch.tensor([7]))
    assert_close(compiled(table, torch.tensor([1])), table[1:2] + 1)
    with pytest.raises(IndexError):
        compiled(table, torch.tensor([7]))
    assert getattr.__name__ == "getattr"


def test_it_keeps_neither_the_model_nor_its_arguments():
    model, x = Net(), torch.randn(3, 4)
    compiled = compile_whole(lambda model, x: model(x))
    compiled(model, x)
    references = [weakref.ref(value) for value in (model, model.layers[0].weight, x)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_model_is_freed(in_place):
    model = Net()
    weight = weakref.ref(model.layers[0].weight)
    if in_place:
        model.forward = compile_whole(model.forward)
    else:
        model = compile_whole(model)
    model(torch.randn(3, 4))
    del model
    gc.collect()
    gc.collect()  # The first one frees the class of a compiled module.
    assert weight() is None


def test_a_capture_lets_go_without_a_collection():
    model = nn.Linear(4, 4)
    gc.disable()
    try:
        with torch.no_grad():
            compile_whole(model)(torch.randn(3, 4))
        torch.utils.swap_tensors(model.weight, nn.Parameter(torch.ones(4, 4)))
    finally:
        gc.enable()
    assert model.weight.sum() == 16


def test_threads_may_make_the_first_call_together():
    model, inputs, results = Net(), torch.randn(4, 3, 4), {}
    compiled, barrier = compile_whole(model), threading.Barrier(4)

    def work(i):
        barrier.wait()
        results[i] = [compiled(inputs[i].clone()) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i in range(4):
        assert_close(results[i], [model(inputs[i])] * 20)


def test_a_profiler_survives_a_capture():
    def after():
        pass

    with cProfile.Profile() as profile:
        compile_whole(torch.sin)(torch.randn(3))
        after()
    assert after.__code__ in [entry.code for entry in profile.getstats()]


def test_it_loads_neither_dynamo_nor_sympy():
    run_script("""
        import sys, torch, firesteel
        model = firesteel.compile(torch.nn.Linear(4, 4), dynamic=True, fullgraph=True)
        model(torch.randn(3, 4)).sum().backward()
        assert firesteel.statistics().native_calls == 2
        assert not {"torch._dynamo", "sympy"} & set(sys.modules)
    """)


def test_a_module_that_the_call_loads_gets_the_real_builtins(tmp_path, monkeypatch):
    (tmp_path / "loaded_late.py").write_text("KEPT = len, getattr, vars\nGAIN = 2\n")
    monkeypatch.syspath_prepend(tmp_path)

    def function(x):
        import loaded_late

        return x * loaded_late.GAIN

    compiled, x = compile_whole(function), torch.randn(3)
    assert_close(compiled(x), x * 2)
    loaded = sys.modules["loaded_late"]
    assert (len, getattr, vars) == loaded.KEPT
    loaded.GAIN = 3
    assert_close(compiled(x), x * 3)
