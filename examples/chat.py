"""A chat with a small language model, which streams its replies. End it with Ctrl-D.

python examples/chat.py --top-k 40 --top-p 0.9
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import firesteel

# A model without a chat template, such as GPT-2, continues a transcript.
TRANSCRIPT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A chat with a language model.")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--top-k", type=int, default=50, help="1 is greedy; 0 keeps every token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--reply", type=int, default=256, help="the most tokens in a reply")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens to remember")
    parser.add_argument("--quantize", choices=["int8"])
    parser.add_argument("--seed", type=int)
    settings = parser.parse_args(arguments)
    if settings.top_k < 0 or not 0 < settings.top_p <= 1:
        parser.error("--top-k must not be negative, and --top-p must be above 0 and at most 1")
    if not settings.temperature > 0 or settings.reply < 1:
        parser.error("--temperature and --reply must be positive")
    return settings


def questions() -> Iterator[str]:
    try:
        while True:
            if line := input("> ").strip():
                yield line
    except (EOFError, KeyboardInterrupt):
        print()


def recent_turns(tokenizer: Any, messages: list[dict[str, str]], room: int) -> Any:
    """The prompt, less the oldest turns if it is too long. None if even the last one is."""
    for first in range(0, len(messages), 2):
        prompt = tokenizer.apply_chat_template(
            messages[first:], add_generation_prompt=True, return_tensors="pt"
        )
        if prompt.input_ids.shape[1] <= room:
            return prompt
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    settings = parse(arguments)
    try:
        tokenizer = AutoTokenizer.from_pretrained(settings.model)
        model = AutoModelForCausalLM.from_pretrained(settings.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {settings.model}: {error}")
    context = min(settings.context, getattr(model.config, "max_position_embeddings", sys.maxsize))
    if settings.reply >= context:
        sys.exit(f"--reply must be below the context of {context} tokens")
    endings = {}
    if tokenizer.chat_template is None:
        tokenizer.chat_template = TRANSCRIPT
        line_end = tokenizer.encode("\n", add_special_tokens=False)[-1]
        endings["eos_token_id"] = [tokenizer.eos_token_id, line_end]
    if settings.seed is not None:
        torch.manual_seed(settings.seed)

    # This line is all that differs from generating in eager PyTorch.
    model = firesteel.compile(model, freeze=True, quantize=settings.quantize, dynamic=True)

    print("The first reply waits for the compiler.", file=sys.stderr)
    messages: list[dict[str, str]] = []
    for line in questions():
        question = {"role": "user", "content": line}
        prompt = recent_turns(tokenizer, [*messages, question], context - settings.reply)
        if prompt is None:
            print(f"That is more than {context - settings.reply} tokens.", file=sys.stderr)
            continue
        start = time.perf_counter()
        reply = model.generate(
            input_ids=prompt.input_ids,
            attention_mask=prompt.attention_mask,
            streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
            do_sample=True,
            top_k=settings.top_k,
            top_p=settings.top_p,
            temperature=settings.temperature,
            max_new_tokens=settings.reply,
            cache_implementation="static",
            max_cache_len=context,
            pad_token_id=tokenizer.eos_token_id,
            **endings,
        )[0, prompt.input_ids.shape[1] :]
        print(f"[{len(reply)} tokens in {time.perf_counter() - start:.1f} s]", file=sys.stderr)
        answer = tokenizer.decode(reply, skip_special_tokens=True).strip()
        messages += [question, {"role": "assistant", "content": answer}]


if __name__ == "__main__":
    main()
