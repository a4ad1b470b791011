"""PyTorch's AOTAutograd makes the forward and backward graphs, and we compile both.

It knows user-defined derivatives, hooks, checkpointing and tensor subclasses, but it is slow to
import and to trace, and cannot differentiate twice.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from firesteel import _core, _fallback
from firesteel._pipeline import Pipeline
from firesteel._screening import example_of, is_written
from firesteel._statistics import compiling, timed_stage

Runner = Callable[..., Any]


def compile_generally(
    module: GraphModule, example_inputs: Sequence[object], pipeline: Pipeline
) -> Runner:
    def compile_pass(graph: GraphModule, _: object) -> Runner:
        with compiling("a backward graph", pipeline.settings):
            return _boxed(pipeline.compile_part(graph))

    written, others = _tensor_positions(module)
    route = aot_autograd(
        fw_compiler=compile_pass,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    try:
        with timed_stage("AOTAutograd"):
            run: Runner = route(module, example_inputs)
    except TorchDynamoException:
        raise
    except Exception as error:
        if not pipeline.settings.fallback:
            raise
        fallback = _fallback.Fallback("AOTAutograd", _fallback.summary(error), _fallback.Origin())
        raise _fallback.NotCompilableError(fallback) from error
    if not written or len(written) + len(others) == 1:
        return run

    detour = _fallback.Detour(module, _fallback.OVERLAP)

    def run_unless_overlapping(*args: Any) -> Any:
        # DistributedDataParallel makes a first call with fake tensors, which have no addresses.
        is_real = type(args[written[0]]) in _PLAIN
        groups = (tuple(args[position] for position in group) for group in (written, others))
        return (detour if is_real and _core.any_overlap(*groups) else run)(*args)

    return run_unless_overlapping


_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _tensor_positions(module: GraphModule) -> tuple[list[int], list[int]]:
    """The dense arguments in the CPU's memory that the graph writes, and the others."""
    written: list[int] = []
    others: list[int] = []
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        example = example_of(node)
        is_plain = type(example) is torch._subclasses.FakeTensor
        if is_plain and example.device.type == "cpu" and example.layout == torch.strided:
            (written if is_written(example) else others).append(position)
    return written, others


def _boxed(run: Runner) -> Runner:
    def call(args: list[Any]) -> Any:
        return run(*args)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
