"""Tests the back end on a real GPU, and races it against eager PyTorch and Inductor.

    python -m benchmarks.gpu [--sections checks sanitizer kernels models]

It needs no network, and fails if a check does, or if a result is wrong. A missed target is only
shown. Each model has a process of its own, with empty caches. They all compile at once, and are
then timed one at a time.
"""

import argparse
import copy
import math
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import kernels, models, small_models
from benchmarks.workload import Workload, build, relative_error

CHECKS = Path(__file__).parents[1] / "tests/python/cuda/checks.py"
SECTIONS = ("checks", "sanitizer", "kernels", "models")
COMPILERS: dict[str, dict[str, Any]] = {
    "Firesteel": {"backend": "firesteel", "options": {"device": "cuda", "fallback": False}},
    "Inductor": {},
    "reduce-overhead": {"mode": "reduce-overhead"},
}
# The lead over Inductor's better mode that is aimed at, by the batch.
TARGETS = {1: 1.1, 32: 1.0}
TARGET_SHARE_OF_COPY, TARGET_FIRST_CALL = 0.85, 5
# In bfloat16 a result is right if it is hardly further from float32's than eager's is.
MOST_ERROR_OVER_EAGERS = 3
ROUNDS, TURN_SECONDS = 5, 0.03

Row = dict[str, float]


