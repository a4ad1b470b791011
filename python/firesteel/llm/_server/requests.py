"""From the body of a request to tokens and settings. This runs beside the event loop."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from firesteel._core import llm
from firesteel.llm._model import Model
from firesteel.llm._server.errors import Refusal, shorten
from firesteel.llm._server.fields import (
    Fields,
    as_integer,
    as_list,
    as_number,
    as_text,
    blaming,
    invalid,
    parse,
)

# The first three are OpenAI's own limits.
MOST_CHOICES = 128
MOST_INPUTS = 2048
DEFAULT_COMPLETION_TOKENS = 16
MOST_STOPS = 64
LONGEST_STOP = 1024
MOST_TEMPLATE_OPTIONS = 64
LONGEST_LABEL = 1024
# A reply that is not streamed is held whole, at about 250 bytes for each of these.
MOST_HELD_LOGPROBS = 1 << 20
# Each choice gets a copy of them, while the event loop waits.
MOST_BIASES = 1 << 18

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.01, 100),
}
# Clients send these as a matter of course. With such a value they ask for what happens anyway.
_CHAT_DEFAULTS: dict[str, list[Any]] = {
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
    "metadata": [{}],
    "service_tier": ["auto", "default"],
}


@dataclass
class Prompt:
    tokens: list[int]
    text: str | None = None
    """If it came as text."""


@dataclass
class Generation:
    """`n` choices for each prompt."""

    is_chat: bool
    model_name: str
    n: int
    sampling: dict[str, Any]
    stops: list[str]
    is_streamed: bool
    streams_usage: bool
    echoes: bool = False
    prompts: list[Prompt] = field(default_factory=list)


@dataclass
class Embedding:
    model_name: str
    inputs: list[list[int]]
    as_base64: bool


class Reader:
    def __init__(self, model: Model, names: Sequence[str], most_sequences: int) -> None:
        self._model, self._names = model, names
        self._most_choices = min(MOST_CHOICES, most_sequences)

    def chat(self, body: bytes) -> Generation:
        fields = parse(body)
        job = self._generation(fields, is_chat=True)
        listed = fields.require("messages")
        if not isinstance(listed, list) or not listed:
            raise invalid("messages", "a list of at least one message")
        with blaming("messages"):
            # Each takes a token at the least.
            self._model.check_fit(len(listed), 0)
        messages = [_message(Fields(item, f"messages[{i}]")) for i, item in enumerate(listed)]
        limits = {
            fields.integer(n, 1, sys.maxsize) for n in ("max_tokens", "max_completion_tokens")
        }
        if len(limits := limits - {None}) > 1:
            raise invalid("max_tokens", "absent, or the same as 'max_completion_tokens'")
        alternatives = fields.integer("top_logprobs", 0, llm.MOST_TOP_LOGPROBS)
        if fields.flag("logprobs"):
            job.sampling["logprobs"] = alternatives or 0
        elif alternatives:
            raise invalid("logprobs", "true for 'top_logprobs' to be given")
        options = _template_options(fields.object("chat_template_kwargs"))
        for name, values in _CHAT_DEFAULTS.items():
            fields.only(name, values)
        fields.text("safety_identifier")
        fields.text("prompt_cache_key")
        fields.finish()
        with blaming("messages"):
            job.prompts = [Prompt(self._model.encode_chat(messages, options))]
        self._limit(job, "messages", limits.pop() if limits else None)
        return job

    def completion(self, body: bytes) -> Generation:
        fields = parse(body)
        job = self._generation(fields, is_chat=False)
        prompts = fields.require("prompt")
        limit = fields.integer("max_tokens", 0, sys.maxsize)
        job.echoes = fields.flag("echo")
        if (alternatives := fields.take("logprobs")) is not None and alternatives is not False:
            job.sampling["logprobs"] = as_integer(
                alternatives, "logprobs", 0, llm.MOST_TOP_LOGPROBS
            )
            job.sampling["prompt_logprobs"] = job.echoes
        fields.only("best_of", sorted({1, job.n}))
        fields.only("suffix", [""])
        fields.finish()
        most = self._most_choices // job.n
        job.prompts = self._prompts(prompts, "prompt", most, self._model.encode_prompt)
        job.sampling["max_new_tokens"] = DEFAULT_COMPLETION_TOKENS
        self._limit(job, "prompt", limit)
        return job

    def embedding(self, body: bytes) -> Embedding:
        fields = parse(body)
        name = self._model_name(fields, "embedding")
        inputs = fields.require("input")
        as_base64 = fields.only("encoding_format", ["float", "base64"]) == "base64"
        truncates = fields.flag("truncate")
        fields.only("dimensions", [self._model.native.embedding_size])
        fields.text("user")
        fields.finish()
        prompts = self._prompts(
            inputs, "input", MOST_INPUTS, lambda t: self._model.encode_for_embedding(t, truncates)
        )
        return Embedding(name, [prompt.tokens for prompt in prompts], as_base64)

    def check_name(self, name: str) -> None:
        if name not in self._names:
            message = f"There is no model '{shorten(name)}'. This server has '{self._names[0]}'."
            raise Refusal(message, "model", "model_not_found", 404)

    def _model_name(self, fields: Fields, kind: str) -> str:
        name = fields.text("model") or self._names[0]
        self.check_name(name)
        with blaming("model"):
            self._model.require(kind)
        return name

    def _generation(self, fields: Fields, *, is_chat: bool) -> Generation:
        name = self._model_name(fields, "causal")
        stream_options = fields.object("stream_options")
        streams_usage = stream_options.flag("include_usage")
        stream_options.only("include_obfuscation", [False])
        stream_options.finish()
        fields.text("user")
        return Generation(
            is_chat,
            name,
            n=fields.integer("n", 1, self._most_choices) or 1,
            sampling=self._sampling(fields),
            stops=_stops(fields.take("stop")),
            is_streamed=fields.flag("stream"),
            streams_usage=streams_usage,
        )

    def _sampling(self, fields: Fields) -> dict[str, Any]:
        sampling: dict[str, Any] = {
            name: fields.number(name, *bounds) for name, bounds in _RANGES.items()
        }
        sampling["seed"] = fields.integer("seed", -(2**63), 2**64 - 1)
        sampling["ignore_eos"] = fields.flag("ignore_eos")
        sampling["logit_bias"] = self._logit_bias(fields.object("logit_bias"))
        # Other servers write -1 for no limit.
        if (top_k := fields.integer("top_k", -1, sys.maxsize)) is not None:
            sampling["top_k"] = max(top_k, 0)
        if sampling["top_p"] == 0:
            sampling |= {"top_p": 1.0, "top_k": 1}
        if (stops := fields.take("stop_token_ids")) is not None:
            listed = as_list(stops, "stop_token_ids", 0, MOST_STOPS)
            sampling["stop_tokens"] = self._tokens(listed, "stop_token_ids")
        return {name: value for name, value in sampling.items() if value is not None}

    def _logit_bias(self, fields: Fields) -> dict[int, float]:
        size = self._model.native.vocabulary_size
        biases = {}
        for key in fields.names():
            if not (key.isdecimal() and len(key) <= len(str(size)) and int(key) < size):
                raise invalid("logit_bias", f"keyed by tokens from 0 to {size - 1}")
            biases[int(key)] = as_number(fields.take(key), fields.path(key), -100, 100)
        return biases

    def _tokens(self, values: list[Any], path: str) -> list[int]:
        size = self._model.native.vocabulary_size
        if not all(type(token) is int and 0 <= token < size for token in values):
            raise invalid(path, f"made of tokens from 0 to {size - 1}")
        return values

    def _prompts(
        self, value: Any, name: str, most: int, encode: Callable[[str], list[int]]
    ) -> list[Prompt]:
        """A string or a list of tokens, or a list of several."""
        is_several = isinstance(value, list) and value and isinstance(value[0], str | list)
        prompts = []
        for place, item in enumerate(as_list(value, name, 1, most) if is_several else [value]):
            path = f"{name}[{place}]" if is_several else name
            with blaming(path):
                if isinstance(item, str):
                    prompt = Prompt(encode(as_text(item, path)), item)
                elif isinstance(item, list):
                    prompt = Prompt(self._tokens(item, path))
                else:
                    raise invalid(path, "a string or a list of tokens")
                self._model.check_fit(len(prompt.tokens), 0)
            if not prompt.tokens:
                raise invalid(path, "at least one token long")
            prompts.append(prompt)
        return prompts

    def _limit(self, job: Generation, path: str, new_tokens: int | None) -> None:
        """A limit that the client states must fit. A default gives way to the context's end."""
        lengths = [len(prompt.tokens) for prompt in job.prompts]
        with blaming(path):
            self._model.check_fit(max(lengths), 1 if new_tokens is None else new_tokens)
        if new_tokens is not None:
            job.sampling["max_new_tokens"] = new_tokens
        choices = job.n * len(lengths)
        if choices * len(job.sampling["logit_bias"]) > MOST_BIASES:
            raise invalid(
                "logit_bias", f"at most {MOST_BIASES // choices} long for {choices} choices"
            )
        if "logprobs" in job.sampling and not job.is_streamed and choices > 1:
            longest = job.sampling.get("max_new_tokens", self._model.context_length)
            tokens = job.n * (longest * len(lengths) + job.echoes * sum(lengths))
            if tokens * (1 + job.sampling["logprobs"]) > MOST_HELD_LOGPROBS:
                raise Refusal(
                    f"These choices could have over {MOST_HELD_LOGPROBS} 'logprobs'. "
                    "Stream them, or lower 'max_tokens'.",
                    "logprobs",
                    "invalid_value",
                )


