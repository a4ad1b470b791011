"""firesteel run, inspect and bench."""

import json
import os
import pty
import subprocess

import numpy
import pytest
import safetensors.numpy
import tomllib
import torch
from exporting import BUILD, CHECKOUT, TEXT, VISION, assert_same, command, recorded, save


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokens, bias = recorded(TEXT)[0]
    numpy.save("tokens.npy", tokens)
    numpy.save("bias.npy", bias)


def test_inputs_in_every_form():
    (tokens, bias), expected = recorded(TEXT)
    numpy.savez("ordered.npz", tokens, bias)
    numpy.savez_compressed("named.npz", bias=bias, tokens=tokens)
    numpy.save("fortran.npy", numpy.asfortranarray(bias).astype(">f4"))
    safetensors.numpy.save_file({"tokens": tokens, "bias": bias}, "both.safetensors")
    for inputs in (
        ["tokens.npy", "bias.npy"],
        ["bias=bias.npy", "tokens.npy"],
        ["tokens.npy", "fortran.npy"],
        ["ordered.npz"],
        ["named.npz"],
        ["both.safetensors"],
        ["bias=named.npz", "tokens=both.safetensors"],
    ):
        options = [word for path in inputs for word in ("--input", path)]
        result = command("run", *options, TEXT, "--output", "y.npz", env={"PATH": ""})
        assert result.stderr == ""
        assert_same(list(numpy.load("y.npz").values()), expected)
        os.remove("y.npz")


def test_outputs_in_every_form():
    logits, extra = recorded(TEXT)[1]
    run = ("run", TEXT, "-i", "tokens.npy", "-i", "bias.npy")
    command(*run, "-o", "all.safetensors", "-o", "b.npy", "-o", "logits=a.npy")
    assert_same([numpy.load("a.npy"), numpy.load("b.npy")], [logits, extra])
    loaded = safetensors.numpy.load_file("all.safetensors")
    assert_same([loaded["logits"], loaded["extra_0"]], [logits, extra])

    result = command(*run, "-o", "first.npy", "--json")
    assert "not written: extra_0" in result.stderr
    first = {"name": "logits", "dtype": "float32", "shape": [6, 5], "file": "first.npy"}
    assert json.loads(result.stdout)["outputs"][0] == first
    assert command(*run).stdout.startswith("logits: float32[6, 5] = ")


def test_float64_and_int32_are_converted_with_a_notice():
    (tokens, bias), expected = recorded(TEXT)
    numpy.savez("x.npz", tokens=tokens.astype("int32"), bias=bias.astype("float64"))
    notices = command("run", TEXT, "-i", "x.npz", "-o", "y.npz").stderr
    assert "'tokens' from int32 to int64" in notices
    assert "'bias' from float64 to float32" in notices
    assert_same(list(numpy.load("y.npz").values()), expected)


def test_scalars_bools_halves_and_a_written_input():
    def function(x, flag):
        return x.add_(1).bfloat16(), ~flag, x.sum().half(), x[:0]

    args = (torch.ones(3), torch.tensor(True))
    save("model.pt2", function, args)
    numpy.save("x.npy", args[0])
    numpy.save("flag.npy", args[1])
    result = command("run", "model.pt2", "-i", "x.npy", "-i", "flag.npy", "-o", "y.npz")
    assert "NumPy has no bfloat16" in result.stderr
    assert_same(list(numpy.load("y.npz").values()), function(*args))
    assert numpy.load("x.npy").tolist() == [1, 1, 1]


def test_inspect():
    lines = command("inspect", TEXT, "--weights").stdout
    for part in ("bias: float32[s0 + 1, 4]", "s0: from 3 to 9", "embedding.weight", ": none"):
        assert part in lines
    report = json.loads(command("--json", "inspect", TEXT).stdout)
    assert report["sizes"] == [{"name": "s0", "minimum": 3, "maximum": 9, "example": 4}]
    assert report["outputs"][0]["shape"] == ["s0", 5]
    assert report["weight_bytes"] == 4 * (20 + 4)  # The tied weight counts once.
    assert "calls: float32[], changed by each call" in command("inspect", VISION).stdout


def test_bench():
    result = command("bench", TEXT, "--runs", 7, "--threads", 1, "--size", "s0=9", "--json")
    report = json.loads(result.stdout)
    assert (report["runs"], report["threads"]) == (7, 1)
    assert list(report["latency_ms"].values()) == sorted(report["latency_ms"].values())
    assert report["compile_seconds"] > 0
    assert report["peak_bytes"] > report["packed_weight_bytes"] > 0
    assert "tokens: int64[9]" in command("bench", TEXT, "--runs", 1, "--size", "s0=9").stdout
    assert "from 3 to 9" in command("bench", TEXT, "--size", "s0=10", status=1).stderr


def test_help_and_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == f"firesteel {version}\n"
    for words in ([], ["run"], ["inspect"], ["bench"], ["build"]):
        assert "Examples:" in command(*words, "--help").stdout


def test_progress_shows_on_a_terminal():
    screen, terminal = pty.openpty()
    words = [BUILD / "firesteel", "run", TEXT, "-i", "tokens.npy", "-i", "bias.npy"]
    subprocess.run(words, stderr=terminal, env={"TERM": "xterm"}, check=True)
    assert b"compiling..." in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
