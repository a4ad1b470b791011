"""firesteel.load."""

import collections
import dataclasses
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from exporting import TEXT, VISION, Function, assert_same, execute, recorded, save
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

import firesteel

Pair = collections.namedtuple("Pair", ["first", "second"])
_pytree._register_namedtuple(Pair, serialized_type_name="test_load.Pair")


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    weights: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_load.Batch")


class Nested(nn.Module):
    def forward(self, batch, rest, factor, *, flag, shift):
        total = batch.values * batch.weights * factor + rest["items"][1] + shift
        return {"pair": Pair(total, rest["items"][0]), "batch": Batch(total, shift), 3: [None, 7]}


def test_numpy_is_all_that_is_needed():
    script = (
        "import sys; sys.modules['torch'] = sys.modules['sympy'] = None\n"
        "import numpy, firesteel; from firesteel import *\n"
        f"print(firesteel.load({str(VISION)!r})(numpy.ones((1, 2, 4, 4), 'f4')).shape)\n"
        "firesteel.statistics()"
    )
    assert execute(sys.executable, "-c", script).stdout == "(1, 2)\n"


def test_nested_arguments_keywords_and_results(tmp_path):
    a, b, c, d, e = torch.randn(5, 2).unbind()
    args = (Batch(a.clone(), b.clone()), {"items": [c.clone(), d.clone()]}, 2.5)
    program = firesteel.load(save(tmp_path / "m.pt2", Nested(), args, {"flag": True, "shift": e}))
    total = a * b * 2.5 + d + e

    result = program(*args, shift=e, flag=True)
    assert_same(result, [total, c, total, e, None, 7])
    assert list(result) == ["pair", "batch", 3]
    assert result["pair"]._fields == ("first", "second")
    assert list(result["batch"]) == ["values", "weights"]
    assert_same(program({"weights": b, "values": a}, rest=args[1], shift=e)["pair"].first, total)
    assert program.outputs[0].name == "pair_first"

    with pytest.raises(ValueError, match=r"fixed factor to 2\.5"):
        program(*args[:2], 3.0, shift=e)
    with pytest.raises(TypeError, match="shift is missing"):
        program(*args)
    with pytest.raises(TypeError, match="'other' too"):
        program(*args, shift=e, other=1)
    with pytest.raises(TypeError, match=r"rest\['items'\] must be a list of 2"):
        program(args[0], {"items": [c]}, shift=e)


def test_ports_describe_the_model():
    program = firesteel.load(TEXT)
    assert program.inputs == (
        firesteel.Port("tokens", "int64", ("s0",), ((3, 9),), False),
        firesteel.Port("bias", "float32", ("s0 + 1", 4), ((4, 10), (4, 4)), False),
    )
    assert [port.name for port in program.outputs] == ["logits", "extra_0"]


def test_arrays_of_any_layout_and_the_usual_wrong_dtypes():
    program = firesteel.load(TEXT)
    (tokens, bias), expected = recorded(TEXT)
    frozen = bias.copy()
    frozen.flags.writeable = False
    for form in (
        frozen,
        numpy.asfortranarray(bias),
        bias[::-1].copy()[::-1],
        bias.astype(">f4"),
        torch.from_numpy(bias).t().contiguous().t().requires_grad_(),
    ):
        assert_same(program(tokens, form), expected)
    with pytest.warns(UserWarning, match="converted the input") as notices:
        assert_same(program(tokens.astype("int32"), bias=bias.astype("float64")), expected)
    assert [notice.filename for notice in notices] == [__file__] * 2
    with pytest.raises(ValueError, match="has dtype float32"):
        program(tokens.astype("float32"), bias=bias)
    with pytest.raises(TypeError, match="must be a NumPy or DLPack array"):
        program(tokens, bias="bias")


def test_an_input_that_is_written_must_be_writable_and_distinct(tmp_path):
    path = save(tmp_path / "m.pt2", lambda x, y: x.add_(y.flip(0)), (torch.ones(2), torch.ones(2)))
    program = firesteel.load(path)
    array = numpy.ones(4, numpy.float32)
    with pytest.raises(ValueError, match="must not share memory"):
        program(array[:2], array[1:3])
    for bad in (array[::2], numpy.ones(2), numpy.frombuffer(bytes(8), numpy.float32)):
        with pytest.raises(ValueError, match="contiguous, writable"):
            program(bad, numpy.ones(2, numpy.float32))


def test_each_clone_has_its_own_state_and_threads_take_turns():
    (image,), (once,) = recorded(VISION)
    program = firesteel.load(VISION, threads=2)
    program(image)
    assert_same(program.clone(threads=1)(image), once)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(program, [image] * 40))
    assert_same(program(image), once * 42)
    program.reset()
    assert_same(program(image), once)


def test_the_file_may_be_overwritten_after_loading(tmp_path):
    path = shutil.copy(TEXT, tmp_path / "model.pt2")
    program = firesteel.load(path)
    path.write_bytes(b"")
    (tokens, bias), expected = recorded(TEXT)
    assert_same(program(tokens, bias=bias), expected)


def test_bad_files_raise(tmp_path):
    with pytest.raises(FileNotFoundError):
        firesteel.load(tmp_path / "absent.pt2")
    with pytest.raises(ValueError, match="a NumPy archive"):
        firesteel.load(TEXT.with_suffix(".npz"))
    with pytest.raises(NotImplementedError, match=r"aten\.linalg_inv"):
        firesteel.load(save(tmp_path / "m.pt2", torch.linalg.inv, (torch.eye(2) * 1j,)))


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 4)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 5)
        self.head.weight = self.embedding.weight
        self.head.bias.requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, tokens, *, labels):
        x = self.norm(self.embedding(tokens)).relu_()
        with torch.no_grad():
            scale = x.abs().mean()
        x = torch.cond(scale < 0, lambda x: (-1 - x).sqrt(), torch.tanh, (x,))
        logits = self.head(x * scale + x.detach())
        return logits, nn.functional.cross_entropy(logits, labels)


def test_value_and_grad(tmp_path):
    module, batch = Loss(), Dim("batch", min=3)
    example = (torch.randint(5, (4,)),), {"labels": torch.randint(5, (4,))}
    path = save(tmp_path / "m.pt2", module, *example, sizes=({0: batch}, {0: batch}))
    program = firesteel.load(path)
    tokens, labels = torch.arange(7) % 5, torch.randint(5, (7,))

    value, gradients = program.value_and_grad(tokens, labels=labels)
    loss = module(tokens, labels=labels)[1]
    wanted = {name: p for name, p in module.named_parameters() if p.requires_grad}
    expected = torch.autograd.grad(loss, list(wanted.values()), materialize_grads=True)
    assert set(gradients) == set(wanted)
    assert_same([value, *(gradients[name] for name in wanted)], [loss, *expected])


def test_gradients_that_cannot_be_given_are_refused(tmp_path):
    with pytest.raises(ValueError, match="a single float"):
        firesteel.load(VISION).value_and_grad(*recorded(VISION)[0])

    def hidden_write(self, x):
        y = x * self.weight
        y.detach().mul_(2)
        return y.sum()

    module = Function(hidden_write, weight=nn.Parameter(torch.ones(2)))
    path = save(tmp_path / "m.pt2", module, (torch.ones(2),))
    program, stale = firesteel.load(path), firesteel.load(path)
    assert program(torch.ones(2)) == 4
    with pytest.raises(NotImplementedError, match="through detach"):
        program.value_and_grad(torch.ones(2))
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="written after it was opened"):
        stale.value_and_grad(torch.ones(2))
