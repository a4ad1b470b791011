"""NVIDIA's assembler, from the pinned package nvidia-cuda-nvcc."""

import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

REPORT = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class Assembled(NamedTuple):
    registers: int
    local_bytes: int  # Of spills, and of any other use of the stack.


def assemble(ptx, architecture):
    """Each kernel of one module, by its name. `architecture` is such as "sm_90"."""
    (program,) = (f for f in importlib.metadata.files("nvidia-cuda-nvcc") if f.name == "ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        command = [program.locate(), "--gpu-name", architecture, "--verbose", "--warning-as-error"]
        done = subprocess.run([*command, "kernels.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = {
        name: Assembled(int(registers), max(int(stack), int(spills)))
        for name, stack, spills, registers in REPORT.findall(done.stderr)
    }
    assert kernels.keys() == set(re.findall(r"\.entry (\w+)", ptx))
    return kernels


def modules_in(log):
    """The modules that FIRESTEEL_LOG=assembly has printed."""
    return re.findall(r"^\.version .*?(?=^\.version |\Z)", log, re.DOTALL | re.MULTILINE)
