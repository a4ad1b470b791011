"""An exported folder once it is loaded: what the Python interface and the server share."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firesteel._core import llm
from firesteel.llm._continuation import Continuation
from firesteel.llm._tokenizer import (
    Detokenizer,
    PromptTooLong,
    Tokenizer,
    check_characters,
    check_text,
)

if TYPE_CHECKING:
    from firesteel.llm._template import ChatTemplate, Message

QueueFull = llm.QueueFull


class Model:
    def __init__(self, folder: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        """`options` are those of the native engine, which has the default for each None."""
        given = {name: value for name, value in options.items() if value is not None}
        if "draft" in given:
            given["draft"] = os.fsencode(given["draft"])
        self.native = llm.Engine(os.fsencode(folder), **given)
        self.context_length = self.native.context_length
        self._manifest = json.loads(Path(folder, "model.json").read_bytes())
        self.name: str = self._manifest.get("name") or Path(folder).resolve().name
        self.sampling: dict[str, Any] = self._manifest.get("sampling", {})
        """What the model's generation_config.json asked for."""
        # Read now, since a new export may replace the folder, but parsed only if text is wanted.
        self._unparsed = {
            name: Path(folder, name).read_bytes()
            for name in ("tokenizer.json", "chat_template.jinja")
            if Path(folder, name).exists()
        }
        self.has_template = "chat_template.jinja" in self._unparsed
        self._parsing = threading.RLock()
        self._tokenizer: Tokenizer | None = None
        self._template: ChatTemplate | None = None

    def tokenizer(self) -> Tokenizer:
        with self._parsing:
            if self._tokenizer is None:
                if "tokenizer.json" not in self._unparsed:
                    raise ValueError(f"{self.name} has no tokenizer.json, so it takes only tokens")
                self._tokenizer = Tokenizer(self._unparsed["tokenizer.json"])
                del self._unparsed["tokenizer.json"]
            return self._tokenizer

    def template(self) -> ChatTemplate:
        with self._parsing:
            if self._template is None:
                if not self.has_template:
                    raise ValueError(f"{self.name} has no chat template, so it only completes text")
                from firesteel.llm._template import ChatTemplate

                self._template = ChatTemplate(
                    self._unparsed["chat_template.jinja"].decode("utf-8-sig"),
                    self.tokenizer(),
                    self._manifest.get("special_tokens", {}),
                    self.context_length,
                )
            return self._template

    def require(self, kind: str) -> None:
        if self.native.kind != kind:
            can = "generates text" if kind == "embedding" else "gives embeddings"
            raise ValueError(f"{self.name} only {can}")

    def encode_prompt(self, text: str) -> list[int]:
        check_characters(len(text), self.context_length)
        tokens = self.tokenizer().encode(text)
        if tokens:
            return tokens
        # From nothing, the model starts a new document.
        start = self._manifest.get("special_tokens", {}).get("bos_token", "")
        return self.tokenizer().encode(start, framed=False)

    def encode_chat(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        return self.template().encode(messages, options)

    def encode_for_embedding(self, text: str, truncate: bool) -> list[int]:
        if self._manifest["embedding"].get("lower_case"):
            text = text.lower()
        if truncate:
            return self.tokenizer().encode_start(text, self.context_length)
        check_characters(len(text), self.context_length)
        return self.tokenizer().encode(text)

    def check_fit(self, prompt_tokens: int, new_tokens: int) -> None:
        if prompt_tokens + new_tokens > self.context_length:
            more = f" with {new_tokens} more to generate" if new_tokens else ""
            raise PromptTooLong(
                f"{prompt_tokens} tokens{more} do not fit in the model's context of "
                f"{self.context_length}"
            )

    def submit(self, prompt: Sequence[int], sampling: Mapping[str, Any]) -> llm.Request:
        settings = self.sampling | dict(sampling)
        self.check_fit(len(prompt), 0 if settings.get("max_new_tokens") == 0 else 1)
        # Python's integers have no bound, and the engine's have.
        if "seed" in settings:
            settings["seed"] = (settings["seed"] + 2**63) % 2**64 - 2**63
        for name, most in ("max_new_tokens", self.context_length), ("top_k", 2**31 - 1):
            if name in settings:
                settings[name] = min(settings[name], most)
        return self.native.submit(prompt, **settings)

    def continue_text(
        self,
        prompt: Sequence[int],
        sampling: Mapping[str, Any],
        stops: Sequence[str],
        *,
        is_reply: bool,
    ) -> Continuation:
        """A reply is a text of its own, so its first word has no space before it."""
        for stop in stops:
            check_text(stop, "stop")
            if not stop:
                raise ValueError("a stop string cannot be empty")
        tokenizer = self.tokenizer()
        request = self.submit(prompt, sampling)
        return Continuation(request, Detokenizer(tokenizer, () if is_reply else prompt), stops)
