"""Fine-tunes a small language model on a text file, with compiled training steps.

python examples/fine_tune.py book.txt --steps 200 --output tuned/
"""

import argparse
import codecs
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import firesteel

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(path: Path, encoding: str) -> str:
    """A byte-order mark overrides `encoding`, and every kind of line end becomes a line feed."""
    advice = "name its encoding, as in --encoding cp1252"
    try:
        data = path.read_bytes()
        marked = (name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark))
        text = data.decode(encoding := next(marked, encoding))
    except (OSError, LookupError) as error:
        sys.exit(f"cannot read {path}: {error}")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        sys.exit(f"line {line} of {path} is not {encoding}; {advice}")
    if "\0" in text:
        sys.exit(f"{path} holds zero bytes, so it is not {encoding} text; {advice}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model on a text file.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--batch", type=positive, default=2, help="passages in each step")
    parser.add_argument("--length", type=positive, default=128, help="tokens in each passage")
    parser.add_argument("--rate", type=float, default=5e-5, help="AdamW's learning rate")
    parser.add_argument("--output", type=Path, help="a folder to save the tuned model in")
    return parser.parse_args(arguments)


def train(model: Any, tokens: torch.Tensor, settings: argparse.Namespace) -> None:
    def loss_of(passages: torch.Tensor) -> torch.Tensor:
        logits = model(passages[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())

    optimiser = torch.optim.AdamW(model.train().parameters(), lr=settings.rate)
    # These two lines are all that differs from training in eager PyTorch.
    compiled_loss = firesteel.compile(loss_of)
    compiled_step = torch.compile(optimiser.step, backend="firesteel")

    windows = tokens.unfold(0, settings.length + 1, 1)
    for step in range(1, settings.steps + 1):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = compiled_loss(windows[torch.randint(len(windows), (settings.batch,))])
        loss.backward()
        compiled_step()
        print(f"step {step:4}  loss {loss.item():.3f}  {time.perf_counter() - start:6.2f} s")


def main(arguments: Sequence[str] | None = None) -> None:
    settings = parse(arguments)
    text = read_text(settings.text, settings.encoding)
    if settings.output is not None and settings.output.is_file():
        sys.exit(f"--output must be a folder, but {settings.output} is a file")
    try:
        tokenizer = AutoTokenizer.from_pretrained(settings.model)
        model = AutoModelForCausalLM.from_pretrained(settings.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {settings.model}: {error}")

    longest = getattr(model.config, "max_position_embeddings", settings.length)
    if settings.length > longest:
        sys.exit(f"{settings.model} takes at most {longest} tokens; lower --length")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) <= settings.length:
        sys.exit(
            f"{settings.text} has {len(tokens)} tokens, too few for --length {settings.length}"
        )

    torch.manual_seed(0)
    train(model, tokens, settings)
    if settings.output is not None:
        model.save_pretrained(settings.output)
        tokenizer.save_pretrained(settings.output)


if __name__ == "__main__":
    main()
