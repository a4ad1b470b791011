"""How quickly an exported model runs here."""

import os
import random
import statistics
import time

from firesteel._core import llm

# Decoding follows a prompt of this length.
SHORT_PROMPT = 16


class Timer:
    """Each method gives tokens a second. Prompts are random, so none is found in the cache."""

    def __init__(self, engine: llm.Engine) -> None:
        self.engine = engine
        self.random = random.Random(0)

    def prompt(self, length: int) -> list[int]:
        return self.random.choices(range(self.engine.vocabulary_size), k=length)

    def submit(self, prompt: list[int], count: int) -> llm.Request:
        return self.engine.submit(prompt, max_new_tokens=count, temperature=0, ignore_eos=True)

    def prefill(self, length: int) -> float:
        prompt = self.prompt(length)
        start = time.perf_counter()
        if self.engine.kind == "embedding":
            self.engine.embed([prompt])
        else:
            finish(self.submit(prompt, 1))
        return length / (time.perf_counter() - start)

    def decode(self, streams: int, count: int, after: int = SHORT_PROMPT) -> float:
        """Less the time that other prompts take to their first tokens. Sampling is included."""
        runs = (1, 1, count + 1)
        *firsts, whole = (self.seconds(streams, tokens, after) for tokens in runs)
        first = min(firsts)
        # On a busy machine the shorter run may take longer.
        return streams * count / (whole - first if first < whole else whole)

    def seconds(self, streams: int, count: int, after: int) -> float:
        prompts = [self.prompt(after) for _ in range(streams)]
        start = time.perf_counter()
        for request in [self.submit(prompt, count) for prompt in prompts]:
            finish(request)
        return time.perf_counter() - start


def finish(request: llm.Request) -> None:
    if error := request.read(to_end=True).error:
        raise RuntimeError(error)


def bench(
    folder: str | os.PathLike[str],
    *,
    prompt_tokens: int = 512,
    new_tokens: int = 128,
    streams: int = 8,
    rounds: int = 3,
    threads: int = 0,
) -> dict[str, float]:
    """Speeds are medians. Lengths that the model's context cannot hold are cut to it."""
    counts = {
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "streams": streams,
        "rounds": rounds,
    }
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} is {count}, but must be at least 1")
    start = time.perf_counter()
    engine = llm.Engine(os.fsencode(folder), threads=threads, max_sequences=streams)
    loaded = time.perf_counter()
    try:
        timer = Timer(engine)
        after = min(SHORT_PROMPT, engine.context_length // 2)
        timer.prefill(after)
        prompt_tokens = min(prompt_tokens, engine.context_length - 1)
        result = {
            "threads": engine.threads,
            "load_seconds": loaded - start,
            "first_token_seconds": time.perf_counter() - start,
            "prompt_tokens": prompt_tokens,
            "prefill_tokens_per_second": statistics.median(
                timer.prefill(prompt_tokens) for _ in range(rounds)
            ),
        }
        if engine.kind == "embedding":
            return result
        new_tokens = min(new_tokens, engine.context_length - after - 1)
        result |= {"new_tokens": new_tokens, "streams": streams}
        for name, count in (("decode", 1), ("batch", streams)):
            result[f"{name}_tokens_per_second"] = statistics.median(
                timer.decode(count, new_tokens, after) for _ in range(rounds)
            )
        return result
    finally:
        engine.close()


def describe(result: dict[str, float]) -> str:
    rows = {
        "Threads": f"{result['threads']}",
        "Load": f"{result['load_seconds']:.2f} s",
        "First token": f"{result['first_token_seconds']:.2f} s, with the load",
    }
    labels = {
        "prefill": f"Prefill of {result['prompt_tokens']}",
        "decode": f"Decode of {result.get('new_tokens')}",
        "batch": f"Decode, {result.get('streams')} at once",
    }
    for name, label in labels.items():
        if (speed := result.get(f"{name}_tokens_per_second")) is not None:
            rows[label] = f"{speed:,.1f} tokens/s"
    width = max(map(len, rows))
    return "\n".join(f"{label:{width}}  {value}" for label, value in rows.items())
