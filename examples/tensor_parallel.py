"""Shards a Llama over several processes, fine-tunes it on a text, and lets it go on from a prompt.

torchrun --nproc-per-node=2 examples/tensor_parallel.py --train book.txt --save tuned/
torchrun --nproc-per-node=3 examples/tensor_parallel.py --load tuned/ --prompt "Once upon a time"

Each rank holds a part of every large matrix. The collectives are steps of the compiled plan.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from fine_tune import read_text
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    parallelize_module,
)
from transformers import AutoModelForCausalLM, AutoTokenizer


def shard(model: Any, mesh: DeviceMesh) -> None:
    """As Megatron-LM does: by heads, by hidden units and by words."""
    layer: dict[str, ParallelStyle] = {}
    for block, units, widening, narrowing in (
        ("self_attn", model.config.num_key_value_heads, ("q", "k", "v"), "o"),
        ("mlp", model.config.intermediate_size, ("gate", "up"), "down"),
    ):
        if units % mesh.size():
            say(f"Each rank keeps all of {block}, as {mesh.size()} does not divide {units}.")
            continue
        layer |= {f"{block}.{name}_proj": ColwiseParallel() for name in widening}
        layer[f"{block}.{narrowing}_proj"] = RowwiseParallel()
    plan = {f"model.layers.*.{name}": style for name, style in layer.items()}
    plan["model.embed_tokens"] = RowwiseParallel(input_layouts=Replicate())
    plan["lm_head"] = ColwiseParallel(output_layouts=Replicate())
    is_tied = model.lm_head.weight is model.model.embed_tokens.weight
    parallelize_module(model, mesh, plan)
    if is_tied:  # Both now have the same rows, but as two parameters.
        model.lm_head.weight = model.model.embed_tokens.weight


def compiled(function: Any, **options: Any) -> Any:
    options["fallback"] = False
    return torch.compile(function, backend="firesteel", fullgraph=True, options=options)


def train(model: Any, batches: Sequence[Tensor], rate: float) -> list[float]:
    """Every rank is given the same batches."""
    loss_of = compiled(lambda tokens: model(tokens, labels=tokens, use_cache=False).loss)
    optimiser, losses = torch.optim.AdamW(model.train().parameters(), rate), []
    for number, tokens in enumerate(batches):
        optimiser.zero_grad()
        loss = loss_of(tokens)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        say(f"step {number}: loss {losses[-1]:.3f}")
    return losses


@torch.no_grad()
def generate(model: Any, prompt: Tensor, count: int) -> Tensor:
    """Greedy, so that all ranks choose the same tokens."""
    model.eval().forward = compiled(model.forward, freeze=True)
    try:
        tokens: Tensor = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False
        )
    finally:
        del model.forward
    return tokens


def save(model: Any, folder: Path) -> None:
    """Each rank writes its own parts."""
    state_dict_saver.save(model.state_dict(), checkpoint_id=folder)


def load(model: Any, folder: Path) -> None:
    """Each rank reads what it now holds, however the model was sharded when it was saved."""
    state = model.state_dict()
    state_dict_loader.load(state, checkpoint_id=folder)
    model.load_state_dict(state)


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Trains and runs a Llama that is sharded.")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--load", type=Path, help="a distributed checkpoint to start from")
    parser.add_argument("--train", type=Path, help="a text file to fine-tune on")
    parser.add_argument("--encoding", default="utf-8", help="of that file")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=128, help="tokens in a step")
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    parser.add_argument("--save", type=Path, help="a folder for a distributed checkpoint")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--reply", type=int, default=32, help="tokens to generate")
    given = parser.parse_args(arguments)
    if min(given.length - 1, given.steps, given.reply, len(given.prompt)) < 1:
        parser.error("--length must be at least 2, --steps and --reply 1, and --prompt not empty")
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    return given


def main(arguments: Sequence[str] | None = None) -> None:
    given = parse(arguments)
    dist.init_process_group("gloo")
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(given.model)
        model = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
        if model.config.model_type != "llama":
            sys.exit(f"{given.model} is a {model.config.model_type}, not a Llama")
        shard(model, init_device_mesh("cpu", (dist.get_world_size(),)))
        if given.load:
            load(model, given.load)
    except (OSError, ValueError, CheckpointException) as error:
        sys.exit(str(error))
    if given.train:
        text = read_text(given.train, given.encoding)
        tokens = torch.tensor(tokenizer.encode(text, verbose=False))
        if len(tokens) < given.length:
            sys.exit(f"{given.train} has {len(tokens)} tokens, and a step takes {given.length}")
        windows = tokens.unfold(0, given.length, 1)
        torch.manual_seed(0)
        chosen = torch.randint(len(windows), (given.steps, 1))
        train(model, [windows[index] for index in chosen], given.rate)
    if given.save:
        save(model, given.save)
    prompt = torch.tensor([tokenizer.encode(given.prompt)])
    say(tokenizer.decode(generate(model, prompt, given.reply)[0]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
