"""Each input reaches its argument with its values, or is refused with the cause."""

import bz2
import collections
import dataclasses
import gzip
import io
import lzma
import pickle
import re
import struct
import tarfile
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
import torch
from exporting import VISION, assert_same, command, save
from torch import nn
from torch.utils import _pytree

import firesteel

A, B = torch.tensor([5.0, 7.0]), torch.tensor([1.0, 2.0])

Span = collections.namedtuple("Span", ["end", "start"])
_pytree._register_namedtuple(Span, serialized_type_name="test_inputs.Span")


@dataclasses.dataclass
class Sample:
    values: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Sample, serialized_type_name="test_inputs.Sample")


class Difference(nn.Module):
    def forward(self, Q, K):
        return Q - K


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numpy.save("a.npy", A)
    numpy.save("b.npy", B)


def run(*inputs):
    command("run", "model.pt2", *(f"--input={word}" for word in inputs), "-o", "y.npy")
    return numpy.load("y.npy")


def refused(pattern, *inputs, model="model.pt2"):
    message = command("run", model, *(f"--input={word}" for word in inputs), status=1).stderr
    assert re.search(pattern, message), message
    return message


def load(module, *args, **kwargs):
    return firesteel.load(save("model.pt2", module, args, kwargs))


def npz(path, **arrays):
    numpy.savez(path, **arrays)
    return path


def test_keywords_have_no_position():
    program = load(Difference(), K=B, Q=A)
    assert_same(program(Q=A, K=B), A - B)
    with pytest.raises(TypeError, match=r"takes \(\*, K, Q\).*by keyword"):
        program(A, B)
    refused("cannot tell.*keywords.*--input k=FILE", "a.npy", "b.npy")
    refused("keywords", npz("x.npz", arr_0=A, arr_1=B))
    assert_same(run("a.npy", "K=b.npy"), A - B)

    # Here a swap could not pass.
    save("model.pt2", Difference(), (), {"K": B[0], "Q": A})
    assert_same(run(npz("x.npz", arr_0=B[0], arr_1=A)), A - B[0])


def test_numbered_arrays_go_by_their_number():
    xs = torch.arange(12.0)[:, None].clone().unbind()
    save("model.pt2", lambda *xs: torch.cat(xs), tuple(x.clone() for x in xs))
    arrays = {f"arr_{i}": x.numpy() for i, x in reversed(list(enumerate(xs)))}
    safetensors.numpy.save_file(arrays, "x.safetensors")
    assert_same([run("x.safetensors"), run(npz("x.npz", **arrays))], [torch.cat(xs)] * 2)
    arrays["arr_12"] = arrays.pop("arr_3")
    refused("but no 'arr_3'", npz("x.npz", **arrays))


def test_arrays_go_by_the_names_of_forward_or_of_inspect():
    save("model.pt2", Difference(), (A, B))
    for inputs in (
        [npz("k.npz", K=B), npz("q.npz", Q=A)],
        [npz("upper.npz", K=B, Q=A)],
        ["K=upper.npz", "q=upper.npz"],
        [npz("lower.npz", k=B, q=A)],
        ["k.npz", npz("other.npz", query=A)],
        [npz("1.npz", data=A), npz("2.npz", data=B)],
    ):
        assert_same(run(*inputs), A - B)
    refused("cannot tell.*'key', which is no input's name", npz("key.npz", key=B), "other.npz")
    refused("'k' is given twice", "k.npz", "lower.npz")


def test_names_that_export_changes():
    class Clash(nn.Module):
        def forward(self, X, x, batch):
            return X - 2 * x + batch["Mask"]

    save("model.pt2", Clash(), (A, B, {"Mask": A * B}))
    for names in (("X", "x", "Mask"), ("x", "x_1", "batch_mask")):
        arrays = dict(zip(names, (A, B, A * B), strict=True))
        assert_same(run(npz("x.npz", **arrays)), A - 2 * B + A * B)
    refused("'x' may stand for the input 'x' or 'x_1'", "x=a.npy", "b.npy", "Mask=a.npy")


def test_other_arrays_in_a_file_are_not_read():
    save("model.pt2", Difference(), (A, B))
    npz("x.npz", labels=["cat", "dog"], Q=A, extra=numpy.array([{}]))
    safetensors.numpy.save_file({"ids": numpy.ones(2, "u4"), "k": B.numpy()}, "x.safetensors")
    assert_same(run("q=x.npz", "k=x.safetensors"), A - B)
    refused("holds 'labels'.*--input NAME=FILE", "x.npz", "b.npy")
    refused("holds strings", npz("x.npz", Q=["cat", "dog"]), "b.npy")


