"""What must hold of compiled code on a GPU. The reference is eager PyTorch on the CPU.

    python tests/python/cuda/checks.py [NAME...]

They run on a real GPU, and on the test double, which can also tell what the driver was asked. They
need no pytest, as a borrowed machine may have none.
"""

import copy
import functools
import itertools
import sys
import threading
import time
import traceback
import warnings
from contextlib import contextmanager, redirect_stdout
from unittest import TestCase

import double
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

import firesteel
from benchmarks import small_models, workload

CHECKS = {}
raises = TestCase().assertRaisesRegex


def check(function):
    CHECKS[function.__name__] = function
    return function


def check_on_double(function):
    return check(function) if double.IS_LOADED else function


def compiled(function, dynamic=None, **options):
    options = {"device": "cuda", "fallback": False} | options
    return torch.compile(
        function, backend="firesteel", fullgraph=True, dynamic=dynamic, options=options
    )


def captured(function):
    return firesteel.compile(function, fullgraph=True, device="cuda", fallback=False)


def on_gpu(value, device="cuda"):
    def move(tensor):
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    if isinstance(value, nn.Module):
        return copy.deepcopy(value).to(device)
    return tree_map_only(torch.Tensor, move, value)


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, check_device=False, check_stride=False
    )


def agrees(function, *args, tolerance=1e-4, **options):
    """In its results, and in the gradients of the arguments that require them."""
    moved = on_gpu(args)
    actual, expected = compiled(function, **options)(*moved), function(*args)
    assert all(tensor.is_cuda for tensor in tree_leaves(actual))
    assert_close(actual, expected, tolerance)
    if any(arg.requires_grad for arg in args):
        upstream = torch.randn_like(expected)
        actual.backward(upstream.cuda())
        expected.backward(upstream)
        assert_close([arg.grad for arg in moved], [arg.grad for arg in args], tolerance)


@contextmanager
def calling(function, times):
    """On the double, the block must call one of NVIDIA's functions so often."""
    before = double.count(function) if double.IS_LOADED else None
    yield
    assert before is None or double.count(function) - before == times, function


@contextmanager
def setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def several_steps(x):
    for _ in range(2):
        x = (x - x.mean(0)).softmax(1).cumsum(0)
    return x


@check
def sizes_may_change():
    function = compiled(lambda x, bias: functional.gelu(x + bias).softmax(-1), dynamic=True)
    graphs = firesteel.statistics().graphs
    for rows, columns in ((5, 37), (19, 8), (2, 130)):
        x, bias = torch.randn(rows, columns), torch.randn(columns)
        assert_close(function(x.cuda(), bias.cuda()), functional.gelu(x + bias).softmax(-1))
    assert firesteel.statistics().graphs == graphs + 1
    agrees(lambda x: x.sum(0) + 1, torch.randn(0, 3))


@check
def views_may_start_anywhere():
    def step(written, read):
        return written.add_(read).sum()

    function = compiled(step)
    for start in (0, 1, 2):
        memory, other = torch.randn(6, 12), torch.randn(40)
        moved = memory.cuda()
        actual = function(moved[:, start : start + 6], other.cuda()[start : start + 6])
        assert_close(actual, step(memory[:, start : start + 6], other[start : start + 6]))
        assert_close(moved, memory)