def _stops(value: Any) -> list[str]:
    listed = [] if value is None else [value] if isinstance(value, str) else value
    stops = [as_text(stop, "stop") for stop in as_list(listed, "stop", 0, MOST_STOPS)]
    if any(len(stop) > LONGEST_STOP for stop in stops):
        raise invalid("stop", f"made of strings of at most {LONGEST_STOP} characters")
    # A form with its field left blank sends "".
    return [stop for stop in stops if stop]


def _label(value: Any, path: str) -> str:
    if len(text := as_text(value, path)) > LONGEST_LABEL:
        raise invalid(path, f"at most {LONGEST_LABEL} characters long")
    return text


def _message(fields: Fields) -> dict[str, str]:
    role = fields.only("role", list(_ROLES)) or fields.require("role")
    # A reply that is sent back as the client got it has these.
    for name in ("tool_calls", "annotations"):
        fields.only(name, [[]])
    content = fields.take("content")
    message = {"role": _ROLES[role]}
    if (speaker := fields.take("name")) is not None:
        message["name"] = _label(speaker, fields.path("name"))
    fields.finish()
    path = fields.path("content")
    if isinstance(content, list):
        content = "\n".join(_part(Fields(part, f"{path}[{i}]")) for i, part in enumerate(content))
    elif content is None and role == "assistant":
        content = ""
    elif not isinstance(content, str):
        raise invalid(path, "a string or a list of text parts")
    return message | {"content": as_text(content, path)}


def _part(fields: Fields) -> str:
    fields.only("type", ["text"])
    text = as_text(fields.require("text"), fields.path("text"))
    fields.finish()
    return text


def _template_options(fields: Fields) -> dict[str, Any]:
    """Plain values, such as Qwen's enable_thinking."""
    if len(fields.names()) > MOST_TEMPLATE_OPTIONS:
        raise invalid("chat_template_kwargs", f"at most {MOST_TEMPLATE_OPTIONS} variables")
    options = {}
    for name in fields.names():
        value, path = fields.take(name), fields.path(name)
        if isinstance(value, list | dict):
            raise invalid(path, "a string, a number, true or false")
        options[name] = _label(value, path) if isinstance(value, str) else value
    return options
