"""Arm's instructions for matrices, in built libraries under an emulator."""

import re

import numpy
import pytest
import torch
from exporting import CONSUMERS, assert_same, command, execute, save
from test_libraries import link, on_x86
from torch import nn


@on_x86
@pytest.mark.long  # The C++ tests emulate these instructions, and test_int8.py runs under qemu.
@pytest.mark.parametrize(
    ("flags", "instructions"),
    [
        (("--quantize", "int8"), ("smmla", "sdot")),
        (("--precision", "bfloat16"), ("bfmmla", "bfdot")),
    ],
)
def test_a_library_takes_them_where_the_cpu_has_them(flags, instructions, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(96, 24))
    with torch.no_grad():
        # bfloat16 then holds both operands, so it changes nothing.
        model[0].weight.copy_(model[0].weight.bfloat16())
    x = torch.randn(5, 96).bfloat16().float()
    path = save(tmp_path / "perceptron.pt2", model, (x,))
    command("build", path, *flags, "--cpu", "neonmmla,neondot", "-o", tmp_path)
    library = tmp_path / "libperceptron.so"
    code = execute("aarch64-linux-gnu-objdump", "-d", library).stdout
    assert all(f"\t{name}\t" in code for name in instructions)

    source = CONSUMERS / "run_perceptron.c"
    program = link(tmp_path, library, compiler="aarch64-linux-gnu-gcc", source=source)
    x.numpy().tofile(tmp_path / "x")
    files = (tmp_path / name for name in ("perceptron.safetensors", "x", "y"))
    emulator = ("-L", "/usr/aarch64-linux-gnu", program, *files)
    results = []
    for cpu, chosen in (("max", "neonmmla"), ("neoverse-n1", "neondot")):
        done = execute("qemu-aarch64", "-cpu", cpu, *emulator)
        assert (done.stdout, done.stderr) == (f"{chosen}\n", "")
        results.append(numpy.fromfile(tmp_path / "y", "float32").reshape(5, 24))
    assert_same(*results)
    assert_same(results[0], model(x).detach(), tolerance=0.05)

    # Each smmla or bfmmla becomes a nop, as if the CPU got them wrong.
    image = library.read_bytes()
    for word in set(re.findall(rf"\t([0-9a-f]{{8}}) \t{instructions[0]}\t", code)):
        image = image.replace(bytes.fromhex(word)[::-1], bytes.fromhex("d503201f")[::-1])
    library.write_bytes(image)
    done = execute("qemu-aarch64", "-cpu", "max", *emulator)
    assert done.stdout == "neondot\n"
    assert done.stderr.count("not using the code for neonmmla") == 1
    assert_same(numpy.fromfile(tmp_path / "y", "float32").reshape(5, 24), results[1])
