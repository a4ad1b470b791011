"""How far the losses of a float32 run drift from those of a float64 run."""

import math
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, LIVE, compile_firesteel
from benchmarks.training import models

STEPS = 20
# The loss of each model falls steadily at this rate, so a wrong gradient shows in it.
LEARNING_RATE = 1e-3

COLUMNS = (
    Column("first", "first loss", "{:.3f}"),
    Column("last", "last loss", "{:.3f}"),
    Column(EAGER, "eager", "{:.1e}"),
    Column(LIVE, "Firesteel", "{:.1e}"),
    Column("drift", "Firesteel / eager", RATIO),
)


def run(request: Request) -> Rows:
    rows = ((name, _measure(name)) for name in request.models if name in models.MODELS)
    return tabulate(f"Training: RMS distance of {STEPS} SGD losses from float64's", COLUMNS, rows)


def _measure(name: str) -> Row:
    torch.compiler.reset()
    training = models.load(name)
    exact = _losses(training.copy_as(torch.float64))
    losses = {
        EAGER: _losses(training.copy_as(torch.float32)),
        LIVE: _losses(training, compile_firesteel(training, freeze=False).model),
    }
    row = {who: math.dist(values, exact) / math.sqrt(STEPS) for who, values in losses.items()}
    add_ratio(row, "drift", LIVE, EAGER)
    return row | {"first": exact[0], "last": exact[-1]}


def _losses(training: models.Training, model: Callable[..., Any] | None = None) -> list[float]:
    optimiser = torch.optim.SGD(training.model.parameters(), lr=LEARNING_RATE)
    losses = []
    for _ in range(STEPS):
        losses.append(float(training.run(model)[0]))
        optimiser.step()
    return losses
