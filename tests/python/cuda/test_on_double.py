"""The Python doors on the test double of CUDA, which a process must load before PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import double
import pytest
import torch

from benchmarks import small_models

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]

pytestmark = [
    pytest.mark.skipif(torch.version.cuda is None, reason="this PyTorch is built without CUDA"),
    pytest.mark.skipif(not double.LIBRARY.exists(), reason="the double needs CUDA's headers"),
]


def run_on_double(*arguments):
    paths = [str(HERE), str(CHECKOUT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    variables = {"LD_PRELOAD": str(double.LIBRARY), "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables,
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_checks_pass():
    assert run_on_double(HERE / "checks.py", "all").count("passed") > 20


@pytest.mark.long  # The checks have a small network, with its gradients.
@pytest.mark.parametrize("name", small_models.MODELS)
def test_a_small_model_and_its_gradients_agree_with_eager(name):
    assert f"passed  {name}" in run_on_double(HERE / "checks.py", name)


@pytest.mark.long
def test_operators_agree_with_eager():
    table = HERE.parent / "operators/test_op_db.py"
    assert " passed" in run_on_double("-m", "pytest", "-q", "-p", "operators_on_gpu", table)


@pytest.mark.long
def test_the_race_for_real_gpus_runs(tmp_path, monkeypatch):
    """All but Inductor's part, whose kernels the double cannot run."""
    start = "import double\ndouble.install()\ndouble.avoid_fused_attention()\n"
    (tmp_path / "sitecustomize.py").write_text(start)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    sizes = "--small", "--models", "vit", "--batches", "1", "2", "--rounds", "1"
    sections = "--sections", "kernels", "models", "--without-inductor"
    shown = run_on_double("-m", "benchmarks.gpu", *sizes, *sections)
    assert "of a copy" in shown and "batch 2" in shown
