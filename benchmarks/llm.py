"""The language-model engine beside llama.cpp, and how soon it starts."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import int4, llama_cpp, models
from benchmarks.llm_contestants import LONGEST_PROMPT, MOST_STREAMS
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.workload import build

MODELS = {"135M": models.llama, "500M": int4.llama_500m}
NEW_TOKENS = 64
TASKS = {
    "prefill": ("prefill", LONGEST_PROMPT),
    "decode": ("decode", 1, NEW_TOKENS),
    "streams": ("decode", MOST_STREAMS, NEW_TOKENS),
}
# llama.cpp counts with the better of its two kinds of attention, for each task.
PEERS = ("flash", "plain")
# Only decoding one stream follows the memory's swings. The other tasks need fewer rounds.
ROUNDS_IN_ONE = 3
# Until the last contestant's threads have stopped spinning.
PAUSE_SECONDS = 0.05
FIRST_TOKEN = (
    "import sys, firesteel.llm as m; m.Engine(sys.argv[1]).generate([1], max_new_tokens=1)"
)

COLUMNS = (
    *(
        column
        for task in TASKS
        for column in (
            Column(task, task, "{:.0f}"),
            Column(f"their_{task}", "llama.cpp", "{:.0f}"),
            Column(f"{task}_gain", "against it", RATIO),
        )
    ),
    Column("scaling", f"{MOST_STREAMS} streams against one", RATIO),
    Column("start", "warm start, s", "{:.2f}"),
)


def run(request: Request) -> Rows:
    if not llama_cpp.is_installed():
        print("\nllama.cpp is left out: it needs the packages llama-cpp-python and gguf.")

    def rows() -> Iterator[tuple[str, Row]]:
        for name, make in MODELS.items():
            with tempfile.TemporaryDirectory(prefix="firesteel-bench-") as folder:
                convert(build(make).model, Path(folder))
                for scheme in llama_cpp.FORMATS:
                    yield f"{name} {scheme}", measure(Path(folder, scheme), request.rounds)

    return tabulate("The engine beside llama.cpp, tokens a second", COLUMNS, rows())


def convert(model: Any, folder: Path) -> None:
    from firesteel.llm._export import export_model

    for scheme in llama_cpp.FORMATS:
        export_model(model, folder / scheme, quantize=scheme)
    if llama_cpp.is_installed():
        llama_cpp.write_model(model, floats := folder / "floats.gguf")
        for scheme in llama_cpp.FORMATS:
            llama_cpp.quantize(floats, folder / f"{scheme}.gguf", scheme)
        floats.unlink()


@contextlib.contextmanager
def contestant(name: str, path: Path) -> Iterator[Callable[[object], float]]:
    threads = str(torch.get_num_threads())
    command = [sys.executable, "-m", "benchmarks.llm_contestants", name, str(path), threads]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def ask(task: object) -> float:
            assert child.stdin and child.stdout
            time.sleep(PAUSE_SECONDS)
            print(json.dumps(task), file=child.stdin, flush=True)
            return float(child.stdout.readline())

        ask(("decode", 1, 2))
        ask(("prefill", LONGEST_PROMPT))
        yield ask


def warm_start(folder: Path) -> float:
    """From the start of Python to its end."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_TOKEN, folder], check=True)
    return time.perf_counter() - start


def measure(folder: Path, rounds: int) -> Row:
    paths = {"firesteel": folder}
    if llama_cpp.is_installed():
        paths |= dict.fromkeys(PEERS, folder.with_suffix(".gguf"))
    row: Row = {}
    with contextlib.ExitStack() as stack:
        asks = {name: stack.enter_context(contestant(name, path)) for name, path in paths.items()}
        turns = {
            task: [
                {name: ask(call) for name, ask in asks.items()}
                for _ in range(rounds if task == "decode" else max(rounds // ROUNDS_IN_ONE, 1))
            ]
            for task, call in TASKS.items()
        }
    for task in TASKS:
        speeds = {name: statistics.median(turn[name] for turn in turns[task]) for name in asks}
        row[task] = speeds.pop("firesteel")
        if speeds:
            row[f"their_{task}"] = max(speeds.values())
        add_ratio(row, f"{task}_gain", task, f"their_{task}")
    add_ratio(row, "scaling", "streams", "decode")
    row["start"] = statistics.median(warm_start(folder) for _ in range(rounds))
    return row
