"""A training step of TorchRec's DLRM, with the compiled sparse updates of examples/recommend.py."""

import copy
import gc
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import recommend
import torch
from torch import Tensor

from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, LIVE, require_native_calls
from benchmarks.timing import take_turns

# The DLRM paper's sizes for Criteo's terabyte of clicks, but for the rows.
TABLES, WIDTH, HIDDEN, SAMPLES = 26, 64, 512, 2048
BATCHES, RATE = 8, 0.01
# Of the change of all weights. A unit that rounding turns on or off changes a sample's gradient.
TOLERANCE = 1e-2


class Setting(NamedTuple):
    rows: int
    longest: int
    adagrad: bool


SETTINGS = {
    "SGD, 0-1 ids": Setting(100_000, 1, False),
    "SGD, 0-8 ids": Setting(100_000, 8, False),
    "SGD, 5x rows": Setting(500_000, 8, False),
    "Adagrad, 0-8 ids": Setting(100_000, 8, True),
}

COLUMNS = (
    Column(EAGER, "eager"),
    Column(LIVE, "Firesteel"),
    Column("speedup", "vs eager", RATIO),
    Column("error", "error of a step", "{:.1e}"),
)


def run(request: Request) -> Rows:
    rows = ((name, _measure(setting, request.rounds)) for name, setting in SETTINGS.items())
    return tabulate("DLRM, ms for a training step", COLUMNS, rows)


class TorchRecModel(torch.nn.Module):
    """TorchRec's DLRM, with sparse gradients."""

    def __init__(self, table_rows: Sequence[int], width: int, hidden: int) -> None:
        from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
        from torchrec.models.dlrm import DLRM

        super().__init__()
        self.names = [f"feature_{number}" for number in range(len(table_rows))]
        collection = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(rows, width, name, feature_names=[name])
                for rows, name in zip(table_rows, self.names, strict=True)
            ]
        )
        for bag in collection.embedding_bags.values():
            bag.sparse = True
        self.tables = list(collection.parameters())
        bottom, top = [hidden, hidden // 2, width], [hidden, hidden, hidden // 2, 1]
        self.dlrm = DLRM(collection, recommend.DENSE_FEATURES, bottom, top)

    def loss(self, batch: recommend.Batch) -> Tensor:
        from torchrec import KeyedJaggedTensor

        features = KeyedJaggedTensor(self.names, batch.ids, lengths=batch.lengths.flatten())
        logits = self.dlrm(batch.dense, features)[:, 0]
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.clicks)


def eager_step(model: Any, rate: float, adagrad: bool) -> Callable[[recommend.Batch], Tensor]:
    optimiser = (torch.optim.Adagrad if adagrad else torch.optim.SGD)(model.parameters(), rate)

    def step(batch: recommend.Batch) -> Tensor:
        loss: Tensor = model.loss(batch)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _measure(setting: Setting, rounds: int) -> Row:
    torch.compiler.reset()
    gc.collect()
    torch.manual_seed(0)
    table_rows = [setting.rows] * TABLES
    batches = [
        recommend.made_up_batch(table_rows, SAMPLES, setting.longest) for _ in range(BATCHES)
    ]
    model = TorchRecModel(table_rows, WIDTH, HIDDEN)
    steps = {
        EAGER: eager_step(model, RATE, setting.adagrad),
        LIVE: recommend.compile_step(
            model, model.loss, model.tables, RATE, setting.adagrad, fallback=False
        ),
    }
    # Both train the one model, so that they meet the same memory.
    start, changes = copy.deepcopy(model.state_dict()), {}
    with require_native_calls():
        for name, step in steps.items():
            model.load_state_dict(start)
            step(batches[0])
            changes[name] = [
                (now - start[key]).to_sparse(1) for key, now in model.state_dict().items()
            ]
        del start
        for batch in batches:
            steps[LIVE](batch)
    differences = [ours - theirs for ours, theirs in zip(*changes.values(), strict=True)]
    error = _norm(differences) / _norm(changes[EAGER])
    if not error <= TOLERANCE:
        raise RuntimeError(f"a step differs from eager's by {error:.1e}")

    def training(step: Callable[[recommend.Batch], Tensor]) -> Callable[[], object]:
        following = itertools.cycle(batches)
        return lambda: step(next(following))

    row = take_turns({name: training(step) for name, step in steps.items()}, rounds)
    add_ratio(row, "speedup", EAGER, LIVE)
    return row | {"error": error}


def _norm(parts: list[Tensor]) -> float:
    return float(torch.stack([part.coalesce().values().float().norm() for part in parts]).norm())