@check
def a_bad_index_raises_and_the_next_call_works():
    def look_up(table, rows, divisors):
        return several_steps(functional.embedding(rows // divisors, table))

    table, rows, ones = torch.randn(7, 9), torch.tensor([0, 6, 3]), torch.tensor([1, 1, 1])
    function, moved = compiled(look_up), table.cuda()
    for _ in range(2):
        with raises(IndexError, "out of range"):
            function(moved, (rows + 1).cuda(), ones.cuda())
        with raises(RuntimeError, "ZeroDivisionError"):
            function(moved, rows.cuda(), (ones - 1).cuda())
        assert_close(function(moved, rows.cuda(), ones.cuda()), look_up(table, rows, ones))


@check_on_double
def a_call_waits_only_for_steps_that_can_fault():
    x, rows = torch.randn(7, 9).cuda(), torch.tensor([0, 6, 3]).cuda()
    for function in (lambda x, _: x + 1, lambda x, rows: x[rows].cumsum(0).cumsum(1)):
        compiled(function)(x, rows)
        assert double.waiting(torch.cuda.current_stream()) > 0
        torch.cuda.synchronize()


@check
def replays_read_new_values_and_overwrite_no_result():
    function, given = compiled(several_steps), torch.empty(6, 5, device="cuda")
    examples = [torch.randn(6, 5) for _ in range(10)]
    with calling("cuGraphInstantiateWithFlags", 1), calling("cuGraphLaunch", 8):
        for x in examples:
            assert_close(function(given.copy_(x)).cpu(), several_steps(x))
    kept = [function(given.copy_(x)) for x in examples]
    assert_close(kept, list(map(several_steps, examples)))


@check
def a_fault_in_a_replay_raises():
    def look_up(table, rows):
        return several_steps(several_steps(table)[rows])

    table, rows = torch.randn(4, 5), torch.tensor([0, 3, 1])
    function, moved = compiled(look_up), on_gpu((table, rows))
    with calling("cuGraphInstantiateWithFlags", 2):
        for _ in range(4):
            function(*moved)
        moved[1].fill_(4)
        with raises(IndexError, "out of"):
            function(*moved)
        moved[1].copy_(rows)
        assert_close(function(*moved), look_up(table, rows))


@check_on_double
def a_spoilt_capture_costs_only_the_graph():
    function, x = compiled(several_steps), torch.randn(6, 5)
    moved = x.cuda()
    with double.told("spoilt_capture"), calling("cuGraphLaunch", 0):
        for _ in range(5):
            assert_close(function(moved).cpu(), several_steps(x))


@check
def the_caller_may_capture_a_call():
    def look_up(table, rows):
        return several_steps(table[rows])

    table, rows = torch.randn(4, 5), torch.tensor([0, 3, 1])
    function, moved, graph = compiled(look_up), on_gpu((table, rows)), torch.cuda.CUDAGraph()
    function(*moved)
    with torch.cuda.graph(graph):
        result = function(*moved)
    moved[1].fill_(9)
    graph.replay()
    torch.cuda.synchronize()
    moved[1].copy_(rows)
    with raises(IndexError, "out of"):
        function(*moved)

    del function
    torch.compiler.reset()
    agrees(torch.sin, table)  # This frees the code that is no longer in use.
    moved[0].mul_(2)
    graph.replay()
    assert_close(result, look_up(table * 2, rows))


@check
def work_goes_to_the_current_stream():
    first, second = compiled(torch.exp), compiled(several_steps)
    x, side = torch.randn(6, 5), torch.cuda.Stream()
    moved = x.cuda()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(5):
            result = second(first(moved))
        assert not double.IS_LOADED or double.waiting(torch.cuda.default_stream()) == 0
        assert_close(result.cpu(), several_steps(x.exp()))


@check
def threads_may_call_at_once():
    def look_up(table, rows):
        return several_steps(table[rows])

    table, function, outcomes = torch.randn(4, 5), compiled(look_up), {}
    moved = table.cuda()
    function(moved, torch.tensor([0, 1]).cuda())

    def call(row):
        with torch.cuda.stream(torch.cuda.Stream()):
            for turn in range(5):
                try:
                    outcomes[row, turn] = function(moved, torch.tensor([0, row]).cuda()).cpu()
                except IndexError:
                    outcomes[row, turn] = None

    threads = [threading.Thread(target=call, args=(row,)) for row in (2, 3, 4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(outcomes) == 15
    for (row, _), result in outcomes.items():
        assert_close(result, None if row == 4 else look_up(table, torch.tensor([0, row])))


@check
def a_graph_may_span_devices():
    last = torch.device("cuda", torch.cuda.device_count() - 1)

    def spread(x, scales, first, second):
        scales = scales.sigmoid()
        y = (x * scales[1] + torch.tensor([1.0, 2.0, 3.0], device=first))[torch.arange(2) * 2]
        z = (y.to(second) + scales.to(second)).tanh()
        return z, z.cpu().sum(0) * scales

    x, scales, cpu = leaf(4, 3), leaf(3), torch.device("cpu")
    moved, twin = on_gpu(x), copy.deepcopy(scales)
    expected = spread(x, scales, cpu, cpu)
    expected[1].sum().backward()
    for records in (False, True):
        with torch.set_grad_enabled(records):
            actual = compiled(spread)(moved, twin, moved.device, last)
        assert [result.device for result in actual] == [last, cpu]
        assert_close(actual, expected)
    actual[1].sum().backward()
    assert_close((moved.grad, twin.grad), (x.grad, scales.grad))
    assert torch.cuda.current_device() == 0


@check
def numbers_may_come_from_the_cpu():
    function, x, scale = compiled(lambda x, a, b: (x * a + b).sin()), leaf(5), leaf()
    moved, twin = on_gpu(x), copy.deepcopy(scale)
    for number in (0.5, 1.5, -2.25):
        actual, expected = function(moved, twin, number), (x * scale + number).sin()
        torch.autograd.backward([actual.sum(), expected.sum()])
        assert_close((actual, moved.grad, twin.grad), (expected, x.grad, scale.grad))


@check
def both_routes_give_gradients():
    def block(x, weight, gain):
        return functional.layer_norm(functional.gelu(x @ weight), (12,), gain).log_softmax(-1)

    for autodiff in ("firesteel", "torch"):
        agrees(block, leaf(5, 7), leaf(7, 12), leaf(12), autodiff=autodiff)
        torch.compiler.reset()


@check
def random_numbers_follow_the_gpus_generator():
    function, x = compiled(lambda x: functional.dropout(x, 0.25)), on_gpu(torch.ones(2000))
    function(x)
    on_cpu = torch.get_rng_state()
    torch.cuda.manual_seed(1)
    first, second = function(x).cpu(), function(x).cpu()
    torch.cuda.manual_seed(1)
    assert torch.equal(function(x).cpu(), first)
    assert not torch.equal(first, second)
    assert 400 < (first == 0).sum() < 600
    assert torch.equal(torch.get_rng_state(), on_cpu)


@check
def autocast_casts_as_in_eager():
    def block(x, weight):
        y = functional.linear(x, weight)
        return y, y.softmax(-1), torch.einsum("ij,kj->ik", x, weight), y.sum(), y * 2

    def inside(x, weight):
        with torch.autocast("cuda", torch.bfloat16):
            results = block(x, weight)
        return *results, x @ weight.T

    moved = on_gpu((leaf(6, 16), leaf(8, 16)))
    assert_close(compiled(inside)(*moved), inside(*moved), 3e-2)
    with torch.autocast("cuda", torch.float16):
        actual, expected = compiled(block)(*moved), block(*moved)
        assert_close(captured(block)(*moved), expected, 1e-2)
    assert [y.dtype for y in actual[:2]] == [torch.float16, torch.float32]
    assert_close(actual, expected, 1e-2)
    ours, theirs = (torch.autograd.grad(results[3], moved) for results in (actual, expected))
    assert_close(ours, theirs, 1e-2)


def small_integers(*shape, dtype=torch.float32):
    """Their products and sums are exact."""
    return torch.randint(-1, 2, shape).to(dtype)


# Large enough for a library, on the last device. The double's is very small.
SIDE = 104 if double.IS_LOADED else 416


def with_libraries(function):
    @functools.wraps(function)
    def on_last_device():
        with torch.cuda.device(torch.cuda.device_count() - 1):
            function()

    return on_last_device


@check
@with_libraries
def large_products_go_to_cublaslt():
    n, wide = SIDE, 3 * SIDE
    cases = [
        (
            lambda *args: functional.linear(*args).relu(),
            [(3, n, wide), (wide + 8, wide), (wide + 8,)],
            torch.bfloat16,
        ),
        (lambda a, b: (a.T @ b).T.contiguous(), [(n, n), (n, n + 3)], torch.float32),
        (lambda a, b: a[:, 1:, 3:] @ b.mT, [(2, n + 1, n + 3), (2, n - 8, n)], torch.float32),
        (torch.addmm, [(n, n + 8), (n, n), (n, n + 8)], torch.float64),
    ]
    for function, shapes, dtype in cases:
        operands = [small_integers(*shape, dtype=dtype) for shape in shapes]
        with calling("cublasLtMatmul", 1):
            agrees(lambda *args, f=function: f(*args), *operands, tolerance=0, dynamic=False)


@check
@with_libraries
def large_convolutions_go_to_cudnn():
    def grouped(image, filters, bias):
        return functional.conv2d(image, filters, bias, (1, 2), padding=(1, 2), groups=2).relu()

    n = SIDE
    cases = [
        (grouped, [(2, n // 2, 7, 12), (n, n // 4, 3, 3), (n,)], torch.float32),
        (
            lambda x, w: functional.conv1d(x, w, dilation=2),
            [(1, n, n), (n, n, 3)],
            torch.float32,
        ),
        (
            lambda x, w: functional.conv2d(x, w, padding=1).relu(),
            [(1, 40, n // 6, 20), (3 * n, 40, 3, 3)],
            torch.bfloat16,
        ),
    ]
    for function, shapes, dtype in cases:
        operands = [small_integers(*shape, dtype=dtype) for shape in shapes]
        with calling("cudnnConvolutionForward", 1):
            agrees(function, *operands, tolerance=1e-3)


@check
@with_libraries
def tf32_follows_pytorchs_switches():
    almost_one = 1 + 2**-14
    a, identity = torch.full((SIDE, SIDE), almost_one).cuda(), torch.eye(SIDE).cuda()
    image = torch.full((1, SIDE, 10, 10), almost_one).cuda()
    filters = functional.pad(torch.eye(SIDE)[:, :, None, None], (1, 1, 1, 1)).cuda()
    cases = [
        (torch.backends.cuda.matmul, False, lambda a, b: a @ b, (a, identity)),
        (torch.backends.cudnn, True, lambda x, w: functional.conv2d(x, w), (image, filters)),
    ]
    for switch, default, function, args in cases:
        for allowed in (default, not default):
            with setting(switch, "allow_tf32", allowed):
                largest = compiled(function)(*args).cpu().max().item()
            if double.IS_LOADED:
                assert largest == (1 if allowed else almost_one)
            else:  # A library need not round where it may, and its transforms round a little.
                assert abs(largest - almost_one) < (1e-3 if allowed else 1e-5)


@check_on_double
@with_libraries
def generated_kernels_stand_in_for_a_library():
    for word in ("no_algorithm", "late_refusal"):
        asking = calling("cublasLtMatmulAlgoGetHeuristic", 1)
        with double.told(word), asking, calling("cublasLtMatmul", 0):
            agrees(lambda a, b: a @ b, *small_integers(2, SIDE, SIDE), tolerance=0)
        torch.compiler.reset()


@check
def sparse_weights_go_to_cusparselt():
    from torch.sparse import SparseSemiStructuredTensorCUSPARSELT as Sparse

    layer, x = nn.Linear(64, 32).half(), torch.randn(16, 64).half()
    layer.weight.data *= torch.tensor([1, 0, 0, 1]).repeat(16)
    sparse = on_gpu(layer)
    with double.multiplying_sparse() if double.IS_LOADED else warnings.catch_warnings() as calls:
        sparse.weight = nn.Parameter(Sparse.from_dense(sparse.weight.detach()))
        with torch.no_grad():
            actual = compiled(lambda x: sparse(x.sin()).relu())(x.cuda())
            assert_close(actual, layer(x.sin()).relu(), 1e-2)
    assert not double.IS_LOADED or len(calls) == 1


@check
def frozen_weights_are_read_where_they_lie():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    moved, x = on_gpu(model), torch.randn(1, 3, 5, 5)
    function = compiled(moved, freeze=True)
    with torch.no_grad():
        for _ in range(2):
            assert_close(function(x.cuda()), model(x), 1e-2)
            for owner in (model, moved):
                owner[0].weight.data[1] += 1


@check
def python_takes_branches_and_reads_numbers():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        count = (y > 0).sum().item()
        return torch.complex(y, x).exp().abs() * count

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        agrees(function, torch.randn(4, 3))


@check
def a_fallback_runs_between_native_calls():
    def function(x):
        return torch.nonzero(x.sin() > 0).float().cos() + x.cumsum(0).kthvalue(2).values.sum()

    before = firesteel.statistics()
    with (
        warnings.catch_warnings(),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
    ):
        warnings.filterwarnings("ignore", "Firesteel falls back")
        agrees(function, torch.randn(4, 3), fallback=True)
    assert firesteel.statistics().native_calls >= before.native_calls + 2


@check
def the_option_check_and_explain_work():
    agrees(lambda x: several_steps(x + torch.tensor(2.0)), leaf(4, 5), check=True)
    with redirect_stdout(None):
        report = firesteel.explain(
            several_steps, torch.randn(4, 5).cuda(), options={"device": "cuda"}, runs=1
        )
    assert "sm_" in str(report)


@check
def firesteel_compile_trains_a_network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(2), nn.Linear(9, 2)
    model = nn.Sequential(*layers)
    moved = on_gpu(model)
    function, graphs = captured(moved), firesteel.statistics().graphs
    for batch in (2, 3, 5):
        x = torch.randn(batch, 3, 5, 5)
        actual, expected = function(x.cuda()), model(x)
        torch.autograd.backward([actual.square().sum(), expected.square().sum()])
        assert_close((actual, moved.state_dict()), (expected, model.state_dict()))
    assert_close(*[[p.grad for p in owner.parameters()] for owner in (moved, model)], 1e-3)
    assert firesteel.statistics().graphs == graphs + 2


@check
def firesteel_compile_minds_the_device():
    def step(x):
        scales = torch.tensor([1.0, 2.0], device=x.device)
        return (x.sin() * scales).cpu() + 1, functional.dropout(x.repeat(50, 1))

    function, x = captured(step), torch.randn(3, 2)
    for device in ("cuda:0", "cpu", f"cuda:{torch.cuda.device_count() - 1}"):
        results = []
        for _ in range(2):  # The capture must not have used up any random numbers.
            torch.manual_seed(1)
            results.append(function(x.to(device)))
        assert [y.device for y in results[0]] == [torch.device("cpu"), torch.device(device)]
        assert_close(results[0], results[1])
        assert_close(results[0][0], step(x)[0])


@check_on_double
def nothing_runs_on_a_gpu_unless_asked():
    x = torch.randn(5)
    with calling("cuLaunchKernel", 0), warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        assert_close(torch.compile(lambda x: x.sin(), backend="firesteel")(x.cuda()), x.sin())
    assert any('"device": "cuda"' in str(notice.message) for notice in notices)
    agrees(torch.cos, x)


def check_model(name):
    """In its results and the gradients of its weights, with a tensor of its own for each result."""
    on_cpu = workload.build(small_models.MODELS[name])
    moved = workload.Workload(on_gpu(on_cpu.model), *on_gpu((on_cpu.args, on_cpu.kwargs)))
    function, expected = compiled(moved.model), on_cpu.run()
    workload.require_meaningful(expected)

    def gradients(model, of):
        first = workload.tensors_in(model(*of.args, **of.kwargs))[0]
        upstream = torch.randn(first.shape, generator=torch.Generator().manual_seed(0))
        first.backward(upstream.to(first.device))
        found = [p.grad.cpu().flatten() for p in of.model.parameters() if p.grad is not None]
        return [torch.cat(found)]

    with setting(torch.backends.cudnn, "allow_tf32", False):
        actual = [tensor.cpu() for tensor in moved.run(function)]
        assert workload.relative_error(actual, expected) < workload.TOLERANCE
        error = workload.relative_error(gradients(function, moved), gradients(on_cpu.model, on_cpu))
        assert error < 10 * workload.TOLERANCE, error


MODEL_CHECKS = {name: lambda name=name: check_model(name) for name in small_models.MODELS}


def main(names):
    if double.IS_LOADED:
        double.install()
    failures = 0
    for name in itertools.chain.from_iterable(
        {"all": CHECKS, "models": MODEL_CHECKS}.get(name, [name]) for name in names or ["all"]
    ):
        torch.compiler.reset()
        torch.manual_seed(0)
        start, calls = time.process_time(), firesteel.statistics().native_calls
        try:
            (CHECKS | MODEL_CHECKS)[name]()
            torch.cuda.synchronize()
            assert firesteel.statistics().native_calls > calls, "no compiled code ran"
            assert not (double.IS_LOADED and double.take_misuses()), "the double saw a misuse"
            print(f"passed  {name} ({time.process_time() - start:.1f} s)", flush=True)
        except Exception:
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(min(main(sys.argv[1:]), 1))
