"""Faults raise and leave the process usable; threads, forks and dropped models do no harm."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from harness import Activity, assert_same, check, compile_strictly, run_script
from torch import nn

from firesteel import _core

LOOKUPS = {
    "index": lambda table, index: (table + 1)[index],
    "embedding": lambda table, index: F.embedding(index, table).sum(1),
    "index_select": lambda table, index: table.index_select(0, index) * 2,
    "gather": lambda table, index: table.gather(0, index[:, None].expand(-1, 8)),
    "take": lambda table, index: table[:, 0].take(index),
    "index_put": lambda table, index: table.index_put((index,), table[:1], accumulate=True),
    "index_add": lambda table, index: table[:, 0].index_add(0, index, index.float()),
    "scatter_add": lambda table, index: table[:, 0].scatter_add(0, index, index.float()),
    "scatter_reduce": lambda table, index: table[:, 0].scatter_reduce(
        0, index, index * 1.0, "amax"
    ),
    "one_hot": lambda table, index: F.one_hot(index, len(table)),
    "cross_entropy": lambda table, index: F.cross_entropy(table.t()[:1].expand(4096, -1), index),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_bad_index_raises_as_in_eager_and_the_next_call_works(name):
    torch.set_num_threads(3)
    table, good = torch.randint(9, (50, 64)).float(), torch.randint(50, (4096,))
    calls = [(table, good)]
    for position, bad in ((4095, 50), (0, -51), (2000, -1), (77, 2**40)):
        calls += [(table, good.index_fill(0, torch.tensor(position), bad)), (table, good)]
    check(LOOKUPS[name], *calls, graphs=1, tolerance=1e-4)


def test_the_error_for_a_bad_index_names_the_line():
    compiled = compile_strictly(LOOKUPS["embedding"])
    with pytest.raises(IndexError, match=r"test_robustness\.py:\d+"):
        compiled(torch.randn(3, 4), torch.tensor([3]))


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero(divide):
    torch.set_num_threads(3)
    a, good = torch.randint(-99, 99, (100_003,)), torch.randint(1, 9, (100_003,))
    bad = good.index_fill(0, torch.tensor(100_002), 0)
    check(lambda x, y: divide(x, y), (a, good), (a, bad), (a, good), graphs=1)


@pytest.mark.parametrize(
    "function",
    [lambda x, n: x[:1].expand(n, n) + 1, lambda x, n: (x[:1] + torch.arange(n * n)).sort()[0][:2]],
    ids=["output", "intermediate"],
)
def test_a_failed_allocation_raises(function):
    activity, compiled, x = Activity(), compile_strictly(function, dynamic=True), torch.randn(2)
    assert_same(compiled(x, 3), function(x, 3))
    with pytest.raises(RuntimeError, match="allocate"):
        compiled(x, 2**25)
    assert_same(compiled(x, 4), function(x, 4))
    assert activity.graphs == 1


@pytest.mark.parametrize("offset", [0, 500])
def test_a_tensor_whose_memory_was_taken_away(offset):
    compiled, x = compile_strictly(lambda y: y + 1), torch.randn(1000)[offset:]
    compiled(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="no memory"):
        compiled(x)


@pytest.mark.parametrize("freeze", [False, True])
def test_calls_from_many_threads(freeze):
    models = [nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 32)) for _ in range(3)]
    for model in models:
        model.requires_grad_(False)
    # With `dynamic` or `fullgraph`, PyTorch 2.11's threads race over Dynamo's global settings.
    compiled = [compile_strictly(model, freeze=freeze, fullgraph=False) for model in models]
    example = torch.randn(9, 64)
    torch._dynamo.mark_dynamic(example, 0)
    compiled[0](example)
    activity = Activity()

    def call(number):
        x = torch.randn(2 + number, 64)
        assert_same(compiled[number % 3](x), models[number % 3](x), 1e-4)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(240)))
    assert activity.native_calls == 240


def test_a_fault_in_one_thread_is_not_seen_by_another():
    compiled, table = compile_strictly(LOOKUPS["index"], fullgraph=False), torch.randn(50, 64)
    compiled(table, torch.zeros(2048, dtype=torch.int64))

    def fails(number):
        try:
            compiled(table, torch.full((2048,), 50 if number % 2 else 49))
        except IndexError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fails, range(100))) == [False, True] * 50


def test_other_python_threads_run_during_a_call():
    compiled, x = compile_strictly(lambda y: (y @ y).tanh() @ y), torch.randn(512, 512)
    compiled(x)
    activity, go, seen = Activity(), threading.Event(), []
    watcher = threading.Thread(target=lambda: go.wait() and seen.append(activity.native_calls))
    interval = sys.getswitchinterval()
    # Now the watcher runs only if this thread gives the GIL up of its own accord.
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        go.set()
        while not seen and activity.native_calls < 100:
            compiled(x)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


def test_the_number_of_threads_is_pytorchs_and_a_forked_worker_does_not_hang():
    script = """
        import os, torch, firesteel

        def function(x):
            return (x @ x).sin().sum(0)

        def threads_after_a_call(count):
            torch.set_num_threads(count)
            before = len(os.listdir("/proc/self/task"))
            compiled(x)
            return len(os.listdir("/proc/self/task")) - before

        class Results(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                before = firesteel.statistics().native_calls
                results = compiled(x), compiled(x[: 64 + index, : 64 + index])
                assert firesteel.statistics().native_calls == before + 2
                return results

        torch.set_num_threads(1)
        compiled = torch.compile(function, backend="firesteel", options={"fallback": False})
        x = torch.rand(256, 256) / 16
        compiled(x)
        assert threads_after_a_call(1) == 0
        assert threads_after_a_call(3) == 2
        loader = torch.utils.data.DataLoader(
            Results(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=300
        )
        for index, (whole, part) in enumerate(loader):
            torch.testing.assert_close(whole, function(x))
            torch.testing.assert_close(part, function(x[: 64 + index, : 64 + index]))
    """
    run_script(script)


def test_dropping_a_compiled_function_frees_its_code(monkeypatch):
    programs, make_call = [], _core.NativeCall

    def watched(*arguments):
        compiled = make_call(*arguments)
        programs.append(weakref.ref(compiled))
        return compiled

    monkeypatch.setattr(_core, "NativeCall", watched)
    model = nn.Linear(32, 32)
    check(model, (torch.randn(16, 32),), freeze=True)
    assert [program() is not None for program in programs] == [True]
    torch.compiler.reset()
    gc.collect()
    assert programs[0]() is None


def test_a_call_keeps_no_tensor_alive():
    compiled, x = compile_strictly(lambda y: y.exp() + 1), torch.randn(8)
    compiled(torch.randn(8))
    references = [weakref.ref(x), weakref.ref(compiled(x))]
    del x
    assert [reference() for reference in references] == [None, None]


def available_bytes():
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(lines["MemAvailable"].split()[0]) * 1024


@pytest.mark.skipif(available_bytes() < 6 * 2**30, reason="needs 6 GB of free memory")
@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.long), True])
def test_more_than_two_billion_elements(dynamic):
    def function(x, index):
        x.add_(1)
        return x[index], x.view(-1, 2**16)[:, -1] * 2, x.argmax(), x[-(2**16) :].flip(0)[:2]

    activity, size = Activity(), 2**31 + 2**17
    x, index = torch.zeros(size, dtype=torch.uint8), torch.tensor([5, 2**31 + 9, -1])
    x[index] = torch.tensor([1, 7, 3], dtype=torch.uint8)
    picked, column, largest, tail = compile_strictly(function, dynamic=dynamic)(x, index)
    assert (picked.tolist(), int(largest), tail.tolist()) == ([2, 8, 4], 2**31 + 9, [4, 1])
    assert column.tolist() == [2] * (size // 2**16 - 1) + [8]
    assert x.min() == 1
    assert activity.native_calls == 1
