"""The C++ front end: the GPT of examples/gpt beside the same model in PyTorch, and a tiny call."""

import ctypes
import statistics
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from benchmarks.report import RATIO, Column, Request, Row, Rows, tabulate
from benchmarks.timing import take_turns

LIBRARY = Path(__file__).parents[1] / "build" / "dev" / "benchmarks" / "libcpp_front_end.so"
STEPS = 20
LEARNING_RATE = 0.05
TOLERANCE = 1e-3
# In the order of seconds_per_tiny_call, with as many calls as take some tens of milliseconds.
TINY_CALLS = {"fullgraph": 20_000, "symbolic size": 20_000, "default": 1000, "not compiled": 1000}

GPT_COLUMNS = (
    Column("eager", "eager, ms"),
    Column("firesteel", "C++, ms"),
    Column("speedup", "vs eager", RATIO),
    Column("first_loss", "first loss", "{:.3f}"),
    Column("last_loss", "last loss", "{:.3f}"),
    Column("loss_error", "loss error", "{:.1e}"),
    Column("weight_error", "weight error", "{:.1e}"),
)


@dataclass(frozen=True)
class Sizes:
    vocabulary: int = 256
    width: int = 384
    heads: int = 6
    layers: int = 6
    batch: int = 8
    length: int = 128


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x)).split(x.size(2), 2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in qkv)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: torch.Tensor = x + self.down(functional.gelu(self.up(self.mlp_norm(x))))
        return result


class GPT(nn.Module):
    """As examples/gpt/gpt.h has it, with the same names."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.tokens = nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = nn.Embedding(sizes.length, sizes.width)
        self.blocks = nn.Sequential(*(Block(sizes.width, sizes.heads) for _ in range(sizes.layers)))
        self.norm = nn.LayerNorm(sizes.width)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.size(1)]
        logits = functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY))
    address, whole, real, word = ctypes.c_void_p, ctypes.c_int, ctypes.c_double, ctypes.c_char_p
    for name, result, parameters in (
        ("start_training", address, [word, whole, whole, real, whole]),
        ("end_training", None, [address]),
        ("train", real, [address, address, address, whole, whole]),
        ("parameter", address, [address, word]),
        ("seconds_per_tiny_call", real, [whole, whole]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


class Twins:
    """One model from the same weights in PyTorch and in C++, each with plain SGD."""

    def __init__(self, sizes: Sizes) -> None:
        torch.manual_seed(0)
        self.model = GPT(sizes)
        self.optimizer = torch.optim.SGD(self.model.parameters(), LEARNING_RATE)
        # Real text, so that there is something to learn.
        text = torch.tensor(list((Path(__file__).parents[1] / "LICENSE").read_bytes()))
        windows = text.unfold(0, sizes.length + 1, 1)
        self.batches = [
            (chosen[:, :-1].contiguous(), chosen[:, 1:].contiguous())
            for chosen in windows[torch.randint(len(windows), (STEPS, sizes.batch))]
        ]
        with tempfile.NamedTemporaryFile() as file:
            save_file(self.model.state_dict(), file.name)
            self.training = _library().start_training(
                file.name.encode(),
                sizes.heads,
                sizes.layers,
                LEARNING_RATE,
                torch.get_num_threads(),
            )
        if not self.training:
            raise RuntimeError("the C++ model could not be made")

    def close(self) -> None:
        _library().end_training(self.training)

    def step_eager(self, batch: int = 0) -> float:
        self.optimizer.zero_grad()
        loss = self.model(*self.batches[batch])
        loss.backward()
        self.optimizer.step()
        return float(loss.detach())

    def step_cpp(self, batch: int = 0) -> float:
        tokens, targets = self.batches[batch]
        return float(
            _library().train(self.training, tokens.data_ptr(), targets.data_ptr(), *tokens.shape)
        )

    def compare(self) -> Row:
        """Trains both, and gives the largest differences of any loss and any final weight."""
        losses = torch.tensor([(self.step_eager(i), self.step_cpp(i)) for i in range(STEPS)])
        gaps = []
        for name, weight in self.model.state_dict().items():
            ours = torch.empty_like(weight)
            address = _library().parameter(self.training, name.encode())
            ctypes.memmove(ours.data_ptr(), address, ours.nbytes)
            gaps.append((ours - weight).abs().max())
        row = {
            "first_loss": float(losses[0, 1]),
            "last_loss": float(losses[-1, 1]),
            "loss_error": float(losses.diff().abs().max()),
            "weight_error": float(torch.stack(gaps).max()),
        }
        if not (row["loss_error"] <= TOLERANCE and row["weight_error"] <= TOLERANCE):
            raise RuntimeError(f"the C++ GPT does not follow PyTorch: {row}")
        return row


def run(request: Request) -> Rows:
    title = f"The C++ GPT: errors over {STEPS} SGD steps, and the time of one"
    rows = tabulate(title, GPT_COLUMNS, [("gpt", _measure_gpt(request.rounds))])
    calls = ((name, _measure_tiny_call(name, request.rounds)) for name in TINY_CALLS)
    columns = [Column("microseconds", "microseconds", "{:.2f}")]
    return rows | tabulate("A cached call from C++ on 8 elements", columns, calls)


def _measure_gpt(rounds: int) -> Row:
    twins = Twins(Sizes())
    row = twins.compare()
    row |= take_turns({"eager": twins.step_eager, "firesteel": twins.step_cpp}, rounds)
    twins.close()
    return row | {"speedup": row["eager"] / row["firesteel"]}


def _measure_tiny_call(name: str, rounds: int) -> Row:
    way = list(TINY_CALLS).index(name)
    seconds = [_library().seconds_per_tiny_call(way, TINY_CALLS[name]) for _ in range(rounds)]
    if not all(second > 0 for second in seconds):
        raise RuntimeError(f"the tiny call gave a wrong result ({name})")
    return {"microseconds": 1e6 * statistics.median(seconds)}
