"""Checks the settings, takes the port, loads the model and serves."""

import ipaddress
import os
import re
import resource
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from firesteel._progress import progress
from firesteel.llm._extras import from_extra
from firesteel.llm._model import Model
from firesteel.llm._server.settings import KEY_VARIABLE, Settings


def serve(folder: str, engine_options: Mapping[str, Any], settings: Settings) -> None:
    settings = _checked(settings)
    queue = {"max_sequences": settings.max_sequences, "max_waiting": settings.max_waiting}
    with _listen(settings) as listener:
        # The engine loads without the GIL, and these imports take as long.
        with progress(f"loading {folder}"), ThreadPoolExecutor(1) as thread:
            loading = thread.submit(Model, folder, {**engine_options, **queue})
            with from_extra("llm", "Serving"):
                from firesteel.llm._server.connections import run
                from firesteel.llm._server.routes import make_application
            model = loading.result()
        # A broken tokenizer or template should stop the start, not fail each request.
        model.tokenizer()
        if model.has_template and model.native.kind == "causal":
            model.template()
        listed = settings.names or [model.name]
        aliases = [
            model.name,
            folder,
            *map(os.path.basename, (model.name, os.path.abspath(folder))),
        ]
        # Each client takes a descriptor, and the usual 1,024 are soon held by idle ones.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        run(
            lambda: make_application(model, listed, aliases, settings),
            listener,
            settings.client_timeout,
            f"Serving {listed[0]} at {_url(listener)}",
        )
        model.native.close()


def _checked(settings: Settings) -> Settings:
    # A key that was read from a file ends with a newline, and a pasted address with a slash.
    key = settings.api_key and settings.api_key.strip()
    origins = [origin.removesuffix("/").lower() for origin in settings.origins]
    if key is not None and not re.fullmatch("[ -~]+", key):
        raise ValueError(f"the API key (--api-key or {KEY_VARIABLE}) is empty, or is not ASCII")
    for origin in origins:
        if origin == "*" and key is None:
            raise ValueError("--allow-origin '*' lets every web page call, so it needs an API key")
        if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*]+", origin):
            raise ValueError(
                f"--allow-origin takes one such as http://localhost:3000, not {origin}"
            )
    return settings._replace(api_key=key, origins=origins)


def _listen(settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(
            settings.host.strip("[]"), settings.port, type=socket.SOCK_STREAM
        )
    except OSError as error:
        raise ValueError(f"--host '{settings.host}' is no address: {error.strerror}") from None
    # For a name such as localhost, IPv4 is what every client tries.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if settings.api_key is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise ValueError(
            f"other machines could reach {settings.host}, so it needs an API key. "
            f"Set {KEY_VARIABLE}, or give --api-key"
        )
    listener = socket.create_server(address, family=family)
    # Connections inherit it. Without it a token can wait 40 ms for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
