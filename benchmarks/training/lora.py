"""LoRA on a Llama, with bfloat16 and checkpointing, as in the recipe of docs/recipes.md."""

import copy
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor

import firesteel
from benchmarks import fresh_process, models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, LIVE
from benchmarks.timing import take_turns
from benchmarks.workload import build

BATCH, LENGTH, RANK, ROUNDS = 4, 128, 16, 5
# Both sides round to bfloat16, at other places, in each of thirty layers.
TOLERANCE = 0.1

COLUMNS = (
    Column(EAGER, "eager ms", "{:.0f}"),
    Column(LIVE, "Firesteel ms", "{:.0f}"),
    Column("speedup", "vs eager", RATIO),
    Column(f"{EAGER} first", "first step: eager s"),
    Column(f"{LIVE} first", "Firesteel s"),
    Column("error", "gradient error", "{:.1e}"),
)


def run(request: Request) -> Rows:
    names = request.among(["llama"], ()).models
    rows = ((name, fresh_process.measure_in(__name__, name, LIVE)) for name in names)
    return tabulate("LoRA: a forward and backward step", COLUMNS, rows)


def _step(model: Any, tokens: Tensor) -> Tensor:
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def _in_this_process(name: str, contestant: str) -> Row:
    from peft import LoraConfig, get_peft_model

    base: Any = build(models.MODELS[name]).model.bfloat16()
    base.activation_checkpointing_enable()
    eager = get_peft_model(base, LoraConfig(r=RANK, target_modules="all-linear")).train()
    # At zero, as they start, these would hide half the gradients.
    for parameter_name, parameter in eager.named_parameters():
        if "lora_B" in parameter_name:
            torch.nn.init.normal_(parameter, std=0.01)

    compiled = firesteel.compile(copy.deepcopy(eager), fallback=False, fullgraph=True)
    tokens = torch.randint(base.config.vocab_size, (BATCH, LENGTH))
    steps = {EAGER: partial(_step, eager, tokens), contestant: partial(_step, compiled, tokens)}
    row, gradients = {}, {}
    for who, step in steps.items():
        start = time.perf_counter()
        gradients[who] = step()
        row[f"{who} first"] = time.perf_counter() - start
    expected = gradients[EAGER]
    row["error"] = float(torch.dist(gradients[contestant], expected) / expected.norm())
    if not row["error"] <= TOLERANCE:
        raise RuntimeError(f"the gradients differ from eager's by {row['error']:.1e}")

    row |= take_turns(steps, ROUNDS, warm_up=False)
    add_ratio(row, "speedup", EAGER, contestant)
    return row


if __name__ == "__main__":
    fresh_process.serve(_in_this_process)
