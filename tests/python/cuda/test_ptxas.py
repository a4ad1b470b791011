"""NVIDIA's assembler takes the generated PTX, and keeps every value in a register."""

import os
import subprocess
from pathlib import Path

import ptxas
import pytest
import torch
from torch.utils._pytree import tree_map_only

from benchmarks import models

BUILD = Path(__file__).parents[3] / "build/dev"
ARCHITECTURES = "sm_80", "sm_90"


def spills_in(modules, architecture):
    """The bytes of each kernel that has any."""
    assert modules
    kernels = [item for ptx in modules for item in ptxas.assemble(ptx, architecture).items()]
    return {name: kernel.local_bytes for name, kernel in kernels if kernel.local_bytes}


def modules_of_tests(pattern, architecture):
    variables = {"FIRESTEEL_LOG": "assembly", "FIRESTEEL_TEST_CAPABILITY": architecture[3:]}
    command = [BUILD / "tests/cpp/cuda_tests", f"--gtest_filter={pattern}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return ptxas.modules_in(done.stderr)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_of_real_sizes_assemble_without_spills(architecture):
    assert not spills_in(modules_of_tests("RealSizes.*", architecture), architecture)


@pytest.mark.long
def test_all_that_the_emulator_runs_assembles():
    modules = modules_of_tests("-RealSizes.*", "sm_90")
    assert sum(len(ptxas.assemble(ptx, "sm_90")) for ptx in modules) > 500


def test_a_spill_is_reported():
    ptx = """.version 8.0\n.target sm_80\n.address_size 64
    .visible .entry spilling(.param .u64 p) {
      .local .b32 words[64]; .reg .b64 %p, %i; .reg .b32 %x;
      ld.param.u64 %p, [p]; mov.u64 %i, words; add.s64 %i, %i, %p;
      st.local.b32 [words], 1; ld.local.b32 %x, [%i]; st.global.b32 [%p], %x; ret;
    }"""
    assert spills_in([ptx], "sm_80") == {"spilling": 256}


def export(name, dtype, batch, archive):
    workload = models.MODELS[name]().batched(batch)
    args, kwargs = tree_map_only(
        torch.Tensor,
        lambda x: x.to(dtype) if x.is_floating_point() else x,
        (workload.args, workload.kwargs),
    )
    model = workload.model.eval().requires_grad_(False).to(dtype)
    torch.export.save(torch.export.export(model, args, kwargs), archive)


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "batch"), [("bfloat16", 1), ("bfloat16", 32), ("float32", 1)])
@pytest.mark.parametrize("name", models.MODELS)
def test_the_ten_models_assemble_without_spills(name, dtype, batch, tmp_path):
    archive = tmp_path / "model.pt2"
    export(name, getattr(torch, dtype), batch, archive)
    for architecture in ARCHITECTURES:
        folder = tmp_path / architecture
        options = "--device", "cuda", "--emit", "ptx", "--gpu", architecture, "--output", folder
        subprocess.run([BUILD / "firesteel", "build", archive, *options], check=True)
        assert not spills_in([file.read_text() for file in folder.iterdir()], architecture)
    archive.unlink()