def take_turns(contestants: Mapping[str, Callable[[], object]], rounds: int) -> Row:
    """The median milliseconds of a call, in a run of calls that only waits at its end."""

    def seconds_of(call: Callable[[], object], count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    # Both kinds of CUDA graph are recorded within the first few calls.
    counts = {
        who: math.ceil(TURN_SECONDS / seconds_of(call, rounds + 1))
        for who, call in contestants.items()
    }
    turns = [
        {who: seconds_of(call, counts[who]) for who, call in contestants.items()}
        for _ in range(rounds)
    ]
    return {who: 1e3 * statistics.median(turn[who] for turn in turns) for who in contestants}


def run_checks(names: Iterable[str], deadline: float, sanitizer: str | None = None) -> bool:
    # Without PyTorch's cache of memory, the sanitizer sees where each tensor ends.
    tool = [sanitizer, "--error-exitcode=1", "--tool=memcheck"] if sanitizer else []
    environment = os.environ | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if sanitizer else {})
    try:
        done = subprocess.run(
            [*tool, sys.executable, str(CHECKS), *names],
            env=environment,
            timeout=deadline - time.monotonic(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    except subprocess.TimeoutExpired:
        print(f"FAILED  {' '.join(names)}: out of time")
        return False
    print(done.stdout, end="", flush=True)
    return done.returncode == 0


def race_kernels(request: argparse.Namespace) -> bool:
    """Those that memory limits, on matrices that are far larger than any cache."""
    sides = {kernels.ROWS: 32, kernels.WIDTH: 16} if request.small else {kernels.ROWS: 1 << 16}
    source = torch.empty([sides.get(side, side) for side in kernels.MATRIX], device="cuda")
    copying = take_turns({"copy": partial(torch.empty_like(source).copy_, source)}, request.rounds)
    bytes_in_a_millisecond = 2 * source.nbytes / copying["copy"]
    print(f"\nKernels in float32, ms. A copy moves {bytes_in_a_millisecond / 1e6:.0f} GB/s.")
    is_right = True
    for name, kernel in kernels.KERNELS.items():
        if kernel.operations:
            continue
        shapes = [[sides.get(side, side) for side in shape] for shape in kernel.shapes]
        arguments = [torch.randn(shape, device="cuda") for shape in shapes]
        functions = {"eager": kernel.function} | {
            who: torch.compile(kernel.function, dynamic=False, **COMPILERS[who])
            for who in request.compilers[:2]
        }
        results = {who: function(*arguments) for who, function in functions.items()}
        agrees = relative_error([results["Firesteel"]], [results["eager"]]) < 1e-4
        is_right &= agrees
        row = take_turns({w: partial(f, *arguments) for w, f in functions.items()}, request.rounds)
        moved = sum(tensor.nbytes for tensor in (*arguments, results["eager"]))
        share = moved / row["Firesteel"] / bytes_in_a_millisecond
        verdict = f"{share:.0%} of a copy (target {TARGET_SHARE_OF_COPY:.0%})"
        print(f"{name:24}{_cells(row)}  {verdict if agrees else 'WRONG'}", flush=True)
    return is_right


def _on_gpu(workload: Workload, dtype: torch.dtype) -> Workload:
    def move(tensor: Tensor) -> Tensor:
        return tensor.to("cuda", dtype if tensor.is_floating_point() else None)

    model = copy.deepcopy(workload.model).to("cuda", dtype)
    keywords = {name: move(value) for name, value in workload.kwargs.items()}
    return Workload(model, tuple(map(move, workload.args)), keywords)


def _enter_model(name: str, request: argparse.Namespace, pipe: Connection) -> None:
    """Sends the seconds of each first call. Then, when it is told to, the time of each batch."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for who in request.compilers:  # No model's first call pays for imports.
        torch.compile(lambda x: x + 1, **COMPILERS[who])(torch.ones(2, device="cuda"))
    on_cpu = build((small_models if request.small else models).MODELS[name])
    first_calls: Row = {}
    races = {}
    for batch in request.batches:
        exact = _on_gpu(on_cpu.batched(batch), torch.float32).run()
        workload = _on_gpu(on_cpu.batched(batch), torch.bfloat16)
        races[batch] = {"eager": workload.run}
        allowed = MOST_ERROR_OVER_EAGERS * relative_error(
            [y.float() for y in workload.run()], exact
        )
        for who in request.compilers:
            compiled = torch.compile(workload.model, dynamic=False, **COMPILERS[who])
            races[batch][who] = partial(workload.run, compiled)
            start = time.perf_counter()
            outputs = workload.run(compiled)
            torch.cuda.synchronize()
            first_calls.setdefault(who, time.perf_counter() - start)
            error = relative_error([y.float() for y in outputs], exact)
            if who == "Firesteel" and not error <= allowed:
                raise ValueError(f"at batch {batch} the error is {error:.1e}, over {allowed:.1e}")
    pipe.send(first_calls)
    pipe.recv()
    pipe.send({batch: take_turns(race, request.rounds) for batch, race in races.items()})


def _work_on_model(name: str, request: argparse.Namespace, pipe: Connection) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("FIRESTEEL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[cache] = f"{folder}/{cache}"
        try:
            _enter_model(name, request, pipe)
        except Exception:
            pipe.send(traceback.format_exc())


def race_models(request: argparse.Namespace, deadline: float) -> bool:
    context = multiprocessing.get_context("spawn")
    pipes, workers = {}, {}
    for name in request.models:
        pipes[name], theirs = context.Pipe()
        workers[name] = context.Process(target=_work_on_model, args=(name, request, theirs))
        workers[name].start()
        theirs.close()

    def receive(name: str, until: float) -> Any:
        try:
            is_ready = pipes[name].poll(max(until - time.monotonic(), 0))
            answer = pipes[name].recv() if is_ready else "it ran out of time"
        except EOFError:
            answer = "its process died"
        if isinstance(answer, str):
            print(f"FAILED  {name}: {answer}", flush=True)
            workers[name].kill()
            return None
        return answer

    time_for_races = 4 * len(workers)
    first_calls = {name: receive(name, deadline - time_for_races) for name in workers}
    print("\nModels in bfloat16, ms")
    leads: dict[tuple[str, float], list[float]] = {}
    finished = 0
    for name, seconds in first_calls.items():
        if seconds is None:
            continue
        pipes[name].send("go")
        rows = receive(name, deadline) or {}
        workers[name].join()
        finished += bool(rows)
        for batch, row in rows.items():
            print(f"{name:14} batch {batch:<3}{_cells(row)}", flush=True)
            if peers := [row[who] for who in request.compilers[1:]]:
                key = f"At batch {batch}, over Inductor's better mode", TARGETS.get(batch, 1)
                leads.setdefault(key, []).append(min(peers) / row["Firesteel"])
        print(f"{name:14} first, s {_cells(seconds)}")
        if "Inductor" in seconds:
            key = "The first call, over Inductor's", TARGET_FIRST_CALL
            leads.setdefault(key, []).append(seconds["Inductor"] / seconds["Firesteel"])
    for (what, target), ratios in leads.items():
        print(f"{what}: {statistics.geometric_mean(ratios):.2f}x (target {target}x)")
    return finished == len(workers)


def _cells(row: Row) -> str:
    return "".join(f"  {who} {value:8.3f}" for who, value in row.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--models", nargs="+", choices=models.MODELS, default=list(models.MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=list(TARGETS))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--seconds", type=float, default=560, help="what takes longer fails")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try this program")
    parser.add_argument("--without-inductor", action="store_true")
    request = parser.parse_args()
    request.compilers = list(COMPILERS)[: 1 if request.without_inductor else None]
    deadline = time.monotonic() + request.seconds
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)

    jobs: list[Callable[[], bool]] = []
    if "checks" in request.sections:
        jobs += [partial(run_checks, [name], deadline) for name in ("all", *request.models)]
    if "sanitizer" in request.sections:
        if sanitizer := shutil.which("compute-sanitizer"):
            jobs += [partial(run_checks, [name], deadline, sanitizer) for name in request.models]
        else:
            print("FAILED  compute-sanitizer is not on the PATH")
            jobs.append(lambda: False)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passes = list(pool.map(lambda job: job(), jobs))
    if "kernels" in request.sections:
        passes.append(race_kernels(request))
    if "models" in request.sections:
        passes.append(race_models(request, deadline))
    print("\nAll passed." if all(passes) else "\nSomething FAILED.")
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
