"""Wrote speller.pt2, and speller.npz with an input and eager's output.

int8.safetensors and int4.safetensors are what `firesteel build speller.pt2 --quantize ...` wrote
when version 2 was defined. They stand for the files that users have stored, so never write them
again.
"""

from pathlib import Path

import numpy
import torch
from torch import nn


class Speller(nn.Module):
    """Has a weight of each kind that is rounded, and sums that do not fill their last group."""

    def __init__(self):
        super().__init__()
        self.letters = nn.Embedding(320, 40)  # Is the head too.
        self.kinds = nn.Embedding(3, 40)
        self.halves = nn.Parameter(torch.randn(48, 40) / 6)
        self.convolution = nn.Conv1d(48, 16, 2, padding=1)
        self.norm = nn.BatchNorm1d(16)  # Must not be folded into what is stored.
        self.norm.running_var.uniform_(0.1, 0.3)
        self.mix = nn.Parameter((torch.randn(64, 40) / 8).bfloat16())
        self.calls = nn.Buffer(torch.ones(()))
        self.letters.weight.data += torch.randn(40)

    def forward(self, ids):
        x = self.letters(ids) + self.kinds(ids % 3)
        first, second = (x @ half.t() for half in self.halves.chunk(2))
        x = torch.cat([first, second.relu()], 1)
        x = torch.cat([x, self.norm(self.convolution(x.t())[:, 1:].t())], 1) @ self.mix.float()
        return x @ self.letters.weight.t() * self.calls.add_(1)


def main():
    folder = Path(__file__).parent
    torch.manual_seed(0)
    model, ids = Speller().eval(), torch.tensor([0, 319, 7, 155, 7])
    program = torch.export.export(model, (ids,))
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the paths of the machine that ran this.
    torch.export.save(program, folder / "speller.pt2")
    with torch.no_grad():
        numpy.savez(folder / "speller.npz", in_0=ids.numpy(), out_0=model(ids).numpy())


if __name__ == "__main__":
    main()
