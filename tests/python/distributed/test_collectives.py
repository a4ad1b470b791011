"""Compiled code must make the collectives that eager makes: each once, and in eager's order.

This process is rank 0 of a group whose other rank is only pretended.
"""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from harness import Activity, compile_strictly
from torch._C._distributed_c10d import _create_work_from_future
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from training_harness import leaf

import firesteel


class LoggingGroup(dist.ProcessGroup):
    """The other rank's part follows the number of calls so far, so results show their order."""

    def __init__(self, _store, rank, size, _timeout):
        super().__init__(rank, size)
        self.log = []

    def getBackendName(self):
        return "logging"

    def setGroupName(self, name):
        self._name = name

    def getGroupName(self):
        return self._name

    def _note(self, name, tensor):
        self.log.append((name, tensor.numel()))
        return len(self.log)

    def _done(self, results):
        future = torch.futures.Future()
        future.set_result(results)
        return _create_work_from_future(future)

    def allreduce(self, tensors, _options=None):
        for tensor in tensors:
            tensor.data += self._note("all_reduce", tensor)
        return self._done(tensors)

    allreduce_coalesced = allreduce

    def broadcast(self, tensors, _options=None):
        tensors[0].data.fill_(self._note("broadcast", tensors[0]))
        return self._done(tensors)

    def allgather_into_tensor_coalesced(self, outputs, inputs, _options=None):
        for output, own in zip(outputs, inputs, strict=True):
            output.data.copy_(torch.cat([own, own + self._note("all_gather", own)]))
        return self._done(outputs)

    def reduce_scatter_tensor_coalesced(self, outputs, inputs, _options=None):
        for output, own in zip(outputs, inputs, strict=True):
            output.data.copy_(own.chunk(2)[0] + self._note("reduce_scatter", own))
        return self._done(outputs)

    def alltoall_base(self, output, own, *_):
        output.data.copy_(own[: len(output)] + self._note("all_to_all", own))
        return self._done([output])

    # Their names from PyTorch 2.13 on.
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base


@pytest.fixture(scope="module", autouse=True)
def group():
    dist.Backend.register_backend("logging", LoggingGroup, devices=["cpu"])
    dist.init_process_group("logging", store=dist.HashStore(), rank=0, world_size=2)
    yield dist.group.WORLD
    dist.destroy_process_group()


def total(x):
    return collectives.wait_tensor(collectives.all_reduce(x, "sum", dist.group.WORLD))


def outcome(function, args):
    log = dist.group.WORLD.log
    log.clear()
    args = [arg.detach().clone().requires_grad_(arg.requires_grad) for arg in args]
    results = [result + 0 for result in tree_leaves(function(*args))]
    log.append(("return", 0))
    if results[0].requires_grad:
        results[0].sum().backward()
    return list(log), results, args, [arg.grad for arg in args]


def check(function, *calls, native_calls=1, compiled=None, **settings):
    compiled = compiled or compile_strictly(function, **settings)
    for args in calls:
        expected_log, *expected = outcome(function, args)
        activity = Activity()
        log, *actual = outcome(compiled, args)
        assert len(log) > 1
        assert log == expected_log
        torch.testing.assert_close(actual, expected)
        assert activity.native_calls == native_calls
        assert not activity.fallbacks


def test_each_kind_is_a_step_of_one_native_call():
    def function(x):
        world = dist.group.WORLD
        gathered = collectives.all_gather_tensor(total(x.t() * 2), 0, world)
        scattered = collectives.reduce_scatter_tensor(gathered.sin(), "sum", 0, world)
        swapped = collectives.all_to_all_single(scattered.contiguous(), None, None, world)
        first, second = collectives.all_reduce_coalesced([swapped, x.long()], "max", world)
        return first + collectives.broadcast(second[0, 0].float(), 1, world), second + 1

    check(function, *[[torch.randn(n, 4)] for n in (3, 5, 6)], dynamic=True)


def test_a_collective_in_place_writes_its_argument():
    def function(x):
        dist.all_reduce(x[1])
        return x * 2

    check(function, [torch.randn(3, 4)])


def unused(x):
    total(x[0] * 2)
    total(x[:2].detach())
    return x.sin()


def repeated(x):
    return (total(x) * total(x)).sin()


def needed_in_another_order(x):
    first, second = total(x[0]), total(x.cos())
    return second.sin() * first


def of_a_constant(x):
    return x * total(torch.tensor([1.0, 2.0])).sum() + total(torch.zeros(4))


