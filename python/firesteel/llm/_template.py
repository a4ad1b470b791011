"""A conversation to tokens, by the model's chat template in Jinja2's sandbox."""

from __future__ import annotations

import datetime
import functools
import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, cast

from firesteel.llm._extras import from_extra
from firesteel.llm._tokenizer import PromptTooLong, Tokenizer, check_characters, check_text

with from_extra("llm", "Chat"):
    import jinja2.ext
    import jinja2.nodes
    import jinja2.parser
    import jinja2.sandbox
    import tokenizers

Message = Mapping[str, Any]


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _compile(source: str) -> jinja2.Template:
    """With what transformers gives a template."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"chat_template.jinja, line {error.lineno}: {error.message}") from None


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")


class ChatTemplate:
    """Only the template can write a control token: in a message, `<|im_end|>` is ten characters.

    Such text is masked while the template runs. The template's own control tokens then get secret
    aliases, the masks come off, and a tokenizer that knows only the aliases reads the whole.
    """

    def __init__(
        self, source: str, tokenizer: Tokenizer, variables: Mapping[str, Any], context_length: int
    ) -> None:
        self._template = _compile(source)
        self._tokenizer, self._context_length = tokenizer, context_length
        self._variables = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            **variables,
        }
        # Some models do not flag their marks of turns as special.
        self._controls = {
            added.content: token
            for token, added in tokenizer.added.items()
            if added.special or (added.content.strip() and added.content in source)
        }
        self._control = _any_of(self._controls)
        self._special = _any_of(tokenizer.special.values())
        self._secret = secrets.token_hex(16)

    def encode(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        """The prompt for the assistant's next turn. `options` are further variables."""
        self._check(messages, options)
        # The model's own replies show tokens such as <think>, which the template may look for.
        masked = [
            self._mask(message, self._special if message["role"] == "assistant" else self._control)
            for message in messages
        ]
        variables = self._variables | self._mask(options, self._control)
        try:
            text = self._template.render(variables, messages=masked)
        except Exception as error:  # A template is a program, and can fail in any way.
            # It may quote a message, and whoever knew the secret could write an alias.
            reason = self._unmask(str(error))
            raise ValueError(f"the chat template refuses these messages: {reason}") from None
        if self._secret not in text:
            check_characters(len(text), self._context_length)
            check_text(text, "the conversation")
            return self._tokenizer.encode(text, framed=False)
        return self._encode_masked(text)

    def _check(self, messages: Sequence[Message], options: Mapping[str, Any]) -> None:
        if isinstance(messages, str | Mapping) or not messages:
            raise ValueError(
                "messages must be a list of at least one {'role': ..., 'content': ...}"
            )
        if len(messages) > self._context_length:
            raise PromptTooLong(
                f"there are {len(messages)} messages, and the model's context is "
                f"{self._context_length} tokens"
            )
        for place, message in enumerate(messages):
            if not isinstance(message, Mapping):
                raise TypeError(f"messages[{place}] must be a dict with a role and a content")
            for key in ("role", "content"):
                check_text(message.get(key), f"messages[{place}].{key}")
        check_characters(sum(len(m["content"]) for m in messages), self._context_length)
        if "messages" in options:
            raise ValueError("the template's variable 'messages' cannot be set as an option")

    def _mask(self, value: Any, controls: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            return controls.sub(lambda found: f"{self._secret}m{self._controls[found[0]]}m", value)
        if isinstance(value, Mapping):
            return dict(self._mask(pair, controls) for pair in value.items())
        if isinstance(value, list | tuple):
            return [self._mask(item, controls) for item in value]
        return value

    def _unmask(self, text: str) -> str:
        added = self._tokenizer.added
        return re.sub(rf"{self._secret}m(\d+)m", lambda found: added[int(found[1])].content, text)

    def _alias(self, name: str) -> str:
        return f"{self._secret}a{self._controls[name]}a"

    def _encode_masked(self, text: str) -> list[int]:
        text = self._unmask(self._control.sub(lambda found: self._alias(found[0]), text))
        check_text(text, "the conversation")
        reader, meanings = self._reader_of_aliases
        (encoding,) = reader.encode_batch_fast([text], add_special_tokens=False)
        return [token for read in encoding.ids for token in meanings.get(read, (read,))]

    @functools.cached_property
    def _reader_of_aliases(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        """A copy of the tokenizer, and what those of its tokens mean that are not the model's."""
        definition = json.loads(self._tokenizer.backend.to_str())
        for entry in definition["added_tokens"]:
            entry["special"] = entry["content"] in self._controls
        reader = tokenizers.Tokenizer.from_str(json.dumps(definition))
        reader.encode_special_tokens = True
        meanings = {}
        for name, token in self._controls.items():
            added = self._tokenizer.added[token]
            alias = self._alias(name)
            spaces = {"lstrip": added.lstrip, "rstrip": added.rstrip}
            reader.add_tokens([tokenizers.AddedToken(alias, normalized=False, **spaces)])
            meanings[cast(int, reader.token_to_id(alias))] = [token]
            # A vocabulary may also reach the token from plain text. Then it is spelled out.
            unknown = definition["model"].get("unk_token"), definition["model"].get("unk_id")
            if name != unknown[0] and token != unknown[1]:
                meanings[token] = [t.id for letter in name for t in reader.model.tokenize(letter)]
        return reader, meanings
