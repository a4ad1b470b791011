"""The engines of the section `llm`. Each has a process of its own, without PyTorch, since GNU's
OpenMP stops spinning once a process has more threads than cores.

It answers each line, such as ["decode", 8, 64], with tokens a second.
"""

import importlib
import json
import os
import random
import sys
import time
from typing import Any

from firesteel._core import llm
from firesteel.llm._bench import SHORT_PROMPT, Timer

MOST_STREAMS, LONGEST_PROMPT = 8, 512


class LlamaCpp:
    """Through its C interface. Like its own llama-bench, it samples nothing."""

    def __init__(self, path: str, threads: int, flash_attention: bool) -> None:
        self.api: Any = importlib.import_module("llama_cpp")
        api = self.api
        self.silence = api.llama_log_callback(lambda *_: None)
        api.llama_log_set(self.silence, None)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(os.fsencode(path), api.llama_model_default_params())
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.contexts = {}
        for streams in (1, MOST_STREAMS):
            settings = api.llama_context_default_params()
            settings.n_ctx, settings.n_seq_max = streams * LONGEST_PROMPT, streams
            settings.n_threads = settings.n_threads_batch = threads
            settings.flash_attn_type = int(flash_attention)
            self.contexts[streams] = api.llama_init_from_model(model, settings)
        self.batch = api.llama_batch_init(LONGEST_PROMPT, 0, 1)

    def step(self, streams: int, first: int, count: int) -> float:
        """Gives the seconds that the library takes."""
        batch, context = self.batch, self.contexts[streams]
        if first == 0:
            self.api.llama_memory_clear(self.api.llama_get_memory(context), False)
        batch.n_tokens = streams * count
        for i in range(batch.n_tokens):
            batch.token[i], batch.pos[i] = random.randrange(self.vocabulary), first + i % count
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, i // count
            batch.logits[i] = i % count == count - 1
        start = time.perf_counter()
        if status := self.api.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode has given {status}")
        self.api.llama_synchronize(context)
        return time.perf_counter() - start

    def prefill(self, length: int) -> float:
        return length / self.step(1, 0, length)

    def decode(self, streams: int, count: int) -> float:
        self.step(streams, 0, SHORT_PROMPT)
        return streams * count / sum(self.step(streams, SHORT_PROMPT + i, 1) for i in range(count))


def main() -> None:
    name, path, threads = sys.argv[1:]
    contestant = (
        Timer(llm.Engine(os.fsencode(path), threads=int(threads)))
        if name == "firesteel"
        else LlamaCpp(path, int(threads), flash_attention=name == "flash")
    )
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(getattr(contestant, method)(*arguments), flush=True)


if __name__ == "__main__":
    main()
