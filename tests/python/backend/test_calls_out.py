"""A fallback that only reads is a step of the native call."""

import pytest
import torch
from harness import Activity, assert_same, check, compile_strictly

pytestmark = pytest.mark.filterwarnings("ignore:Firesteel falls back")
FALLBACKS = {"firesteel_tests.visit.default"}

visitors = []


@torch.library.custom_op("firesteel_tests::visit", mutates_args=())
def visit(x: torch.Tensor, scale: float = 1.0, shift: int = 0) -> torch.Tensor:
    visitors[-1](x)
    return x * scale + shift


visit.register_fake(lambda x, scale=1.0, shift=0: x * scale + shift)


@pytest.fixture
def seen():
    tensors = []
    visitors.append(tensors.append)
    yield tensors
    visitors.clear()


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_one_native_call(seen, dynamic):
    def function(x):
        y = visit(x.sin().permute(2, 0, 1), 0.5, x.shape[0])
        return y, visit(y[1:, :, ::2]).cumsum(0), visit(x.sum().expand(2, 3))

    activity = Activity()
    check(function, (torch.randn(3, 4, 5),), dynamic=dynamic, fallbacks=FALLBACKS)
    assert activity.native_calls == 1
    assert seen[3].stride() == seen[0].stride() == (1, 20, 5)


def test_the_callee_may_keep_its_arguments_and_gets_inputs_uncopied(seen):
    def function(x, weight):
        return visit(x.exp()) + visit(weight) + visit(weight.t()).t()

    compiled, weight = compile_strictly(function, fallback=True), torch.randn(3, 3)
    for value in (0.0, 1.0):
        compiled(torch.full((3, 3), value), weight)
    assert_same(seen[0], torch.ones(3, 3))
    assert seen[1] is weight
    assert seen[2].data_ptr() == weight.data_ptr()


def test_effects_keep_their_order_and_see_the_writes_before_them(seen):
    def function(x):
        for _ in range(3):
            visit(x.add_(1))
        visit(x)
        return x * 2

    compile_strictly(function, fallback=True)(torch.zeros(1))
    assert [tensor.item() for tensor in seen] == [1, 2, 3, 3]


def test_random_numbers_follow_a_callee_that_seeds(seen):
    visitors.append(lambda _: torch.manual_seed(5))
    compiled = compile_strictly(lambda x: visit(x + 1) + torch.rand(4), fallback=True)
    assert_same(compiled(torch.zeros(4)), (torch.manual_seed(1), compiled(torch.zeros(4)))[1])


def test_an_exception_arrives_unchanged_and_the_next_call_works(seen):
    error = KeyError("mine")

    def fail(_):
        raise error

    compiled = compile_strictly(lambda x: visit(x + 1) * 2, fallback=True)
    visitors.append(fail)
    with pytest.raises(KeyError) as raised:
        compiled(torch.ones(2))
    assert raised.value is error
    assert torch.is_grad_enabled()
    visitors.pop()
    assert compiled(torch.ones(2)).tolist() == [4, 4]


def test_the_callee_may_call_the_same_compiled_code(seen):
    def function(x):
        y = x.cumsum(0)
        return visit(y - 1) + y

    def runner(module, inputs):
        runs.append(torch._dynamo.lookup_backend("firesteel")(module, inputs))
        return runs[0]

    def descend(y):
        if y[0] > 0:
            seen.append(runs[0](y)[0])

    runs = []
    visitors.append(descend)
    result = torch.compile(function, backend=runner)(torch.tensor([3.0, 0.0]))
    assert [t.tolist() for t in (*seen, result)] == [[1, 7], [3, 7], [5, 5]]


def test_sizes_from_data_and_complex_numbers_cross(seen):
    def function(x):
        chosen = x[x > 0]
        return visit(torch.complex(chosen, -chosen).conj(), 0.5, chosen.shape[0]).abs()

    activity = Activity()
    check(function, (torch.randn(9),), (-torch.ones(9),), fallbacks=FALLBACKS)
    assert activity.native_calls == 2


def test_the_disk_cache_keeps_no_callee(seen):
    for scale in (2.0, 3.0):
        torch.compiler.reset()
        check(lambda x, s=scale: visit(x + 1, s) + 1, (torch.randn(3),), fallbacks=FALLBACKS)
