"""transformers' `generate` with a compiled forward: its tokens, its speed and its decode step."""

import copy
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from benchmarks import limits, models, timing
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import (
    EAGER,
    FROZEN,
    INDUCTOR_FROZEN,
    inductor_vector_set,
    require_agreement,
    require_native_calls,
)
from benchmarks.workload import relative_error

PROMPTS, NEW_TOKENS, CACHE = (24, 128), 128, 256
STATIC: dict[str, Any] = {"cache_implementation": "static", "max_cache_len": CACHE}
INT8, INT4 = "firesteel_int8", "firesteel_int4"
OPTIONS: dict[str, dict[str, Any]] = {
    FROZEN: {"freeze": True},
    INT8: {"quantize": "int8"},
    INT4: {"quantize": "int4"},
}
# Of the first logits, relative L2. It catches nonsense; the loss in quality is measured elsewhere.
INT8_TOLERANCE = 0.2
# A call takes seconds, so fewer rounds than usual are as steady.
ROUNDS_IN_ONE = 5

PRETRAINED = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
OPENINGS = ("To light a fire without matches, you first", "The history of the compiler begins")
CHECKED_TOKENS = 48

GENERATE_COLUMNS = (
    Column(EAGER, "eager", "{:.0f}"),
    Column(INDUCTOR_FROZEN, "Inductor frozen", "{:.0f}"),
    Column(FROZEN, "float32", "{:.0f}"),
    Column(INT8, "int8", "{:.0f}"),
    Column("over_eager", "float32 vs eager", RATIO),
    Column("over_inductor", "float32 vs Inductor", RATIO),
)
STEP_COLUMNS = (
    *(Column(column.key, column.heading, "{:.2f}") for column in GENERATE_COLUMNS[:4]),
    Column("share_of_bandwidth", "float32 share of bandwidth", "{:.0%}"),
    Column("int8_over_float32", "int8 vs float32", RATIO),
)


def run(request: Request) -> Rows:
    torch.compiler.reset()
    model: Any = models.load("llama").model
    peers = [name for name in request.compilers if name == INDUCTOR_FROZEN]
    writers = {n: Writer(model, _compile(model, n)) for n in (EAGER, *peers, FROZEN, INT8)}
    rounds = max(request.rounds // ROUNDS_IN_ONE, 1)
    measured = {f"prompt of {n}": _measure(writers, n, rounds) for n in PROMPTS}
    title = f"generate: {NEW_TOKENS} tokens with a static cache of {CACHE}, ms"
    whole = tabulate(title, GENERATE_COLUMNS, ((name, m[0]) for name, m in measured.items()))
    title = "The decode step, with Dynamo's guards, ms"
    steps = tabulate(title, STEP_COLUMNS, ((name, m[1]) for name, m in measured.items()))
    return whole | {f"step, {name}": row for name, row in steps.items()}


def run_pretrained(_: Request) -> Rows:
    columns = (Column("static", "static cache", "{:.0f}"), Column("growing", "growing", "{:.0f}"))
    return tabulate("Greedy tokens of pretrained models, all equal to eager's", columns, _checks())


def _with_forward(model: Any, forward: Callable[..., Any]) -> Any:
    twin = copy.copy(model)
    twin.forward = forward
    return twin


def _compile(model: Any, name: str, **settings: Any) -> Callable[..., Any]:
    forward: Callable[..., Any] = model.forward
    if name == EAGER:
        return forward
    if name != INDUCTOR_FROZEN:
        settings |= {"backend": "firesteel", "options": OPTIONS[name] | {"fallback": False}}
    # Together, the contestants would pass Dynamo's limit of recompiles for one function.
    settings["isolate_recompiles"] = True
    compiled: Callable[..., Any] = torch.compile(forward, fullgraph=True, **settings)
    return compiled


class Writer:
    """One contestant. It notes how long each decode step takes."""

    def __init__(self, model: Any, forward: Callable[..., Any]) -> None:
        self.steps: list[float] = []
        self.weight_bytes = limits.weight_bytes(model)
        self.vocabulary = model.config.vocab_size

        @wraps(forward)  # `generate` looks at the signature.
        def timed(**inputs: Any) -> Any:
            start = time.perf_counter()
            outputs = forward(**inputs)
            if inputs["input_ids"].shape[1] == 1:
                self.steps.append(time.perf_counter() - start)
            return outputs

        self._model = _with_forward(model, timed)

    def __call__(self, prompt: Tensor, tokens: int = NEW_TOKENS, **settings: Any) -> Any:
        return _generate(self._model, prompt, tokens, **STATIC, **settings)


def _generate(model: Any, prompt: Tensor, tokens: int, **settings: Any) -> Any:
    return model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        use_cache=True,
        eos_token_id=None,
        max_new_tokens=tokens,
        pad_token_id=0,
        **settings,
    )


