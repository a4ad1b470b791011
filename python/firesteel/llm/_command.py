"""The `firesteel-llm` command. Each subcommand imports only what it needs."""

import argparse
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from firesteel._progress import progress
from firesteel.llm._chat import chat
from firesteel.llm._engine import Engine, Sampling
from firesteel.llm._extras import from_extra
from firesteel.llm._server.settings import KEY_VARIABLE, Settings


def _integer(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(word: str) -> int:
        if not least <= int(word) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return int(word)

    return integer


def _seconds(word: str) -> float:
    if not 0 < float(word) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(word)


# The names are the keywords of the functions that take them.
_Options = dict[str, tuple[Callable[[str], Any], str]]
_THREADS: _Options = {"threads": (_integer(0), "threads that compute (default: one for each core)")}
_ENGINE: _Options = _THREADS | {
    "context_length": (_integer(1), "tokens of a prompt and its reply (default: the model's)"),
    "cache_tokens": (_integer(1), "tokens that the key-value cache holds for all requests"),
    "step_tokens": (_integer(1), "tokens of prompts that one step reads"),
    "speculate": (_integer(0), "tokens to guess in a step, from the prompt or by --draft"),
    "draft": (str, "the folder of a smaller model that guesses"),
}
_SAMPLING: _Options = {
    "max_new_tokens": (_integer(1), "the most tokens of a reply"),
    "temperature": (float, "0 takes the likeliest token (default: the model's, or 0)"),
    "top_k": (_integer(0), "draw from this many of the likeliest tokens"),
    "top_p": (float, "draw from the likeliest tokens that add up to this probability"),
    "min_p": (float, "leave out tokens below this share of the highest probability"),
    "repetition_penalty": (float, "above 1, makes tokens that have occurred less likely"),
    "seed": (int, "makes the draws repeatable"),
}
_BENCH: _Options = _THREADS | {
    "prompt_tokens": (_integer(1), "the length of the prompt"),
    "new_tokens": (_integer(2), "tokens to generate"),
    "streams": (_integer(1), "requests that run at once in the batched round"),
    "rounds": (_integer(1), "times to measure each figure"),
}


def _add(parser: argparse.ArgumentParser, title: str, options: _Options) -> None:
    group = parser.add_argument_group(title)
    for name, (read, meaning) in options.items():
        placeholder = {str: "DIR", float: "X"}.get(cast(type, read), "N")
        group.add_argument(
            f"--{name.replace('_', '-')}", type=read, metavar=placeholder, help=meaning
        )


def _given(arguments: argparse.Namespace, options: _Options) -> dict[str, Any]:
    return {name: value for name in options if (value := getattr(arguments, name)) is not None}


def _export(arguments: argparse.Namespace) -> None:
    with from_extra("llm-export", "Exporting"):
        from firesteel.llm._export import export

    export(
        arguments.model,
        arguments.output,
        quantize=arguments.quantize,
        context_length=arguments.context_length,
        progress=lambda stage: print(stage, file=sys.stderr, flush=True),
    )


def _chat(arguments: argparse.Namespace) -> None:
    with progress(f"loading {arguments.folder}"):
        engine = Engine(arguments.folder, **_given(arguments, _ENGINE))
    with engine:
        chat(engine, arguments.system, cast(Sampling, _given(arguments, _SAMPLING)))


def _bench(arguments: argparse.Namespace) -> None:
    from firesteel.llm._bench import bench, describe

    result = bench(arguments.folder, **_given(arguments, _BENCH))
    print(json.dumps(result, indent=2) if arguments.json else describe(result))


def _serve(arguments: argparse.Namespace) -> None:
    from firesteel.llm._server.start import serve

    settings = Settings(**{name: getattr(arguments, name) for name in Settings._fields})
    options = _given(arguments, _ENGINE) | {"prefix_cache": arguments.prefix_cache}
    serve(arguments.folder, options, settings)


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a folder or a name on the Hugging Face Hub")
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add("--quantize", choices=("int8", "int4"), help="round the weights (default: float32)")
    add("--context-length", type=_integer(1), metavar="N", help="default: the model's")


def _add_server_options(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, placeholder: str, meaning: str, **how: Any) -> None:
        parser.add_argument(flag, metavar=placeholder, help=meaning, **how)

    default = " (default: %(default)s)"
    several = {"action": "append"}
    add("--host", "ADDRESS", "any but loopback needs an API key" + default)
    add("--port", "N", "0 takes a free one" + default, type=_integer(0, 65535))
    add("--api-key", "KEY", f"other users can see arguments, so prefer ${KEY_VARIABLE}")
    add("--name", "NAME", "what requests call the model; repeatable", dest="names", **several)
    add("--allow-origin", "URL", "a web page that may call; repeatable", dest="origins", **several)
    add("--allow-host", "NAME", "a Host that needs no key; repeatable", dest="hosts", **several)
    add("--max-sequences", "N", "sequences that run at once" + default, type=_integer(1))
    add("--max-waiting", "N", "further sequences that may queue" + default, type=_integer(0))
    add("--max-body-bytes", "N", "the largest request" + default, type=_integer(1))
    add("--client-timeout", "SECONDS", "for a client to send or to read" + default, type=_seconds)
    parser.add_argument(
        "--no-prefix-cache",
        dest="prefix_cache",
        action="store_false",
        help="share no work between requests, so none can tell what another asked",
    )
    parser.add_argument(
        "--log-requests", action="store_true", help="print each request's route, status and time"
    )
    defaults = Settings(api_key=os.environ.get(KEY_VARIABLE), names=[], origins=[], hosts=[])
    parser.set_defaults(**defaults._asdict())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="firesteel-llm", description="Exports, runs and serves language models."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Callable[[argparse.Namespace], None], purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__[1:], help=purpose, description=purpose)
        added.set_defaults(run=run)
        if run is not _export:
            added.add_argument("folder", metavar="DIR", help="what `firesteel-llm export` wrote")
        return added

    _add_export_options(command(_export, "Turn a transformers model into a self-contained folder"))

    chatting = command(_chat, "Talk to a model")
    chatting.add_argument("--system", metavar="TEXT", help="the system message")
    _add(chatting, "sampling", _SAMPLING)
    _add(chatting, "engine", _ENGINE)

    measuring = command(_bench, "Measure start-up, prefill and decoding")
    measuring.add_argument("--json", action="store_true", help="print the figures as JSON")
    _add(measuring, "workload", _BENCH)

    serving = command(_serve, "Serve a model over OpenAI's protocol")
    _add_server_options(serving)
    _add(serving, "engine", _ENGINE)
    return parser


def main(words: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(words)
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain of what it cannot flush.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    except (ValueError, OSError, ModuleNotFoundError, RuntimeError) as error:
        sys.exit(f"firesteel-llm {arguments.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
