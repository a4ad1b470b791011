"""The wait for the first result, each time in a fresh process with empty caches.

`python -m benchmarks.first_call MODEL COMPILER THREADS` is one such process.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import FROZEN, INDUCTOR, compile_with, require_agreement

COLUMNS = (
    Column(INDUCTOR, "Inductor frozen"),
    Column(FROZEN, "Firesteel frozen"),
    Column("speedup", "vs Inductor", RATIO, averaged=True),
    Column("compile_seconds", "our compiling", "{:.2f}"),
    Column("prepare_seconds", "our packing", "{:.2f}"),
    Column("own_seconds", "our share", "{:.2f}"),
)


def run(request: Request) -> Rows:
    compilers = [compiler for compiler in request.compilers if compiler in (INDUCTOR, FROZEN)]
    rows = ((name, _measure(name, compilers)) for name in request.models)
    return tabulate("First call, seconds", COLUMNS, rows)


def _measure(name: str, compilers: list[str]) -> Row:
    row: Row = {}
    for compiler in compilers:
        row |= _in_fresh_process(name, compiler)
    add_ratio(row, "speedup", INDUCTOR, FROZEN)
    return row


def _in_fresh_process(name: str, compiler: str) -> Row:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    with tempfile.TemporaryDirectory(prefix="firesteel-bench-") as folder:
        inductor_cache = Path(folder, "inductor")
        empty_caches = {
            "FIRESTEEL_CACHE_DIR": str(Path(folder, "firesteel")),
            "TORCHINDUCTOR_CACHE_DIR": str(inductor_cache),
            "TMPDIR": folder,  # Inductor keeps precompiled headers here, outside its cache.
        }
        command = [sys.executable, "-m", __name__, name, compiler, str(torch.get_num_threads())]
        output = subprocess.check_output(command, env=os.environ | empty_caches, text=True)
        if compiler == INDUCTOR:  # Spares the steady section from compiling the same again.
            shutil.copytree(inductor_cache, cache_dir(), dirs_exist_ok=True)
    row: Row = json.loads(output.splitlines()[-1])
    return row


def _in_this_process(name: str, compiler: str) -> Row:
    workload = models.load(name)
    expected = workload.run()
    compiled = compile_with(compiler, workload)
    require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
    row = {compiler: compiled.first_call_seconds}
    if compiler != INDUCTOR:
        import firesteel

        ours = firesteel.statistics()
        row["compile_seconds"] = ours.compile_seconds
        row["prepare_seconds"] = ours.prepare_seconds
        row["own_seconds"] = ours.compile_seconds + ours.prepare_seconds
        row |= {f"stage {stage}": seconds for stage, seconds in ours.stage_seconds.items()}
    return row


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[3]))
    print(json.dumps(_in_this_process(sys.argv[1], sys.argv[2])))
