"""Wrote perceptron.pt2, and perceptron.npz with an input and eager's output.

perceptron.safetensors is what `firesteel build perceptron.pt2` wrote in release 0.1.0, with or
without `--quantize int8`. It stands for the files that users have stored, so never write it again.
"""

from pathlib import Path

import numpy
import torch
from torch import nn


class Perceptron(nn.Module):
    """Has a weight of each kind that the file must name."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(96, 32), nn.BatchNorm1d(32), nn.ReLU())
        self.layers[1].running_var.uniform_(0.5, 2)
        self.head = nn.Linear(32, 24)
        self.tied = self.head.bias
        self.unused = nn.Parameter(torch.ones(3))
        self.order = nn.Buffer(torch.randperm(24), persistent=False)
        self.narrow = nn.Buffer(torch.randn(24).bfloat16())
        self.transposed = nn.Parameter(torch.randn(24, 5).t())
        self.calls = nn.Buffer(torch.ones(()))
        self.attribute = torch.rand(24)

    def forward(self, x):
        y = self.head(self.layers(x))[:, self.order] * self.calls.add_(1)
        offset = self.tied + self.narrow + self.transposed + self.attribute
        return y + offset * torch.tensor([[0.1], [0.2], [0.3], [0.4], [0.5]])


def main():
    folder = Path(__file__).parent
    torch.manual_seed(0)
    model, x = Perceptron().eval(), torch.randn(5, 96)
    program = torch.export.export(model, (x,))
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the paths of the machine that ran this.
    torch.export.save(program, folder / "perceptron.pt2")
    with torch.no_grad():
        numpy.savez(folder / "perceptron.npz", in_0=x.numpy(), out_0=model(x).numpy())


if __name__ == "__main__":
    main()
