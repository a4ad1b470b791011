"""Trains a small network with SafeRate, which needs no learning rate, and with Adam at three.

python examples/safe_rate.py losses.png
"""

import argparse
import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import nn

from firesteel.bounds import SafeRate

ADAM_RATES = (0.001, 0.01, 0.1)


def train(network: nn.Module, optimizer: Any, steps: int) -> list[float]:
    """Fits sin(2x) y on one batch, and gives the loss before each step."""
    points = torch.randn(256, 2, generator=torch.Generator().manual_seed(1))
    heights = torch.sin(2 * points[:, :1]) * points[:, 1:]

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(points), heights)
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)]


def plot(curves: dict[str, list[float]], path: str) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Step", ylabel="Loss of the whole batch", yscale="log")
    for name, losses in curves.items():
        style = {"color": "black", "linewidth": 2.2} if name == "SafeRate" else {"linewidth": 1}
        axes.plot(losses, label=name, **style)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(arguments: Sequence[str] | None = None) -> dict[str, list[float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="losses.png")
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    start = nn.Sequential(
        nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    network = copy.deepcopy(start)
    curves = {"SafeRate": train(network, SafeRate(network.parameters()), options.steps)}
    for rate in ADAM_RATES:
        network = copy.deepcopy(start)
        adam = torch.optim.Adam(network.parameters(), rate)
        curves[f"Adam at {rate}"] = train(network, adam, options.steps)

    for name, losses in curves.items():
        rises = sum(after > before for before, after in itertools.pairwise(losses))
        print(f"{name:14} ends at {losses[-1]:.5f}, and rose in {rises} steps")
    plot(curves, options.picture)
    print(f"Wrote {options.picture}")
    return curves


if __name__ == "__main__":
    main()
