"""Runs the application under uvicorn, which by itself would wait for a stalled client for ever."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_HEADER_BYTES = 64 << 10


class _Connection(H11Protocol):
    """Drops a client that takes too long over its headers, or that has stopped reading."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def on_response_complete(self) -> None:
        self._start_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _start_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._check, unsent)

    def _check(self, unsent_before: int) -> None:
        if 0 < self.transport.get_write_buffer_size() < unsent_before:
            self._start_timer()
        elif self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            self.transport.abort()


def run(
    make_application: Callable[[], ASGIApp], listener: socket.socket, timeout: float, greeting: str
) -> None:
    """Until SIGTERM or SIGINT, and then until the requests that have begun have ended."""

    async def serve() -> None:
        config = uvicorn.Config(
            make_application(),
            interface="asgi3",
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=timeout,  # type: ignore[arg-type]
            h11_max_incomplete_event_size=MOST_HEADER_BYTES,
        )
        server = uvicorn.Server(config)
        # When it has drained, uvicorn raises the signal again, for the handler that it found.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        print(greeting, file=sys.stderr, flush=True)
        await server.serve([listener])
        if server.force_exit:
            # A second Ctrl-C. Each request that asyncio cancelled would print a traceback.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    asyncio.run(serve())
