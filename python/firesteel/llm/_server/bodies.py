"""Receives bodies within limits of size, time and memory, and reads them off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import Request

from firesteel.llm._server.errors import Refusal, busy
from firesteel.llm._server.settings import Settings

_Job = TypeVar("_Job")

# The bodies that are arriving or waiting to be read may add up to this many of the largest.
_BODIES_HELD = 32
# One of this size is read in milliseconds. It never waits for larger ones, or for their memory.
_SMALL_BYTES = 64 << 10


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._most_bytes, self._timeout = settings.max_body_bytes, settings.client_timeout
        self._held_bytes = 0
        self._small, self._large = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def read(self, request: Request, reader: Callable[[bytes], _Job]) -> _Job:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal("A Content-Encoding is not supported.", status=415)
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            try:
                await asyncio.wait_for(self._receive(request, body), self._timeout)
            except asyncio.TimeoutError:
                message = f"The body did not arrive within {self._timeout:g} seconds."
                raise Refusal(message, status=408, headers={"Connection": "close"}) from None
            thread = self._small if len(body) <= _SMALL_BYTES else self._large
            return await asyncio.get_running_loop().run_in_executor(thread, reader, bytes(body))
        finally:
            self._held_bytes -= len(body)
            body.clear()

    async def _receive(self, request: Request, body: bytearray) -> None:
        async for chunk in request.stream():
            body += chunk
            self._held_bytes += len(chunk)
            self._check_size(len(body))
            if len(body) > _SMALL_BYTES and self._held_bytes > _BODIES_HELD * self._most_bytes:
                raise busy("too many large requests are arriving")

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            message = f"The body is larger than the limit of {self._most_bytes} bytes."
            raise Refusal(message, code="request_too_large", status=413)
