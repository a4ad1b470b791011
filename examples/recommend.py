"""Trains a DLRM, the recommender of Naumov and others, on made-up clicks.

Each sparse feature is a list of any length, as in TorchRec's KeyedJaggedTensor. A step touches only
the rows of the tables that its batch names, so its time does not grow with the tables.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

DENSE_FEATURES = 13


class Batch(NamedTuple):
    dense: Tensor
    """[samples, DENSE_FEATURES]"""
    ids: Tensor
    """The lists of all samples for the first feature, then those for the second, and so on."""
    lengths: Tensor
    """Of those lists: [features, samples]."""
    clicks: Tensor


def perceptron(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))


class DLRM(nn.Module):
    pairs: Tensor

    def __init__(self, table_rows: Sequence[int], width: int, hidden: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(rows, width, mode="sum", sparse=True) for rows in table_rows
        )
        for table in self.tables.parameters():
            nn.init.uniform_(table, -0.05, 0.05)
        vectors = len(table_rows) + 1
        self.register_buffer("pairs", torch.triu_indices(vectors, vectors, 1), persistent=False)
        self.bottom = perceptron(DENSE_FEATURES, hidden, hidden // 2, width)
        self.top = perceptron(width + self.pairs.shape[1], hidden, hidden, hidden // 2)
        self.top.append(nn.Linear(hidden // 2, 1))

    def forward(self, batch: Batch) -> Tensor:
        """The logit of a click for each sample."""
        ids = batch.ids.split(batch.lengths.sum(1).tolist())
        starts = batch.lengths.cumsum(1) - batch.lengths
        dense = self.bottom(batch.dense)
        pooled = [table(ids[i], starts[i]) for i, table in enumerate(self.tables)]
        vectors = torch.stack([dense, *pooled], 1)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.top(torch.cat([dense, products], 1))
        return logits[:, 0]

    def loss(self, batch: Batch) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(batch), batch.clicks)

    def dense_parameters(self) -> list[nn.Parameter]:
        return [*self.bottom.parameters(), *self.top.parameters()]


def descend(table: Tensor, rows: Tensor, gradients: Tensor, rate: Tensor) -> None:
    table.index_add_(0, rows, -rate * gradients)


def adapt(table: Tensor, rows: Tensor, gradients: Tensor, rate: Tensor, squares: Tensor) -> None:
    rows, places = rows.unique(return_inverse=True)
    gradients = gradients.new_zeros(rows.shape[0], table.shape[1]).index_add_(0, places, gradients)
    sums = squares[rows] + gradients.square()
    squares[rows] = sums
    descend(table, rows, gradients / (sums.sqrt() + 1e-10), rate)


class SparseOptimiser(torch.optim.Optimizer):
    """Takes the steps of torch.optim's SGD or Adagrad, which Dynamo cannot trace on sparse tensors.

    It hands the rows and values of each gradient to a compiled function, as plain tensors.
    """

    def __init__(self, tables: Iterable[Tensor], lr: float, adagrad: bool, **options: Any) -> None:
        super().__init__(tables, {"lr": lr})
        update: Callable[..., None] = adapt if adagrad else descend
        self._update = torch.compile(
            update, backend="firesteel", fullgraph=True, dynamic=True, options=options
        )
        for table in self.param_groups[0]["params"] if adagrad else ():
            self.state[table]["squares"] = torch.zeros_like(table)

    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        rate = torch.tensor(group["lr"])
        for table in group["params"]:
            if (gradient := table.grad) is not None:
                rows, values = gradient._indices()[0], gradient._values()
                self._update(table.detach(), rows, values, rate, *self.state[table].values())


def compile_step(
    model: Any,
    loss_of: Callable[[Any], Tensor],
    tables: Sequence[Tensor],
    lr: float,
    adagrad: bool,
    **options: Any,
) -> Callable[[Any], Tensor]:
    """A function that trains on one batch, and gives its loss."""
    is_table = set(tables)
    others = [parameter for parameter in model.parameters() if parameter not in is_table]
    dense = (torch.optim.Adagrad if adagrad else torch.optim.SGD)(others, lr)
    sparse = SparseOptimiser(tables, lr, adagrad, **options)
    # With fullgraph, Dynamo hands over the lengths that `tolist` reads instead of breaking there.
    loss_of = torch.compile(loss_of, backend="firesteel", fullgraph=True, options=options)
    step_dense = torch.compile(dense.step, backend="firesteel", options=options)

    def step(batch: Any) -> Tensor:
        loss = loss_of(batch)
        loss.backward()
        step_dense()
        sparse.step()
        dense.zero_grad()
        sparse.zero_grad()
        return loss.detach()

    return step


def made_up_batch(table_rows: Sequence[int], samples: int, longest: int) -> Batch:
    """A few ids are far more common than the rest. Even ones make a click more likely."""
    lengths = torch.randint(longest + 1, (len(table_rows), samples))
    limits = torch.tensor(table_rows).repeat_interleave(lengths.sum(1))
    ids = (limits ** torch.rand(len(limits), dtype=torch.float64)).long() - 1
    owners = torch.arange(samples).repeat(len(table_rows)).repeat_interleave(lengths.flatten())
    dense = torch.randn(samples, DENSE_FEATURES)
    appeal = dense[:, 0].index_add(0, owners, 0.5 - ids % 2)
    return Batch(dense, ids, lengths, torch.bernoulli(appeal.sigmoid()))


def main(argv: Sequence[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default, meaning in (
        ("tables", 26, "sparse features"),
        ("rows", 100_000, "in each table"),
        ("width", 64, "of a row"),
        ("hidden", 512, "the width of the perceptrons"),
        ("longest", 8, "the most ids of one sample for one feature"),
        ("batch", 2048, "samples in a step"),
        ("steps", 200, "of training"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    parser.add_argument("--optimiser", choices=("adagrad", "sgd"), default="adagrad")
    parser.add_argument("--rate", type=float, default=0.01, help="the learning rate")
    given = parser.parse_args(argv)
    if min(value for value in vars(given).values() if type(value) is int) < 1:
        parser.error("each count must be at least 1")

    torch.manual_seed(0)
    table_rows = [given.rows] * given.tables
    model = DLRM(table_rows, given.width, given.hidden)
    tables, adagrad = list(model.tables.parameters()), given.optimiser == "adagrad"
    step = compile_step(model, model.loss, tables, given.rate, adagrad, fallback=False)
    losses = []
    for number in range(given.steps):
        batch = made_up_batch(table_rows, given.batch, given.longest)
        start = time.perf_counter()
        losses.append(float(step(batch)))
        if number % 20 == 0 or number == given.steps - 1:
            milliseconds = 1e3 * (time.perf_counter() - start)
            print(f"step {number}: loss {losses[-1]:.4f}, {milliseconds:.0f} ms")
    return losses


if __name__ == "__main__":
    main()
