"""What the machine can do at best, and the time below which a model therefore cannot run.

The bound is for direct algorithms in float32: it counts the multiplications and additions of
products, convolutions and attention, and one read of the weights from memory.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.report import Column, Request, Rows, tabulate
from benchmarks.workload import Workload
from firesteel import _core

# The probe is that of firesteel.explain, with more time and several times the largest caches.
PROBE_SECONDS = 3.0
PROBE_BYTES = 1 << 30


@dataclass(frozen=True)
class Machine:
    gigaflops: float
    gigabytes_per_second: float


def run(_: Request) -> Rows:
    columns = (Column("gigaflops", "FMA GFLOP/s"), Column("gigabytes_per_second", "read GB/s"))
    row = (f"{torch.get_num_threads()} threads", asdict(measure_machine()))
    return tabulate("Limits of the machine", columns, [row])


@functools.cache
def measure_machine() -> Machine:
    flops, bandwidth = _core.measure_limits(torch.get_num_threads(), PROBE_SECONDS, PROBE_BYTES)
    return Machine(flops / 1e9, bandwidth / 1e9)


def shortest_milliseconds(workload: Workload, machine: Machine) -> float:
    computing = _operations(workload) / machine.gigaflops
    reading = weight_bytes(workload.model) / machine.gigabytes_per_second
    return max(computing, reading) / 1e6


def _operations(workload: Workload) -> int:
    aten = torch.ops.aten
    formulas = {
        aten.convolution_backward: _convolution_gradient_operations,
        aten._scaled_dot_product_flash_attention_for_cpu: _attention_operations,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_gradient_operations,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as count:
        workload.run()
    return int(count.get_total_flops())


def _convolution_gradient_operations(*arguments: Any, **_keywords: object) -> int:
    # PyTorch's own formula takes no account of groups.
    gradient, source, weight, *_, transposed, _output_padding, _groups, wanted = arguments
    forward: int = 2 * math.prod(source if transposed else gradient) * math.prod(weight[1:])
    return forward * (int(wanted[0]) + int(wanted[1]))


def _attention_operations(
    query: Sequence[int],
    key: Sequence[int],
    value: Sequence[int],
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: object,
) -> int:
    scores = math.prod(query[:-1]) * key[-2]
    return (1 if is_causal else 2) * scores * (query[-1] + value[-1])


def _attention_gradient_operations(*arguments: Any, **_: object) -> int:
    # Each of the two products has two gradients.
    _gradient, query, key, value, _result, _log_sum, dropout_p, is_causal = arguments
    return 2 * _attention_operations(query, key, value, dropout_p, is_causal)


def weight_bytes(model: nn.Module) -> int:
    # Only a few rows of an embedding are read, unless another layer shares it.
    weights = {
        weight
        for module in model.modules()
        if not isinstance(module, nn.Embedding)
        for weight in module.parameters(recurse=False)
    }
    return sum(weight.nbytes for weight in weights)