def of_nothing(x):
    return x * 2 + total(x[:0]).sum()


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "function", [unused, repeated, needed_in_another_order, of_a_constant, of_nothing]
)
def test_none_is_dropped_merged_or_moved(function, trains):
    calls = [[torch.randn(3, 4, requires_grad=trains)] for _ in range(2)]
    check(function, *calls, native_calls=1 + trains)


def test_each_pass_keeps_its_own():
    class Spread(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            # Only the backward pass needs the first, and only the forward pass feeds the second.
            ctx.save_for_backward(total(x[0]), x)
            return x * 2

        @staticmethod
        def backward(ctx, upstream):
            scale, x = ctx.saved_tensors
            early = total(x[:2])
            total(x[0, 0])
            return total(upstream * scale) + early.sum()

    check(lambda x: Spread.apply(x).sin(), [leaf(3, 4)], native_calls=2)


def test_a_checkpoint_keeps_the_result_rather_than_communicate_again():
    def function(x):
        return checkpoint(lambda y: total(y.detach().sin()).cos() * y, x, use_reentrant=False)

    x = leaf(3, 4)
    log, _, _, [gradient] = outcome(compile_strictly(function), [x])
    assert log == [("all_reduce", 12), ("return", 0)]
    torch.testing.assert_close(gradient, (x.sin() + 1).cos())


def test_a_collective_of_frozen_weights_runs_at_each_call():
    class Gathering(torch.nn.Linear):
        def forward(self, x):
            return x @ collectives.all_gather_tensor(self.weight * 2, 0, dist.group.WORLD).t()

    with torch.no_grad():
        check(Gathering(4, 8), *[[torch.randn(3, 4)]] * 3, freeze=True)


def test_a_loop_communicates_in_each_round_and_a_branch_only_if_taken(group):
    def function(x, flag):
        x = torch.cond(flag, lambda y: total(y[0]) + y, lambda y: y + 0, [x])
        step = lambda i, y: (i + 1, y + total(torch.ones(2)).sum())  # noqa: E731
        return torch.while_loop(lambda i, _: i < 3, step, [torch.tensor(0), x])[1]

    compiled, activity = compile_strictly(function), Activity()
    x = torch.randn(3, 4)
    log, [result], *_ = outcome(compiled, [x, torch.tensor(False)])
    assert log == [*3 * [("all_reduce", 2)], ("return", 0)]
    torch.testing.assert_close(result, x + 2 * (2 + 3 + 4))
    log, *_ = outcome(compiled, [x, torch.tensor(True)])
    assert log == [("all_reduce", 4), *3 * [("all_reduce", 2)], ("return", 0)]
    assert activity.native_calls == 2


@pytest.mark.parametrize("options", [{"check": True}, {"mode": "max-autotune"}])
def test_options_that_run_code_again_communicate_once(options):
    def function(x):
        return total(x * 2).sin()

    compiled = torch.compile(function, backend="firesteel", options=options | {"fallback": False})
    args = [torch.randn(3, 4)]
    torch.testing.assert_close(outcome(compiled, args)[1:], outcome(function, args)[1:])
    assert dist.group.WORLD.log == [("all_reduce", 12), ("return", 0)]
    assert outcome(compiled, args)[0] == dist.group.WORLD.log


@pytest.mark.filterwarnings("ignore:Firesteel compiled nothing")
@pytest.mark.parametrize("reduce", [total, dist.all_reduce])
def test_firesteel_compile_communicates_once_in_the_call_that_it_watches(reduce):
    layer = torch.nn.Linear(4, 4).requires_grad_(False)

    def function(x):
        y = layer(x)
        summed = reduce(y)
        return (y if summed is None else summed).sin()

    compiled, args = firesteel.compile(function, fallback=False), [torch.randn(3, 4)]
    assert outcome(compiled, args)[0] == outcome(function, args)[0]
    check(function, args, args, compiled=compiled)


def test_a_failure_of_the_group_reaches_the_caller(group, monkeypatch):
    def fail(*_):
        raise ConnectionError("the peer is gone")

    compiled, x = compile_strictly(lambda x: total(x * 2) + 1), torch.randn(3)
    with monkeypatch.context() as patch:
        patch.setattr(group, "_note", fail)
        with pytest.raises(ConnectionError, match="peer is gone"):
            compiled(x)
    torch.testing.assert_close(outcome(compiled, [x])[1], [x * 2 + 2])
