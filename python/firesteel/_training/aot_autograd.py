"""PyTorch's AOTAutograd makes the forward and backward graphs, and we compile both.

It knows user-defined derivatives, hooks, checkpointing and tensor subclasses, but it is slow to
import and to trace, and cannot differentiate twice.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node

from firesteel import _core, _fallback
from firesteel._settings import Settings
from firesteel._statistics import compiling, timed_stage
from firesteel._tracing.metadata import example_of, storage_identity
from firesteel._tracing.writes import written_arguments
from firesteel._training.autograd import plain_upstream

Runner = Callable[..., Any]

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def compile_through_aot_autograd(
    module: GraphModule,
    example_inputs: Sequence[object],
    compile_part: Callable[[GraphModule], Runner],
    settings: Settings,
) -> Runner:
    def compile_pass(graph: GraphModule, _: object) -> Runner:
        with compiling("a backward graph", settings):
            return _boxed(compile_part(graph), graph)

    written, others = _tensor_positions(module)
    route = aot_autograd(
        fw_compiler=compile_pass,
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    try:
        with timed_stage("AOTAutograd"):
            run: Runner = route(module, example_inputs)
    except TorchDynamoException:
        raise
    except Exception as error:
        if not settings.fallback:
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


def _tensor_positions(module: GraphModule) -> tuple[list[int], list[int]]:
    """The dense arguments in the CPU's memory that the graph writes, and the others."""
    written: list[int] = []
    others: list[int] = []
    all_written = set(written_arguments(module))
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        example = example_of(node)
        is_plain = type(example) is FakeTensor
        if is_plain and example.device.type == "cpu" and example.layout == torch.strided:
            (written if position in all_written else others).append(position)
    return written, others


def _partition(*args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
    """PyTorch's minimum cut may save an input that the forward pass overwrites. We save a copy."""
    forward, backward = min_cut_rematerialization_partition(
        *args, num_fwd_outputs=num_fwd_outputs, **kwargs
    )
    graph, output = forward.graph, forward.graph.output_node()
    writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    overwritten = {storage_identity(example_of(write.args[0])) for write in writes}
    results = list(cast("Sequence[Node]", output.args[0]))
    for position, saved in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        example = example_of(saved)
        if isinstance(example, FakeTensor) and storage_identity(example) in overwritten:
            with graph.inserting_before(min(writes)), example.fake_mode:
                results[position] = graph.call_function(torch.ops.aten.clone.default, (saved,))
                results[position].meta["val"] = example.clone()
    output.args = (tuple(results),)
    forward.recompile()
    return forward, backward


def _boxed(run: Runner, graph: GraphModule) -> Runner:
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    upstreams = [position for position, name in enumerate(names) if name.startswith("tangents")]

    def call(args: list[Any]) -> Any:
        for position in upstreams:
            if isinstance(args[position], torch.Tensor):
                args[position] = plain_upstream(args[position])
        return run(*args)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
