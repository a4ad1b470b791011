"""The command with --device cuda: on the test double, which it opens by name, and with no GPU."""

import json
import os
import subprocess
from pathlib import Path

import double
import numpy
import pytest
import torch

import firesteel

COMMAND = Path(__file__).parents[3] / "build/dev/firesteel"

needs_double = pytest.mark.skipif(not double.LIBRARY.exists(), reason="it needs CUDA's headers")
needs_no_driver = pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is one")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 4)
        self.convolution, self.norm = torch.nn.Conv1d(4, 6, 3), torch.nn.BatchNorm1d(6)
        self.register_buffer("total", torch.ones(6))

    def forward(self, tokens):
        features = self.norm(self.convolution(self.table(tokens).mT)).relu()
        self.total.add_(features.sum((0, 2)))
        return features.softmax(1), self.total * 2, torch.rand(50)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, path = Model().eval().requires_grad_(False), tmp_path_factory.mktemp("gpu") / "model.pt2"
    sizes = ({1: torch.export.Dim("length", min=4, max=99)},)
    example = (torch.zeros(2, 7, dtype=torch.int64),)
    torch.export.save(torch.export.export(model, example, dynamic_shapes=sizes), path)
    return model, path


def command(*arguments, status=0, on_double=True, told=""):
    variables = {"LD_LIBRARY_PATH": str(double.LIBRARY.parent), "FIRESTEEL_DOUBLE": told}
    environment = os.environ | (variables if on_double else {})
    done = subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "CUDA double" not in done.stderr
    return done.stderr if status else done.stdout


@needs_double
def test_run_gives_eagers_results_or_its_error(exported, tmp_path):
    (model, path), tokens = exported, torch.randint(9, (2, 11))
    given, written = tmp_path / "tokens.npy", tmp_path / "results.npz"
    arguments = "run", path, "--device", "cuda", "-i", given, "-o", written
    numpy.save(given, tokens)
    command(*arguments)
    *actual, noise = map(torch.from_numpy, numpy.load(written).values())
    torch.testing.assert_close(actual, list(model(tokens)[:2]))
    assert 0 <= noise.min() < 0.3 and 0.7 < noise.max() < 1
    numpy.save(given, tokens + 9)
    assert "out of range" in command(*arguments, status=1)


@needs_double
def test_explain_holds_the_kernels_against_the_gpus_rating(exported, tmp_path):
    arguments = "--device", "cuda", "--runs", "4", "--json", "--html", tmp_path / "page.html"
    report = json.loads(command("explain", exported[1], *arguments))
    assert report["memory_bytes_per_second"] == pytest.approx(3.35e12, rel=0.01)
    assert ".entry" in (tmp_path / "page.html").read_text()


@needs_double
@pytest.mark.parametrize(
    ("told", "message"),
    [
        ("no_device", "no CUDA-capable device is detected"),
        ("old_driver", "this one is for CUDA 11.8"),
        ("bad_ptx", "refuses a kernel: ptxas fatal"),
    ],
)
def test_what_the_driver_lacks_is_named(exported, told, message):
    assert message in command("bench", exported[1], "--device", "cuda", status=1, told=told)


@needs_no_driver
def test_asking_for_a_gpu_without_a_driver_is_a_clear_error(exported):
    message = "the device 'cuda' needs NVIDIA's driver"
    assert message in command("bench", exported[1], "--device", "cuda", status=1, on_double=False)
    with pytest.raises(ValueError, match=message):
        firesteel.load(exported[1], device="cuda")
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(torch.sin, backend="firesteel", options={"device": "cuda"})(torch.ones(2))


def test_build_writes_ptx_without_a_driver(exported, tmp_path):
    arguments = "build", exported[1], "-o", tmp_path / "out", "--device", "cuda"
    assert "needs --emit ptx" in command(*arguments, status=2, on_double=False)
    built = command(*arguments, "--emit", "ptx", "--gpu", "sm_80", "--json", on_double=False)
    files = [Path(file["path"]) for file in json.loads(built)["ptx"]]
    assert files and sorted(files) == sorted((tmp_path / "out").iterdir())
    for text in map(Path.read_text, files):
        assert ".target sm_80" in text and ".visible .entry model_" in text
