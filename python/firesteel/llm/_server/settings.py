"""What the operator of a server may choose."""

from collections.abc import Sequence
from typing import NamedTuple

KEY_VARIABLE = "FIRESTEEL_API_KEY"


class Settings(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = None
    names: Sequence[str] = ()
    origins: Sequence[str] = ()
    hosts: Sequence[str] = ()
    max_sequences: int = 16
    max_waiting: int = 256
    # A context of 128,000 tokens takes about 1 MiB, as text or as numbers.
    max_body_bytes: int = 4 << 20
    # Longer than the minute for which load balancers keep an idle connection.
    client_timeout: float = 75
    log_requests: bool = False
