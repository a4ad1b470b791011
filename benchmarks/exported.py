"""Default exports, run by the firesteel command and checked against eager.

python -m benchmarks.exported resnet50 bert     # or ten, zoo, or names from the zoo
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves

import firesteel
from benchmarks import models
from benchmarks.report import RATIO, Column, Row, add_ratio, tabulate
from benchmarks.runners import FROZEN, compile_firesteel, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload, build
from benchmarks.zoo.__main__ import MODELS as ZOO

COMMAND = Path(__file__).parents[1] / "build" / "dev" / "firesteel"
GROUPS = {"ten": list(models.MODELS), "zoo": list(ZOO)}
BUILDERS = ZOO | models.MODELS

COLUMNS = (
    Column("error", "error", "{:.1e}"),
    Column("first_result", "first result, s", "{:.2f}"),
    Column("peak", "peak MB", "{:.0f}"),
    Column("packed", "packed MB", "{:.0f}"),
    Column("library", "library MB", "{:.2f}"),
    Column("exported", "exported, ms"),
    Column(FROZEN, "frozen backend, ms"),
    Column("speed", "vs backend", RATIO, averaged=True),
)


def command(*words: str | Path) -> str:
    """Runs with no cache of machine code."""
    environment = os.environ | {"FIRESTEEL_CACHE_DIR": ""}
    threads = ["--threads", str(torch.get_num_threads())]
    result = subprocess.run(
        [COMMAND, *words, *threads], env=environment, capture_output=True, text=True
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip() or f"the exit status is {result.returncode}")
    return result.stdout


def check(workload: Workload, archive: Path, inputs: Path) -> Row:
    torch.export.save(torch.export.export(workload.model, workload.args, workload.kwargs), archive)
    leaves = tree_leaves((workload.args, workload.kwargs))
    arrays = [leaf.numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    ports = json.loads(command("inspect", archive, "--json"))["inputs"]
    named: dict[str, Any] = dict(zip((port["name"] for port in ports), arrays, strict=True))
    numpy.savez(inputs, **named)
    outputs = archive.with_name("outputs.npz")
    start = time.perf_counter()
    command("run", archive, "--input", inputs, "--output", outputs)
    seconds = time.perf_counter() - start
    actual = [torch.from_numpy(array) for array in numpy.load(outputs).values()]
    error = require_agreement("the exported program", actual, workload.run())
    return {"error": error, "first_result": seconds}


def measure(workload: Workload, archive: Path, inputs: Path, rounds: int) -> Row:
    bench = json.loads(command("bench", archive, "--input", inputs, "--runs", "1", "--json"))
    built = json.loads(command("build", archive, "--output", archive.parent, "--json"))
    row = {
        "peak": bench["peak_bytes"] / 1e6,
        "packed": bench["packed_weight_bytes"] / 1e6,
        "library": built["library"]["bytes"] / 1e6,
    }
    program = firesteel.load(archive, threads=torch.get_num_threads())
    backend = compile_firesteel(workload, freeze=True)
    require_agreement("the frozen backend", backend.outputs, workload.run())
    calls = {
        "exported": partial(workload.run, program),
        FROZEN: partial(workload.run, backend.model),
    }
    row |= take_turns(calls, rounds)
    add_ratio(row, "speed", FROZEN, "exported")
    return row


def rows(names: list[str], rounds: int, failed: list[str]) -> Iterator[tuple[str, Row]]:
    for name in names:
        torch.compiler.reset()
        workload = build(BUILDERS[name])
        with tempfile.TemporaryDirectory(prefix="firesteel-bench-") as folder:
            files = Path(folder, "model.pt2"), Path(folder, "inputs.npz")
            try:
                row = check(workload, *files)
                yield name, row | (measure(workload, *files, rounds) if rounds else {})
            except Exception as error:
                failed.append(name)
                print(f"{name} FAILED  {type(error).__name__}: {str(error)[:1000]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exported", description=__doc__)
    parser.add_argument("names", nargs="*", default=["ten"], help="models, ten or zoo")
    parser.add_argument("--rounds", type=int, default=15, help="turns of timing; 0 only checks")
    arguments = parser.parse_args()
    names = [name for chosen in arguments.names for name in GROUPS.get(chosen, [chosen])]
    if unknown := [name for name in names if name not in BUILDERS]:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(BUILDERS)}")
    failed: list[str] = []
    tabulate("Exported programs", COLUMNS, rows(names, arguments.rounds, failed))
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
