"""int8 in exported programs: through firesteel.load, the command and built libraries."""

import json
import re

import numpy
import pytest
import torch
import torch.ao.quantization.fx._decomposed
from built import Library
from exporting import CONSUMERS, DATA, VISION, assert_same, command, execute, save
from test_libraries import link, on_x86
from torch import nn

import firesteel

STATIC = DATA / "torchao_flow" / "static.pt2"


@pytest.fixture(scope="module")
def perceptron(tmp_path_factory):
    """An archive, an input, and the results in float32 and in int8."""
    model, x = nn.Sequential(nn.Linear(96, 130), nn.Linear(130, 24)), torch.randn(5, 96)
    path = save(tmp_path_factory.mktemp("int8") / "perceptron.pt2", model, (x,))
    return path, x.numpy(), model(x).detach().numpy(), firesteel.load(path, quantize="int8")(x)


def test_load_gives_results_near_the_floats(perceptron):
    *_, floats, quantized = perceptron
    assert 1e-4 < numpy.linalg.norm(quantized - floats) / numpy.linalg.norm(floats) < 0.02


def test_each_command_takes_the_flag(perceptron, tmp_path):
    path, x, _, quantized = perceptron
    numpy.save(tmp_path / "x.npy", x)
    command("run", path, "--quantize", "int8", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert numpy.array_equal(numpy.load(tmp_path / "y.npy"), quantized)
    report = json.loads(command("inspect", path, "--quantize", "int8", "--json").stdout)
    assert (report["quantized_products"], report["quantized_weights"]) == (2, 130 * (96 + 24))
    assert command("bench", path, "--quantize", "int8", "--runs", 2).stderr == ""


def test_nothing_to_quantise_is_said():
    with pytest.warns(UserWarning, match="vision.pt2: there is nothing to quantise"):
        firesteel.load(VISION, quantize="int8")
    assert "nothing to quantise" in command("inspect", VISION, "--quantize", "int8").stderr


def test_other_schemes_are_refused():
    with pytest.raises(ValueError, match="must be 'int8'"):
        firesteel.load(VISION, quantize="int2")
    assert "must be 'int8'" in command("run", VISION, "--quantize", "q4", status=2).stderr


def in_whole_bytes(x, weights):
    """Each linear layer as quantization.md describes it for a CPU with dot products of bytes."""

    def rounded(matrix, scale_of):
        groups = nn.functional.pad(matrix, (0, -matrix.shape[1] % 64)).unflatten(1, (-1, 64))
        scales = scale_of(groups.abs().amax(2, keepdim=True) / 127)
        return ((groups / scales).round() * scales).flatten(1)

    for layer in "01":
        weight = rounded(weights[f"{layer}.weight"], lambda s: (s * (1 + 2**-7)).bfloat16().float())
        x = rounded(x, lambda s: s) @ weight.T + weights[f"{layer}.bias"]
    return x


@pytest.mark.long
@on_x86
def test_a_library_for_aarch64_uses_dot_products_where_they_are(perceptron, tmp_path):
    path, x, *_ = perceptron
    without_dots = Library(path, tmp_path / "sse2", "--quantize", "int8", "--cpu", "sse2")(x)
    with_dots = in_whole_bytes(torch.tensor(x), torch.export.load(path).state_dict)
    command("build", path, "--quantize", "int8", "--cpu", "aarch64", "-o", tmp_path)
    source = CONSUMERS / "run_perceptron.c"
    library = tmp_path / "libperceptron.so"
    program = link(tmp_path, library, compiler="aarch64-linux-gnu-gcc", source=source)
    x.tofile(tmp_path / "x")
    files = (tmp_path / name for name in ("perceptron.safetensors", "x", "y"))
    emulator = ("-L", "/usr/aarch64-linux-gnu", program, *files)
    for cpu, chosen, expected in (
        ("cortex-a53", "neon", without_dots),
        ("neoverse-n1", "neondot", with_dots),
    ):
        assert execute("qemu-aarch64", "-cpu", cpu, *emulator).stdout == f"{chosen}\n"
        assert_same(numpy.fromfile(tmp_path / "y", "float32").reshape(5, 24), expected)


@torch.no_grad()
def test_torchaos_graph_runs_in_integer_products(capfd, monkeypatch):
    module, x = torch.export.load(STATIC).module(), torch.randn(2, 3, 12, 12)
    monkeypatch.setenv("FIRESTEEL_LOG", "loops")
    options = {"freeze": True, "fallback": False}
    for program in (
        lambda: firesteel.load(STATIC),
        lambda: torch.compile(module, backend="firesteel", options=options),
    ):
        # A sum that lies near a tie may be rounded to the next step.
        assert_same(program()(x), module(x), tolerance=0.01)
        assert len(re.findall(r"by \w+\([24]\) over", capfd.readouterr().err)) == 3
