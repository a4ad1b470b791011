"""Each gets a message with the cause, exit status 1 or 2, and leaves the output as it was."""

import json
import os
import re
import warnings
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
from exporting import TEXT, VISION, command, recorded, rewrite, save
from harness import needs_torch

WEIGHTS = "model_weights_config.json"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numpy.save("x.npy", recorded(VISION)[0][0])


def refused(pattern, model=VISION, inputs=("x.npy",), status=1, more=()):
    Path("y.npy").write_text("earlier")
    before = sorted(os.listdir())
    options = [word for path in inputs for word in ("--input", path)]
    result = command("run", model, *options, "--output", "y.npy", *more, status=status)
    assert re.search(pattern, result.stderr, re.DOTALL), result.stderr
    assert Path("y.npy").read_text() == "earlier"
    assert sorted(os.listdir()) == before


def file_of(contents, name="model.pt2"):
    Path(name).write_bytes(contents)
    return name


def first_weight(config):
    return next(iter(config["config"].values()))


def test_a_cut_or_corrupt_archive():
    whole = VISION.read_bytes()
    for length in (4, 100, len(whole) // 2, len(whole) - 1):
        refused("cut short or corrupt.*again", file_of(whole[:length]))
    with zipfile.ZipFile(VISION) as archive:
        weights = [archive.read(name) for name in archive.namelist() if "/weight_" in name]
    for part in (max(weights, key=len), b'"graph_module"'):
        flipped = bytearray(whole)
        flipped[whole.index(part) + 5] ^= 1
        refused("checksum of .* is wrong", file_of(flipped))
        assert "checksum" in command("inspect", "model.pt2", status=1).stderr


def test_other_kinds_of_file():
    module = torch.nn.Linear(2, 2)
    torch.save(module.state_dict(), "new.pt")
    torch.save(module.state_dict(), "old.pt", _use_new_zipfile_serialization=False)
    refused(r"torch\.save checkpoint.*torch\.export\.save", "new.pt")
    refused(r"torch\.save checkpoint", "old.pt")
    refused(r"ONNX.*torch\.export\.save", file_of(b"\x08\x0a\x12\x07pytorch\x1a\x062.14.1:\x00"))
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
    refused("Git LFS pointer.*git lfs pull", file_of(pointer))
    refused("empty", file_of(b""))
    refused("NumPy array", "x.npy")
    refused("No such file", "absent.pt2")
    refused("folder", ".")


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_a_torchscript_file():
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save("script.pt")
    refused(r"TorchScript.*torch\.export\.save", "script.pt")


def test_pickled_weights():
    def pickle(config):
        first_weight(config)["use_pickle"] = True

    refused("is pickled.*plain tensor", rewrite(VISION, "model.pt2", pickle, WEIGHTS))
    with zipfile.ZipFile(VISION) as old, zipfile.ZipFile("legacy.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name.replace(WEIGHTS, "model.pt"), old.read(name))
    refused("weights are pickled.*newer PyTorch", "legacy.pt2")


def test_only_a_newer_major_schema_is_refused():
    rewrite(VISION, "major.pt2", lambda program: program["schema_version"].update(major=9))
    refused(r"schema version is 9\..*Update Firesteel", "major.pt2")
    rewrite(VISION, "minor.pt2", lambda program: program["schema_version"].update(minor=99, more=1))
    command("run", "minor.pt2", "--input", "x.npy")


@needs_torch("2.14", "export cannot trace _standard_gamma in a branch")
def test_unsupported_operators_are_all_listed():
    def exotic(x):
        y = torch.poisson(torch.poisson(x))
        y = torch.cond(y.sum() > 0, torch._standard_gamma, torch.clone, (y,))
        return torch.binomial(x, y)

    save("model.pt2", exotic, (torch.eye(2),))
    names = ["_standard_gamma", "binomial", "poisson"]
    refused(".*".join([*names, "Replace them"]), "model.pt2")
    refused(r"poisson.default \(2 uses, first at \w+\.py:\d+\)", "model.pt2")
    listed = json.loads(command("inspect", "model.pt2", "--json").stdout)["unsupported_operators"]
    assert [entry["name"] for entry in listed] == [f"aten.{name}.default" for name in names]
    assert "binomial" in command("build", "model.pt2", "--output", "out", status=1).stderr
    assert not Path("out").exists()


def test_inputs_that_do_not_fit():
    refused("takes 1 input.*given 0. Add --input image=FILE", inputs=())
    refused("takes 1 input.*given 2", inputs=("x.npy", "x.npy"))
    refused("no input 'picture'; it has image", inputs=("picture=x.npy",))
    refused("given twice", inputs=("image=x.npy", "image=x.npy"))
    for shape, dtype, pattern in (
        ((2, 4, 4), "f4", "of rank 3.*of rank 4"),
        ((1, 2, 4, 4), "u1", "dtype uint8.*Convert it to float32"),
        ((1, 2, 4, 4), "c8", "has dtype complex64, but the model takes"),
        ((1, 2, 4, 4), "O", "pickled Python objects"),
        ((9, 2, 4, 4), "f4", "size 9, outside its range.*to 8.*wider"),
        ((1, 2, 4, 5), "f4", "axis 3 must have size 4.*dynamic_shapes"),
    ):
        numpy.save("x.npy", numpy.zeros(shape, dtype))
        refused(pattern)
    torch.save(torch.ones(2), "x.pt")
    refused("pickle.*numpy.save", inputs=("x.pt",))


def test_a_fault_while_running():
    numpy.savez("x.npz", tokens=numpy.array([0, 1, 5]), bias=numpy.zeros((4, 4), "f4"))
    refused("aten.embedding", TEXT, ("x.npz",))


def test_sizes_that_overflow_or_exceed_the_file():
    def npy(shape):
        header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
        return file_of(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header, "bad.npy")

    refused("cut short.*needs 128 bytes", inputs=[npy((1, 2, 4, 4))])
    refused("too large", inputs=[npy((2**40, 2**40))])
    refused("overflows 64 bits", inputs=[npy((2**70,))])
    refused("limit is 32", inputs=[npy((1,) * 33)])
    refused("cut short", inputs=[file_of(b"\xff" * 8 + b"{}", "bad.safetensors")])

    for size, pattern in ((1000, "exceed its"), (2**62, "too large"), (-1, "negative")):

        def resize(config, size=size):
            first_weight(config)["tensor_meta"]["sizes"][0] = {"as_int": size}

        refused(pattern, rewrite(VISION, "model.pt2", resize, WEIGHTS))


def test_nesting_past_the_limits():
    refused("limit of 200 levels", rewrite(VISION, "model.pt2", lambda _: "[" * 100_000))
    guard = {"guards_code": ["(" * 100_000]}
    refused("limit of 100 levels", rewrite(VISION, "model.pt2", lambda p: p.update(guard)))

    def nest_regions(program):
        graph = program["graph_module"]["graph"]
        for _ in range(17):
            region = {"arg": {"as_graph": {"graph": {**graph, "inputs": [], "outputs": []}}}}
            node = {
                "target": "higher_order.wrap",
                "inputs": [region],
                "outputs": [],
                "metadata": {},
            }
            graph["nodes"] = [node]

    refused("limit of 16 levels", rewrite(VISION, "model.pt2", nest_regions))


def test_nothing_in_the_file_is_evaluated():
    guard = {"guards_code": ["__import__('pathlib').Path('evaluated').touch()"]}
    refused("cannot be checked", rewrite(VISION, "model.pt2", lambda p: p.update(guard)))


def test_an_output_that_cannot_be_written_spares_the_others():
    refused("cannot write absent/z.npz", more=("--output", "absent/z.npz"))
    refused("no output is left for z.npy", more=("--output", "z.npy"))


def test_mistakes_on_the_command_line():
    refused("must end in .npy", more=("--output", "y.txt"), status=2)
    refused("--frobnicate", more=("--frobnicate",), status=2)
    refused("--threads", more=("--threads", "0"), status=2)
    for words in (
        [],
        ["frobnicate"],
        ["run"],
        ["build", VISION],
        ["build", VISION, "-o", "out", "--cpu", "z80"],
        ["build", VISION, "-o", "out", "--cpu", "avx2,aarch64"],
        ["build", VISION, "-o", "out", "--name", "two words"],
        ["build", VISION, "-o", "out", "--emit", "wheel"],
    ):
        assert "--help" in command(*words, status=2).stderr
    assert "No such" in json.loads(command("inspect", "absent", "--json", status=1).stdout)["error"]
