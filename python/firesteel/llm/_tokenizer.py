"""Text to tokens through Hugging Face's `tokenizers`, and tokens to text one at a time."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence

from firesteel.llm._extras import from_extra

# Real text has about four. Past this a prompt is refused unread, as tokenising it takes seconds.
MOST_CHARACTERS_PER_TOKEN = 32

_SURROGATE = re.compile("[\ud800-\udfff]")
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
# A byte-level vocabulary writes a visible byte as itself, and the others as U+0100 onwards.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}


class PromptTooLong(ValueError):
    """The prompt does not fit in the model's context."""


def check_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a string, not {type(text).__name__}")
    if half := _SURROGATE.search(text):
        raise ValueError(
            f"{name} is not valid Unicode: it has the lone surrogate U+{ord(half[0]):04X}, "
            f"which is half of a character, at position {half.start()}"
        )


def check_characters(count: int, context_length: int) -> None:
    if count > context_length * MOST_CHARACTERS_PER_TOKEN:
        raise PromptTooLong(
            f"the text has {count} characters, and the model's context is {context_length} tokens"
        )


class Tokenizer:
    def __init__(self, definition: bytes) -> None:
        with from_extra("llm", "Text"):
            import tokenizers
        try:
            self.backend = tokenizers.Tokenizer.from_buffer(definition)
        except Exception as error:  # The library raises no narrower type.
            raise ValueError(f"tokenizer.json cannot be read: {error}") from None
        self.added = self.backend.get_added_tokens_decoder()
        self.special = {
            token: added.content for token, added in self.added.items() if added.special
        }

    def encode(self, text: str, *, framed: bool = True) -> list[int]:
        """If `framed`, with the tokens that the model expects around any text."""
        # Unlike `encode`, this lets other threads run.
        (encoding,) = self.backend.encode_batch_fast([text], add_special_tokens=framed)
        return list(encoding.ids)

    def encode_start(self, text: str, most_tokens: int) -> list[int]:
        """As much of the text as fits, with its frame whole."""
        start = text[: most_tokens * MOST_CHARACTERS_PER_TOKEN]
        (encoding,) = self.backend.encode_batch([start], add_special_tokens=False)
        encoding.truncate(max(most_tokens - self.backend.num_special_tokens_to_add(False), 0))
        return list(self.backend.post_process(encoding).ids)

    def is_silent(self, token: int) -> bool:
        """Special tokens have no text, and nor have those that only pad the model's vocabulary."""
        return token in self.special or self.backend.id_to_token(token) is None

    def spell(self, token: int, previous: int | None) -> bytes:
        """The UTF-8 that a token adds to a text, which may begin or end within a character.

        Whether a word starts with a space can depend on the token before it.
        """
        if self.is_silent(token):
            return b""
        name = self.backend.id_to_token(token) or ""
        alone = self.backend.decode([token])
        if alone != name and (byte := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        if "\ufffd" in alone and all(letter in _BYTE_OF for letter in name):
            return bytes(_BYTE_OF[letter] for letter in name)
        if previous is None:
            return alone.encode()
        pair = self.backend.decode([previous, token])
        return pair[len(self.backend.decode([previous])) :].encode()


class Detokenizer:
    """Gives each character once it is whole, at a constant cost for each token.

    The library's DecodeStream decodes all that it holds again at each step, which is quadratic in
    a run of broken characters, and it cannot give up its last bytes.
    """

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self.previous = next((t for t in reversed(after) if not tokenizer.is_silent(t)), None)
        """The last token that had any text."""

    def add(self, token: int) -> str:
        if self._tokenizer.is_silent(token):
            return ""
        spelling = self._tokenizer.spell(token, self.previous)
        self.previous = token
        return self._utf8.decode(spelling)

    def finish(self) -> str:
        """U+FFFD if the tokens ended within a character."""
        return self._utf8.decode(b"", final=True)