def _warm_up(writers: dict[str, Writer], prompt: Tensor) -> None:
    from torch._inductor import config

    def logits(name: str) -> list[Tensor]:
        return list(
            writers[name](prompt, 4, return_dict_in_generate=True, output_logits=True).logits
        )

    expected = logits(EAGER)
    if INDUCTOR_FROZEN in writers:
        with config.patch(freezing=True):
            require_agreement(INDUCTOR_FROZEN, logits(INDUCTOR_FROZEN), expected)
        inductor_vector_set()
    with require_native_calls():
        require_agreement(FROZEN, logits(FROZEN), expected)
    with require_native_calls():
        if not (error := relative_error(logits(INT8)[:1], expected[:1])) < INT8_TOLERANCE:
            raise RuntimeError(f"{INT8} differs from eager by {error:.1e}")


def _measure(writers: dict[str, Writer], length: int, rounds: int) -> tuple[Row, Row]:
    """The times of `generate` and of a decode step."""
    prompt = models.tokens(length, writers[EAGER].vocabulary)
    _warm_up(writers, prompt)
    for writer in writers.values():
        writer.steps.clear()
    calls: dict[str, Callable[[], object]] = {n: partial(w, prompt) for n, w in writers.items()}
    bandwidths: list[float] = []
    # The probe takes turns too, as the machine's speed drifts.
    calls["probe"] = lambda: bandwidths.append(
        limits.measure_machine.__wrapped__().gigabytes_per_second
    )
    times = timing.take_turns(calls, rounds, warm_up=False)

    whole = {name: times[name] for name in writers}
    add_ratio(whole, "over_eager", EAGER, FROZEN)
    add_ratio(whole, "over_inductor", INDUCTOR_FROZEN, FROZEN)
    step = {name: 1e3 * statistics.median(writer.steps) for name, writer in writers.items()}
    step["limit"] = writers[EAGER].weight_bytes / statistics.median(bandwidths) / 1e6
    add_ratio(step, "share_of_bandwidth", "limit", FROZEN)
    add_ratio(step, "int8_over_float32", FROZEN, INT8)
    return whole, step


def _checks() -> Iterator[tuple[str, Row]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    for name in PRETRAINED:
        torch.compiler.reset()
        gc.collect()
        try:
            tokenizer = AutoTokenizer.from_pretrained(name)
            model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        except OSError as error:
            print(f"{name} is left out: {error}")
            continue
        compiled = _with_forward(model, _compile(model, FROZEN, dynamic=True))
        row = {"static": 0.0, "growing": 0.0}
        for cache, settings in (("static", STATIC), ("growing", {})):
            for opening in OPENINGS:
                prompt = tokenizer(opening, return_tensors="pt").input_ids
                expected = _generate(model, prompt, CHECKED_TOKENS, **settings)
                with require_native_calls():
                    actual = _generate(compiled, prompt, CHECKED_TOKENS, **settings)
                if not actual.equal(expected):
                    raise RuntimeError(f"{name} with the {cache} cache differs from eager")
                row[cache] += actual.shape[1] - prompt.shape[1]
        yield name.rpartition("/")[2], row
