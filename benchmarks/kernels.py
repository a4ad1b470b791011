"""Single fused kernels against the machine's limit, and the cost of a call that does no work."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import limits
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, INDUCTOR, LIVE, compile_with, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload

ROWS, WIDTH = 2048, 1024
POINTS = (2048, 3)
HEADS = (2, 8, 1024, 40)

COLUMNS = (
    Column(EAGER, "eager"),
    Column(INDUCTOR, "Inductor"),
    Column(LIVE, "Firesteel"),
    Column("over_best", "vs the faster", RATIO, averaged=True),
    Column("share_of_limit", "share of limit", "{:.0%}"),
)


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]
    operations: int = 0
    """Of a kernel that arithmetic limits, rather than memory."""


def residual_layer_norm(x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x + residual, gain.shape, gain, bias)


def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(mask > 1, -math.inf).softmax(-1)


def nearest_distances(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None] - b[None]).square().sum(-1).amin(1).sqrt()


MATRIX, VECTOR = (ROWS, WIDTH), (WIDTH,)
KERNELS = {
    "bias + GELU": Kernel(lambda x, bias: functional.gelu(x + bias), (MATRIX, VECTOR)),
    "residual + layer norm": Kernel(residual_layer_norm, (MATRIX, MATRIX, VECTOR, VECTOR)),
    "masked softmax": Kernel(masked_softmax, (MATRIX, MATRIX)),
    "variance down columns": Kernel(lambda x: x.var(0), (MATRIX,)),
    "transpose + add": Kernel(lambda x, y: y + x.T, (MATRIX, (WIDTH, ROWS))),
    "transpose + add, contiguous": Kernel(
        lambda x, y: (x.T + y).contiguous(), (MATRIX, (WIDTH, ROWS))
    ),
    # A subtraction, a multiplication and an addition for each coordinate of each pair.
    "nearest neighbours": Kernel(nearest_distances, (POINTS,) * 2, 3 * POINTS[0] ** 2 * POINTS[1]),
    "attention": Kernel(
        functional.scaled_dot_product_attention, (HEADS,) * 3, 4 * math.prod(HEADS) * HEADS[2]
    ),
}
OVERHEAD = Kernel(lambda x, y: (x + y).relu(), ((16,), (16,)))


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Tensor) -> Tensor:
        return self.function(*arguments)


def run(request: Request) -> Rows:
    request = request.among((), (INDUCTOR, LIVE))
    rows = ((name, _measure(name, kernel, request)) for name, kernel in KERNELS.items())
    table = tabulate("Kernels, microseconds", COLUMNS, rows)
    overhead = ("16 elements", _measure("the small call", OVERHEAD, request))
    return table | tabulate("The cost of a call, microseconds", COLUMNS[:3], [overhead])


def _measure(name: str, kernel: Kernel, request: Request) -> Row:
    torch.compiler.reset()
    torch.manual_seed(0)
    arguments = tuple(torch.randn(shape) for shape in kernel.shapes)
    workload = Workload(_Function(kernel.function), arguments)
    expected = workload.run()
    calls = {EAGER: partial(workload.model, *arguments)}
    for compiler in request.compilers:
        compiled = compile_with(compiler, workload)
        require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
        calls[compiler] = partial(compiled.model, *arguments)
    with torch.no_grad():
        row = {who: 1e3 * time for who, time in take_turns(calls, request.rounds).items()}

    machine = limits.measure_machine()
    moved = sum(tensor.nbytes for tensor in (*arguments, *expected))
    row["limit"] = max(kernel.operations / machine.gigaflops, moved / machine.gigabytes_per_second)
    row["limit"] /= 1e3
    row["best_peer"] = min(row[EAGER], row.get(INDUCTOR, math.inf))
    add_ratio(row, "over_best", "best_peer", LIVE)
    add_ratio(row, "share_of_limit", "limit", LIVE)
    return row
