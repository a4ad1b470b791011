"""Runs requests for embeddings in turns, so that a large one holds up no other."""

import asyncio
import base64
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from firesteel.llm._model import Model
from firesteel.llm._server.errors import busy, to_json
from firesteel.llm._server.requests import Embedding

# Enough to fill the cores, and about a tenth of a second for a small model.
_TOKENS_PER_TURN = 1024


class Embedder:
    def __init__(self, model: Model, most_requests: int) -> None:
        self._native, self._most_requests = model.native, most_requests
        self._thread = ThreadPoolExecutor(1)
        self._requests = 0

    async def answer(self, job: Embedding) -> str:
        """The reply, as JSON."""
        if self._requests >= self._most_requests:
            raise busy("its queue is full")
        self._requests += 1
        try:
            run = asyncio.get_running_loop().run_in_executor
            items = [await run(self._thread, self._embed, job, turn) for turn in _turns(job.inputs)]
        finally:
            self._requests -= 1
        tokens = sum(map(len, job.inputs))
        usage = to_json({"prompt_tokens": tokens, "total_tokens": tokens})
        data, model = ",".join(items), to_json(job.model_name)
        return f'{{"object":"list","data":[{data}],"model":{model},"usage":{usage}}}'

    def _embed(self, job: Embedding, turn: slice) -> str:
        """Also writes the JSON, which for a whole batch would stall the event loop."""
        items = []
        for index, vector in enumerate(self._native.embed(job.inputs[turn]), turn.start):
            value = _base64(vector) if job.as_base64 else vector
            items.append(to_json({"object": "embedding", "index": index, "embedding": value}))
        return ",".join(items)


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _turns(inputs: list[list[int]]) -> Iterator[slice]:
    start = tokens = 0
    for end, tokens_of_input in enumerate(map(len, inputs), 1):
        tokens += tokens_of_input
        if tokens >= _TOKENS_PER_TURN or end == len(inputs):
            yield slice(start, end)
            start, tokens = end, 0
