"""What a default export may hold."""

import copy
import shutil
import zipfile

import numpy
import pytest
import torch
from exporting import ARCHIVES, VISION, Function, assert_same, check, recorded, rewrite, save
from torch import nn
from torch.export import Dim

import firesteel

either_form = pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])


@pytest.mark.parametrize("release", sorted(folder.name for folder in ARCHIVES.glob("2.*")))
@pytest.mark.parametrize("name", ["vision", "text", "decomposed"])
def test_archives_of_each_release(release, name):
    archive = ARCHIVES / release / f"{name}.pt2"
    inputs, expected = recorded(archive)
    program = firesteel.load(archive)
    named = {port.name: array for port, array in zip(program.inputs, inputs, strict=True)}
    assert_same(program(**named), expected)


def test_a_renamed_file_and_one_zipped_again(tmp_path, monkeypatch):
    inputs, expected = recorded(VISION)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    for path in (
        shutil.copy(VISION, tmp_path / "other name.bin"),
        rewrite(VISION, tmp_path / "unaligned.pt2", lambda _: None),
        rewrite(VISION, tmp_path / "deflated.pt2", lambda _: None, method=zipfile.ZIP_DEFLATED),
    ):
        assert_same(firesteel.load(path)(*inputs), expected)


def test_entries_beyond_four_gigabytes(tmp_path):
    path = tmp_path / "large.pt2"
    with path.open("wb") as file, zipfile.ZipFile(VISION) as old:
        file.write(b"PK\3\4")
        file.seek(5 << 30)  # A hole, which takes no room on the disk.
        with zipfile.ZipFile(file, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    inputs, expected = recorded(VISION)
    assert_same(firesteel.load(path)(*inputs), expected)


@either_form
def test_writes_to_buffers_and_inputs(tmp_path, decompose):
    def step(self, x, y):
        self.total[1:].add_(x[0, 1:])
        before = self.total.clone()
        self.total.mul_(0.5)
        y.t()[0].relu_()
        return before + x, y[1]

    module = Function(step, total=nn.Buffer(torch.ones(3)))
    calls = [(torch.randn(2, 3), torch.randn(2, 2)) for _ in range(3)]
    program = check(tmp_path, module, *calls, decompose=decompose)
    assert [port.is_written for port in program.inputs] == [False, True]


def test_weights_that_are_views_and_inputs_with_other_strides(tmp_path):
    flat = torch.randn(40)
    module = Function(
        lambda self, x: (self.convolution(x).flatten(1) @ self.a + self.b + self.c, self.none),
        convolution=nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last),
        a=nn.Buffer(flat[3:27].view(3, 8).t()),
        b=nn.Buffer(flat[30::4], persistent=False),
        c=torch.tensor([2.0]).expand(3),
        none=nn.Buffer(torch.ones(0, 2)),
    )
    check(tmp_path, module, (torch.randn(2, 2, 3, 3).to(memory_format=torch.channels_last),))


def test_a_write_to_a_constant_lasts_for_one_call(tmp_path):
    calls = [(torch.randn(2),) for _ in range(2)]
    check(tmp_path, lambda x: torch.tensor([1.0, 2.0]).add_(x), *calls)


