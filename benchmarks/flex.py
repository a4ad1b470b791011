"""flex_attention beside Inductor's. Eager computes every score, so it only gives the results."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import INDUCTOR, LIVE, compile_with, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload

HEADS, DEPTH = 8, 64
WINDOW, SOFT_CAP = 256, 30.0
DOCUMENTS = torch.arange(2048) // 300
SLOPES = 0.5 ** torch.arange(1, HEADS + 1)

COLUMNS = (
    Column(INDUCTOR, "Inductor", "{:.2f}"),
    Column(LIVE, "Firesteel", "{:.2f}"),
    Column("over_inductor", "vs Inductor", RATIO, averaged=True),
)


@dataclass(frozen=True)
class Variant:
    queries: int
    keys: int
    mask_mod: Callable[..., Tensor]
    score_mod: Callable[..., Tensor] | None = None


def causal(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query >= key


def sliding_window(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return (query >= key) & (query - key < WINDOW)


def same_document(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return (query >= key) & (DOCUMENTS[query] == DOCUMENTS[key])


def filled_cache(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return key <= query + 3000


def alibi(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return score + SLOPES[head] * (key - query)


def soft_cap(score: Tensor, *position: Tensor) -> Tensor:
    return SOFT_CAP * torch.tanh(score / SOFT_CAP)


VARIANTS = {
    "window, 2048": Variant(2048, 2048, sliding_window),
    "window, 4096": Variant(4096, 4096, sliding_window),
    "window, capped": Variant(2048, 2048, sliding_window, soft_cap),
    "causal ALiBi": Variant(2048, 2048, causal, alibi),
    "documents": Variant(2048, 2048, same_document),
    "decoding": Variant(1, 4096, filled_cache),
}


class _Attention(nn.Module):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.score_mod = variant.score_mod
        self.mask = create_block_mask(
            variant.mask_mod, None, None, variant.queries, variant.keys, device="cpu"
        )

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> object:
        return flex_attention(query, key, value, self.score_mod, self.mask)


def run(request: Request) -> Rows:
    request = request.among((), (INDUCTOR, LIVE))
    rows = ((name, _measure(name, variant, request)) for name, variant in VARIANTS.items())
    return tabulate(f"flex_attention, {HEADS} heads of {DEPTH}, milliseconds", COLUMNS, rows)


def _measure(name: str, variant: Variant, request: Request) -> Row:
    torch.compiler.reset()
    torch.manual_seed(0)
    lengths = (variant.queries, variant.keys, variant.keys)
    arguments = tuple(torch.randn(1, HEADS, length, DEPTH) for length in lengths)
    workload = Workload(_Attention(variant), arguments)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "flex_attention called without")
        expected = workload.run()
    calls = {}
    for compiler in request.compilers:
        compiled = compile_with(compiler, workload)
        require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
        calls[compiler] = partial(compiled.model, *arguments)
    with torch.no_grad():
        row = take_turns(calls, request.rounds)
    add_ratio(row, "over_inductor", INDUCTOR, LIVE)
    return row
