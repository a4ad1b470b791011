"""Exported programs with cond, while_loop, scan, map and associative_scan."""

import copy

import pytest
import torch
from exporting import assert_same, check, rewrite, save
from harness import needs_torch
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows

import firesteel

DYNAMIC = torch.export.Dim.DYNAMIC
LONG = pytest.mark.long
BOTH_FORMS = pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=LONG)])


def check_against(folder, function, reference, *calls, **options):
    """Eager runs these operators through Dynamo, which is slow. So `reference` has plain loops."""
    program = firesteel.load(save(folder / "model.pt2", function, calls[0], **options))
    for args in calls:
        assert_same(program(*args), reference(*args), 1e-4)


def sequences(*lengths):
    return [(torch.randn(length, 3),) for length in lengths]


@BOTH_FORMS
def test_a_while_loop_that_indexes_and_branches(tmp_path, decompose):
    def model(x):
        def body(step, total):
            row = x[step.item()]
            return step + 1, torch.cond(row[0] > 0, torch.add, torch.mul, (total, row))

        def goes_on(step, total):
            return (step < x.shape[0]) & (total.abs().sum() < 9)

        steps, total = while_loop(goes_on, body, (torch.tensor(0), x[0] * 2))
        return x[: steps.item()] + total

    def reference(x):
        steps, total = 0, x[0] * 2
        while steps < len(x) and total.abs().sum() < 9:
            total = total + x[steps] if x[steps, 0] > 0 else total * x[steps]
            steps += 1
        return x[:steps] + total

    calls = [*sequences(5, 1, 2, 30, 31), (torch.full((4, 3), 9.0),)]
    check_against(tmp_path, model, reference, *calls, sizes=({0: DYNAMIC},), decompose=decompose)


@BOTH_FORMS
@needs_torch("2.14", "a pointwise associative scan needs a GPU")
def test_scans_and_maps_of_any_length(tmp_path, decompose):
    def model(x):
        weights = x.t() @ x / 9
        last, all_rows = scan(
            lambda h, row: ((weights @ h + row).tanh(), h * row), torch.ones(3), x, reverse=True
        )
        mapped = map_rows(lambda row, h: (row * h).sum(), all_rows, last)
        return last, mapped, associative_scan(torch.maximum, x, 0)

    def reference(x):
        weights, last, all_rows = x.t() @ x / 9, torch.ones(3), []
        for row in x.flip(0):
            all_rows.insert(0, last * row)
            last = (weights @ last + row).tanh()
        return last, torch.stack(all_rows) @ last, x.cummax(0).values

    calls = sequences(5, 1, 2, 12)
    check_against(tmp_path, model, reference, *calls, sizes=({0: DYNAMIC},), decompose=decompose)


@LONG
@pytest.mark.parametrize("decompose", [False, True])
def test_nested_loops_with_sizes_from_data(tmp_path, decompose):
    def halve(row):
        return while_loop(lambda y: y[y > 0].sum() > 0.1, lambda y: (y / 2,), (row * 1,))[0]

    def model(x):
        return map_rows(halve, x)

    def reference(x):
        halved = x.clone()
        for row in halved:
            while row[row > 0].sum() > 0.1:
                row /= 2
        return halved

    calls = [*sequences(6, 20), (torch.eye(3),)]
    check_against(tmp_path, model, reference, *calls, sizes=({0: DYNAMIC},), decompose=decompose)


@LONG
@pytest.mark.parametrize("decompose", [False, True])
def test_integers_are_carried(tmp_path, decompose):
    def model(x):
        limit = x.shape[0]
        small, large = while_loop(lambda a, b: b < limit, lambda a, b: (b, a + b), (1, 2))
        return x[:small], torch.ones(large), large

    def reference(x):
        small, large = 1, 2
        while large < len(x):
            small, large = large, small + large
        return x[:small], torch.ones(large), large

    calls = sequences(6, 2, 40)
    check_against(tmp_path, model, reference, *calls, sizes=({0: DYNAMIC},), decompose=decompose)


@LONG
@pytest.mark.parametrize("decompose", [False, True])
def test_branches_of_different_sizes(tmp_path, decompose):
    def model(x):
        y = torch.cond(x.sum() > 0, lambda x: x[x[:, 0] > 0], lambda x: x.repeat(2, 2), (x,))
        return y.flatten().cumsum(0), y.shape[1]

    calls = [(sign * x,) for (x,) in sequences(6, 2, 9) for sign in (1, -1)]
    check(tmp_path, model, *calls, sizes=({0: DYNAMIC},), decompose=decompose)


@LONG
@pytest.mark.parametrize("mode", ["pointwise", "generic"])
@pytest.mark.parametrize("decompose", [False, True])
def test_a_linear_recurrence_as_an_associative_scan(tmp_path, mode, decompose):
    def combine(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    def model(x):
        return associative_scan(combine, (x.sigmoid(), x), 1, combine_mode=mode)[1]

    def reference(x):
        columns = [x[:, 0]]
        for column in x.t()[1:]:
            columns.append(columns[-1] * column.sigmoid() + column)
        return torch.stack(columns, 1)

    check_against(tmp_path, model, reference, (torch.randn(3, 7),), decompose=decompose)


@needs_torch("2.14", "export cannot save vmap")
def test_vmap_is_a_loop(tmp_path):
    def model(x, y):
        return torch.vmap(lambda row: ((row @ y).cumsum(0), row.amax()))(x)

    calls = [(torch.randn(count, 3), torch.randn(3, 2)) for count in (4, 9)]
    check(tmp_path, model, *calls, sizes=({0: DYNAMIC}, None))


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    def model(n):
        return while_loop(lambda i: i < 3, lambda i: (i + 1,), (n,))[0]

    return save(tmp_path_factory.mktemp("loop") / "model.pt2", model, (torch.tensor(0),))


def loop_in(program):
    return program["graph_module"]["graph"]["nodes"][0]


def nest(part, depth):
    """Puts a copy of the loop first into its condition or body, again and again."""

    def change(program):
        loop, original = loop_in(program), copy.deepcopy(loop_in(program))
        for _ in range(depth):
            graph = loop["inputs"][part]["arg"]["as_graph"]["graph"]
            loop = copy.deepcopy(original)
            loop["inputs"][2]["arg"] = {"as_tensors": [graph["inputs"][0]["as_tensor"]]}
            graph["nodes"].insert(0, loop)

    return change


def region_of(program, part):
    return loop_in(program)["inputs"][part]["arg"]["as_graph"]["graph"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (nest(0, 15), "conditions of its loops nest deeper"),
        (nest(1, 17), "nest"),
        (lambda program: region_of(program, 0)["outputs"].clear(), "wrong operands"),
        (lambda program: region_of(program, 1)["outputs"].clear(), "wrong operands"),
        (lambda program: region_of(program, 1)["inputs"].clear(), "takes 0 values"),
        (lambda program: loop_in(program)["inputs"].reverse(), "wrong operands"),
        (lambda p: loop_in(p).update(target="torch.ops.higher_order.scan"), "scan|as_graph"),
        (lambda p: region_of(p, 1).update(outputs=[{"as_float": 0.5}]), "float64"),
    ],
)
def test_corrupt_loops_are_refused(counting, tmp_path, change, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        firesteel.load(rewrite(counting, tmp_path / "corrupt.pt2", change))