@either_form
def test_autocast(tmp_path, decompose):
    def mixed(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.linear(x) @ x.t()
            loss = nn.functional.mse_loss(low, low.t())
            with torch.autocast("cpu", enabled=False):
                exact = self.linear(x)
        return low, loss, exact

    module = Function(mixed, linear=nn.Linear(4, 4))
    program = check(tmp_path, module, (torch.randn(3, 4),), tolerance=2e-2, decompose=decompose)
    assert [port.dtype for port in program.outputs] == ["bfloat16", "float32", "float32"]


def test_only_the_branch_that_is_taken_can_fault(tmp_path):
    def lookup(table, index, divisor):
        def inside():
            return torch.cond(divisor != 0, lambda: table[index] // divisor, lambda: table[index])

        return torch.cond((index < 3).all(), inside, lambda: table[:2] * 2)

    table = torch.tensor([10, 20, 30])
    cases = [([0, 2], 5), ([0, 7], 5), ([1, 2], 0), ([9, 9], 0)]
    calls = [(table, torch.tensor(index), torch.tensor(divisor)) for index, divisor in cases]
    program = check(tmp_path, lookup, *calls)
    with pytest.raises(IndexError):
        program(table, torch.tensor([0, -7]), torch.tensor(1))


def test_cond_on_a_size(tmp_path):
    def choose(x):
        return torch.cond(x.shape[0] > 4, lambda: (x.sin(), x + 1), lambda: (x.cos(), x + 2))

    check(tmp_path, choose, (torch.randn(6),), (torch.randn(4),), sizes=({0: Dim.DYNAMIC},))


def test_numbers_from_data_and_assertions(tmp_path):
    def scale(x, count):
        number = count.item()
        torch._check(number >= 0)
        torch._assert_async(x.min() > -10, "too low")
        return x * (number // 2 + 0.5) + x.sum().item(), number + 1

    program = check(tmp_path, scale, (torch.ones(2), torch.tensor(5)))
    with pytest.raises(RuntimeError, match=">= 0"):
        program(torch.ones(2), torch.tensor(-1))
    with pytest.raises(RuntimeError, match="too low"):
        program(torch.full((2,), -20.0), torch.tensor(1))


def test_derived_sizes_and_arithmetic_on_them(tmp_path):
    def combine(even, longer, count):
        half = even.shape[0] // 2
        scaled = nn.functional.interpolate(even[None, None], scale_factor=1.5)
        return even.view(half, 2).sum(1) + longer[3:] / half**0.5, scaled, half * count

    size = Dim("size", min=3, max=20)
    calls = [(torch.randn(2 * n), torch.randn(n + 3), n + 1) for n in (4, 3, 20)]
    program = check(tmp_path, combine, *calls, sizes=({0: 2 * size}, {0: size + 3}, Dim.DYNAMIC))
    assert program.inputs[0].ranges == ((6, 40),)
    with pytest.raises(ValueError, match=r"size 42, outside its range: it must be from 6 to 23|40"):
        program(torch.ones(42), torch.ones(24), 1)
    with pytest.raises(ValueError, match="sizes of the form"):
        program(torch.ones(9), torch.ones(7), 1)
    with pytest.raises(ValueError, match="must have size 7"):
        program(torch.ones(8), torch.ones(8), 1)


def test_sizes_zero_and_one(tmp_path):
    module = nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))
    calls = [(torch.randn(batch, 3),) for batch in (4, 1, 0)]
    check(tmp_path, module, *calls, sizes=({0: Dim("batch")},))


@pytest.mark.parametrize("strict", [False, True])
def test_what_export_assumed_of_the_sizes_is_checked(tmp_path, strict):
    def assume(x, rest):
        return (x + 1 if x.shape[0] % 2 == 0 else x) + rest["y"][: x.shape[0]]

    calls = [(torch.randn(a), {"y": torch.randn(b)}) for a, b in ((4, 6), (8, 8))]
    sizes = ({0: Dim.AUTO}, {"y": {0: Dim.AUTO}})
    program = check(tmp_path, assume, *calls, sizes=sizes, strict=strict)
    for a, b in ((5, 6), (8, 4)):
        with pytest.raises(ValueError, match="exported on the condition"):
            program(torch.ones(a), {"y": torch.ones(b)})


@pytest.mark.parametrize("index", [slice(2), 1, -2], ids=str)
def test_a_size_of_one_is_refused_where_the_graph_needs_two(tmp_path, index):
    program = check(tmp_path, lambda x: x[index] * 2, (torch.randn(5),), sizes=({0: Dim.AUTO},))
    with pytest.raises(ValueError, match=r"condition|range"):
        program(torch.ones(1))


def test_random_numbers_differ_between_calls(tmp_path):
    path = save(tmp_path / "model.pt2", lambda x: x + torch.rand_like(x), (torch.zeros(2000),))
    program = firesteel.load(path)
    first, second = (program(numpy.zeros(2000, numpy.float32)) for _ in range(2))
    assert abs(first.mean() - 0.5) < 0.05
    assert (first != second).mean() > 0.99


def test_a_transformer_with_dynamic_sizes(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    calls = [(torch.randn(*shape, 8),) for shape in ((2, 5), (1, 33))]
    check(tmp_path, copy.deepcopy(layer), *calls, sizes=({0: Dim.AUTO, 1: Dim.AUTO},))
