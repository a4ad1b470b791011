"""Writes a folder of tiny archives, named after the PyTorch release that runs this script.

Each NAME.pt2 has a NAME.npz with inputs of other sizes than the export's (in_0, in_1, ...) and
eager's outputs for them (out_0, out_1, ...), both flat.
"""

import copy
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves


class Vision(nn.Module):
    """Composite operators, a write through a view, and a buffer that each call changes."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 3, 3, padding=1)
        self.norm = nn.BatchNorm2d(3)
        self.head = nn.Linear(3, 2)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, image):
        features = self.norm(self.convolution(image))
        features[:, 1:].relu_()
        self.calls.add_(1)
        return self.head(features.mean((2, 3))) * self.calls


class Text(nn.Module):
    """Tied weights, a constant, regions, cond, derived sizes, keywords and nested results."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.scale = torch.tensor([1.0, 2.0, 3.0, 4.0])

    def forward(self, tokens, *, bias):
        with torch.no_grad():
            scale = self.scale.sqrt()
        x = (self.embedding(tokens) * scale + bias[1:])[None, None]
        x = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)[0, 0]
        x = torch.cond(tokens.sum() > 3, torch.sin, torch.cos, (x,))
        return {"logits": self.head(x), "extra": [x.masked_fill(x > 0, -torch.inf)]}


def write(folder, name, module, example, other, sizes, decompose=False):
    program = torch.export.export(copy.deepcopy(module.eval()), *example, dynamic_shapes=sizes)
    if decompose:
        program = program.run_decompositions()
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It has the paths of the machine that ran this.
    torch.export.save(program, folder / f"{name}.pt2")
    with torch.no_grad():
        outputs = copy.deepcopy(module)(*other[0], **other[1])
    arrays = {f"in_{i}": tensor.numpy() for i, tensor in enumerate(tree_leaves(other))}
    arrays |= {f"out_{i}": tensor.numpy() for i, tensor in enumerate(tree_leaves(outputs))}
    numpy.savez(folder / f"{name}.npz", **arrays)


def main():
    folder = Path(__file__).parent / ".".join(torch.__version__.split(".")[:2])
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)

    example, other = (((torch.randn(batch, 2, 4, 4),), {}) for batch in (2, 3))
    sizes = {"image": {0: Dim("batch", max=8)}}
    write(folder, "vision", Vision(), example, other, sizes)
    write(folder, "decomposed", Vision(), example, other, sizes, decompose=True)

    example, other = (((torch.randint(5, (n,)),), {"bias": torch.randn(n + 1, 4)}) for n in (4, 6))
    length = Dim("length", min=3, max=9)
    write(folder, "text", Text(), example, other, {"tokens": {0: length}, "bias": {0: length + 1}})


if __name__ == "__main__":
    main()
