"""precision="bfloat16" through firesteel.load, the command and a built library."""

import numpy
import pytest
import torch
from exporting import CONSUMERS, assert_same, command, execute, save
from test_libraries import link
from torch import nn

import firesteel


@pytest.fixture(scope="module")
def perceptron(tmp_path_factory):
    """An archive, an input, and the results in float32 and with rounding."""
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(96, 130), nn.Linear(130, 24)), torch.randn(5, 96)
    path = save(tmp_path_factory.mktemp("precision") / "perceptron.pt2", model, (x,))
    rounded = firesteel.load(path, precision="bfloat16")(x)
    return path, x.numpy(), model(x).detach().numpy(), rounded


def test_load_gives_float32_results_near_the_exact_ones(perceptron):
    *_, exact, rounded = perceptron
    assert rounded.dtype == numpy.float32
    assert 1e-4 < numpy.linalg.norm(rounded - exact) / numpy.linalg.norm(exact) < 5e-3


def test_the_command_takes_the_flag(perceptron, tmp_path):
    path, x, _, rounded = perceptron
    numpy.save(tmp_path / "x.npy", x)
    command(
        "run", path, "--precision", "bfloat16", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy"
    )
    assert numpy.array_equal(numpy.load(tmp_path / "y.npy"), rounded)


def test_a_library_chooses_what_this_process_does(perceptron, tmp_path):
    path, x, _, rounded = perceptron
    command("build", path, "--precision", "bfloat16", "-o", tmp_path)
    program = link(tmp_path, tmp_path / "libperceptron.so", source=CONSUMERS / "run_perceptron.c")
    x.tofile(tmp_path / "x")
    execute(program, *(tmp_path / name for name in ("perceptron.safetensors", "x", "y")))
    assert_same(numpy.fromfile(tmp_path / "y", "float32").reshape(5, 24), rounded)