def test_fields_go_by_name_and_none_is_passed_over():
    program = load(lambda s, d: s.end - s.start + d.values, Span(A, B), Sample(A * B))
    expected = A - B + A * B
    swapped = collections.namedtuple("Span", ["start", "end"])(B, A)
    assert_same([program(span, Sample(A * B)) for span in (swapped, (A, B))], [expected] * 2)
    for sample in (Sample(A, mask=B), {"values": A, "mask": B}):
        with pytest.raises(TypeError, match="has 'mask', but export saw only"):
            program(swapped, sample)


def test_values_that_lie_differently_in_memory():
    bools = numpy.array([255, 0], "u1").view(bool)
    program = load(lambda x, flags: x + flags, A, torch.tensor([True, False]))
    negated = torch.complex(A, B).conj().imag
    assert negated.is_neg()
    assert_same(program(negated, bools), negated + torch.tensor([1, 0]))
    assert bools.view("u1")[0] == 255
    assert_same(run(npz("x.npz", arr_0=A, arr_1=bools)), A + torch.tensor([1, 0]))
    with pytest.raises(ValueError, match="complex64"):
        program(torch.complex(A, B).conj(), bools)
    with pytest.raises(ValueError, match="masked elements"):
        program(numpy.ma.masked_less(A.numpy(), 6), bools)


@pytest.mark.parametrize(
    ("wanted", "values"),
    [
        (torch.int32, [1, 2**32 + 1]),
        (torch.uint8, [1, -1]),
        (torch.int64, [1.0, 0.5]),
        (torch.float32, [numpy.inf, 1e300]),
        (torch.float16, [numpy.nan, 70000.5]),
    ],
)
def test_a_value_that_does_not_fit_is_named(wanted, values):
    program = load(torch.clone, torch.ones(2, dtype=wanted))
    pattern = f"value {re.escape(str(values[1]))} does not fit"
    with pytest.raises(ValueError, match=pattern):
        program(numpy.array(values))
    assert "Convert" not in refused(pattern, npz("x.npz", arr_0=values))


def test_a_write_reaches_the_caller_or_is_refused():
    program = load(lambda x, y: x.add_(1) * y, A, B)
    x = A.clone()
    assert_same([program(x, B), x], [(A + 1) * B, A + 1])
    assert x._version > 0
    for bad, cause in (
        (A.numpy().astype(">f4"), "big-endian"),
        (numpy.frombuffer(bytearray(9), "f4", offset=1), "not aligned"),
        (numpy.broadcast_to(A.numpy(), 2), "read-only"),
        (A.double(), "float64"),
        (torch.zeros(4)[::2], "not contiguous"),
        (A.clone()._neg_view(), "negated"),
        (A.clone().requires_grad_(), "requires grad"),
        ([1.0, 2.0], "list"),
    ):
        with pytest.raises(ValueError, match=f"in place.*{cause}"):
            program(bad, B)

    memory = numpy.arange(4, dtype="f4")
    for other in (memory[::2], memory[::-2]):
        with pytest.raises(ValueError, match="must not share memory"):
            program(memory[1:3], other)
    assert_same(program(memory[1:3], memory[::3]), torch.tensor([2.0 * 0, 3.0 * 3]))


def tar_of(contents):
    packed, entry = io.BytesIO(), tarfile.TarInfo("model.pt2")
    entry.size = len(contents)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(contents))
    return packed.getvalue()


def test_an_intact_file_of_another_format_is_called_by_its_name():
    for kind, contents in {
        # 123 tensors put a brace where a safetensors header has one.
        "GGUF": b"GGUF" + struct.pack("<IQQ", 3, 123, 0),
        "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
        "ONNX": b"\x08\x0a\x12\x07pytorch",
        "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(20),
        "ExecuTorch": b"\x3c\0\0\0ET12" + bytes(20),
        "pickle": pickle.dumps([1.0]),
        "gzip": gzip.compress(b"model"),
        "bzip2": bz2.compress(b"model"),
        "xz": lzma.compress(b"model"),
        "tar archive": tar_of(b"model"),
        "text file": b'{"data":{"x": [1, 2]}}',
        "does not know": bytes(range(1, 200)),
    }.items():
        Path("file").write_bytes(contents)
        for message in (refused(kind, model="file"), refused(kind, "file", model=VISION)):
            assert "corrupt" not in message
    refused("is an exported program", VISION, model=VISION)
