"""How soon firesteel.compile gives a result, and what it adds to each call."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import fresh_process, models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import capture_firesteel, require_agreement, require_native_calls
from benchmarks.timing import take_turns

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IMAGE_SIZES = ((480, 640), (500, 375), (427, 640), (640, 640))
OURS, BACKEND = "firesteel.compile", "torch.compile"

SECONDS = "{:.2f}"
FIRST_CALL_COLUMNS = (
    Column("dynamo", "Dynamo alone", SECONDS),
    Column("cold", "firesteel.compile", SECONDS),
    Column("share", "share", SECONDS, averaged=True),
    Column("warm", "warm cache", SECONDS),
    Column("capture", "of which capture", SECONDS),
)
CALL_COLUMNS = (
    Column("exported", ".pt2", "{:.3f}"),
    Column(OURS, OURS, "{:.3f}"),
    Column("ratio", "vs .pt2", RATIO),
    Column(BACKEND, BACKEND, "{:.3f}"),
)


def run(request: Request) -> Rows:
    names = request.among(models.MODELS, ()).models
    rows = ((name, fresh_process.measure_in(__name__, name, OURS)) for name in names)
    return tabulate("First call, seconds", FIRST_CALL_COLUMNS, rows)


def run_chat(_: Request) -> Rows:
    def rows() -> Any:
        for door in (OURS, BACKEND):
            with tempfile.TemporaryDirectory(prefix="firesteel-bench-") as cache:
                for state in ("cold", "warm"):
                    yield (
                        f"{door}, {state}",
                        fresh_process.measure_in(__name__, "chat", door, cache),
                    )

    columns = [Column(key, f"{key} token", SECONDS) for key in ("first", "second")]
    return tabulate("A chat, seconds from the loaded model", columns, rows())


def run_detector(_: Request) -> Rows:
    columns = [
        Column(f"size {i}", "{} x {}".format(*size), SECONDS) for i, size in enumerate(IMAGE_SIZES)
    ]
    doors = ("eager", OURS, BACKEND)
    rows = ((door, fresh_process.measure_in(__name__, "detector", door)) for door in doors)
    return tabulate("Faster R-CNN, seconds for each new size", columns, rows)


def run_calls(request: Request) -> Rows:
    import firesteel

    workload = models.load("mobilenet_v3")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(torch.export.export(workload.model, workload.args), archive)
        exported = firesteel.load(archive, threads=torch.get_num_threads())
    forms = {"exported": exported} | {d: _compile(workload.model, d) for d in (BACKEND, OURS)}
    with torch.no_grad():
        calls = {name: partial(form, *workload.args) for name, form in forms.items()}
        for name, call in calls.items():
            require_agreement(name, [torch.as_tensor(call())], workload.run())
        row = take_turns(calls, request.rounds)
    add_ratio(row, "ratio", OURS, "exported")
    return tabulate("A frozen call, milliseconds", CALL_COLUMNS, [("mobilenet_v3", row)])


def _compile(model: Any, door: str, dynamic: bool | None = None) -> Any:
    import firesteel

    if door == OURS:
        return firesteel.compile(model, freeze=True, dynamic=dynamic)
    if door == BACKEND:
        return torch.compile(model, backend="firesteel", options={"freeze": True}, dynamic=dynamic)
    return model


def _seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _first_calls(name: str) -> Row:
    """Ours comes first, so that it gains nothing from what Dynamo loads."""
    workload = models.load(name)
    expected = workload.run()
    cold = capture_firesteel(workload, freeze=True, fullgraph=True)
    require_agreement(name, cold.outputs, expected)
    import firesteel

    stages = firesteel.statistics().stage_seconds
    row = {"cold": cold.first_call_seconds, "capture": stages["trace"] + stages["guard"]}
    del cold
    row["dynamo"] = _seconds_of(
        lambda: workload.run(torch.compile(workload.model, backend="eager"))
    )
    # Other weights, so that they are packed again.
    row["warm"] = capture_firesteel(models.load(name), freeze=True).first_call_seconds
    add_ratio(row, "share", "cold", "dynamo")
    return row


def _first_tokens(door: str) -> Row:
    """As examples/chat.py does it."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    question = [{"role": "user", "content": "How do I light a fire without matches?"}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    settings = {"max_new_tokens": 2, "cache_implementation": "static", "max_cache_len": 2048}
    times: list[float] = []

    def note_time(*_: object) -> bool:
        times.append(time.perf_counter() - start)
        return False

    start = time.perf_counter()
    eager, model.forward = model.forward, _compile(model.forward, door, dynamic=True)
    with require_native_calls():
        tokens = model.generate(**prompt, **settings, stopping_criteria=[note_time])
    model.forward = eager
    if not torch.equal(tokens, model.generate(**prompt, **settings)):
        raise RuntimeError("the tokens are not eager's")
    return {"first": times[0], "second": times[1]}


@torch.no_grad()
def _new_sizes(door: str) -> Row:
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    torch.manual_seed(0)
    model = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=5).eval()
    compiled, row = _compile(model, door), {}
    for number, size in enumerate(IMAGE_SIZES[: 2 if door == BACKEND else None]):  # Minutes each.
        row[f"size {number}"] = _seconds_of(partial(compiled, [torch.rand(3, *size)]))
    return row


def _in_this_process(name: str, door: str) -> Row:
    cases = {"chat": _first_tokens, "detector": _new_sizes}
    return cases[name](door) if name in cases else _first_calls(name)


if __name__ == "__main__":
    fresh_process.serve(_in_this_process)
