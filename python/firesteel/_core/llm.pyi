"""The engine of src/llm. Every method may be called from any thread, and none needs torch."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

FinishReason: TypeAlias = Literal["stop", "length", "cancelled", "error"]

FORMAT_VERSION: int
MOST_TOP_LOGPROBS: int

class QueueFull(RuntimeError):
    """`max_waiting` requests already wait for a place in the batch."""

class Token:
    @property
    def id(self) -> int: ...
    @property
    def logprob(self) -> float:
        """By the model's own distribution, before any sampling option. NaN unless asked for."""
    @property
    def top_logprobs(self) -> list[tuple[int, float]]:
        """The likeliest tokens at this place, in falling order."""

class Update:
    """What has happened to a request since it was last read."""

    @property
    def tokens(self) -> list[Token]:
        """The stop token that ends a request is its last."""
    @property
    def prompt(self) -> list[Token]:
        """With `prompt_logprobs`, all of the prompt but its first token, in the first update."""
    @property
    def finish_reason(self) -> FinishReason | None: ...
    @property
    def error(self) -> str: ...
    @property
    def cached_tokens(self) -> int:
        """How much of the prompt was found in the cache."""

class Request:
    """Dropping the last reference cancels it."""

    @property
    def id(self) -> int: ...
    def read(self, timeout: float | None = None, *, to_end: bool = False) -> Update:
        """Waits for a token or the end, or only for the end. The update is empty after a timeout.

        It waits without the GIL, and Ctrl-C ends the wait.
        """
    def cancel(self) -> None:
        """Returns at once. The pages are free after the step that is under way."""

class Engine:
    def __init__(
        self,
        folder: bytes,
        *,
        threads: int = 0,
        context_length: int = 0,
        cache_tokens: int = 0,
        max_sequences: int = 16,
        max_waiting: int = 256,
        step_tokens: int = 256,
        prefix_cache: bool = True,
        speculate: int = 0,
        draft: bytes = b"",
    ) -> None:
        """0 stands for a default. A bad folder or option raises ValueError."""
    @property
    def kind(self) -> Literal["causal", "embedding"]: ...
    @property
    def context_length(self) -> int: ...
    @property
    def vocabulary_size(self) -> int: ...
    @property
    def embedding_size(self) -> int: ...
    @property
    def threads(self) -> int: ...
    def submit(
        self,
        prompt: Sequence[int],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        logit_bias: Mapping[int, float] = ...,
        seed: int | None = None,
        stop_tokens: Sequence[int] = ...,
        ignore_eos: bool = False,
        logprobs: int | None = None,
        prompt_logprobs: bool = False,
    ) -> Request:
        """Returns at once. Raises ValueError, which names the argument, or QueueFull."""
    def embed(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]:
        """Waits without the GIL. Calls take turns."""
    def fileno(self) -> int:
        """Readable while `take_ready` has something to give."""
    def take_ready(self) -> list[int]:
        """The ids of the requests that have had news since the last call. It never waits."""
    def statistics(self) -> dict[str, int]: ...
    def close(self) -> None:
        """Cancels all requests, and ends the engine's thread."""

def write_weights(archive: bytes, folder: bytes, quantize: str) -> None:
    """The native part of an export."""
