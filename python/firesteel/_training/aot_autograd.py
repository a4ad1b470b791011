"""PyTorch's AOTAutograd makes the forward and backward graphs, and we compile both.

It knows user-defined derivatives, hooks, checkpointing and tensor subclasses, but it is slow to
import and to trace, and cannot differentiate twice.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node

from firesteel import _core, _fallback, _torch
from firesteel._errors import UnsupportedTorchError
from firesteel._settings import Settings
from firesteel._statistics import compiling, timed_stage
from firesteel._torch import FakeTensor
from firesteel._tracing.metadata import example_of, storage_identity
from firesteel._tracing.weights import is_weight, mark_weights
from firesteel._tracing.writes import written_arguments
from firesteel._training.absent_upstreams import (
    can_pass_absent_upstreams,
    passing_absent_upstreams,
    upstreams_of,
    without_upstreams,
)
from firesteel._training.autograd import plain_upstream
from firesteel._training.pinned_collectives import partition_around_collectives
from firesteel._training.stages import compile_in_stages

Runner = Callable[..., Any]

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def compile_through_aot_autograd(
    module: GraphModule,
    example_inputs: Sequence[object],
    compile_part: Callable[[GraphModule], Runner],
    settings: Settings,
    training: bool,
) -> Runner:
    def compile_pass(graph: GraphModule) -> Runner:
        with compiling("a backward graph", settings):
            return compile_part(graph)

    def compile_stage(stage: GraphModule, inputs: Sequence[object]) -> Runner:
        weights = _constant_weights(stage, training)

        def compile_derived(graph: GraphModule, _: object) -> Runner:
            mark_weights(graph, weights)
            return _boxed(graph, compile_pass)

        route = _torch.aot_autograd(
            fw_compiler=compile_derived,
            partition_fn=_partition,
            keep_inference_input_mutations=True,
        )
        run: Runner = route(stage, inputs)
        passes_none = training and can_pass_absent_upstreams(stage)
        return passing_absent_upstreams(run) if passes_none else run

    written, others = _tensor_positions(module)
    try:
        with timed_stage("AOTAutograd"):
            run = compile_in_stages(module, example_inputs, compile_stage)
    except (_torch.TorchDynamoException, UnsupportedTorchError):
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


def _constant_weights(module: GraphModule, training: bool) -> set[int]:
    """The arguments that `freeze` may treat as constants."""
    return {
        position
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if isinstance(example := example_of(node), torch.Tensor)
        and is_weight(node)
        and not (training and example.requires_grad)
    }.difference(written_arguments(module))


def _tensor_positions(module: GraphModule) -> tuple[list[int], list[int]]:
    """The dense arguments on the CPU or a GPU that the graph writes, and the others."""
    written: list[int] = []
    others: list[int] = []
    all_written = set(written_arguments(module))
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        example = example_of(node)
        is_plain = type(example) is FakeTensor
        if is_plain and example.device.type in ("cpu", "cuda") and example.layout == torch.strided:
            (written if position in all_written else others).append(position)
    return written, others


def _partition(joint: GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
    """PyTorch's minimum cut may save an input that the forward pass overwrites. We save a copy."""
    forward, backward = partition_around_collectives(
        joint,
        lambda: _torch.min_cut_partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs),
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


def _boxed(graph: GraphModule, compile_graph: Callable[[GraphModule], Runner]) -> Runner:
    upstreams = upstreams_of(graph)
    examples = map(example_of, graph.graph.find_nodes(op="placeholder"))
    symbols = {i: x.node.expr for i, x in enumerate(examples) if isinstance(x, torch.SymInt)}
    output_count = len(cast("Sequence[Node]", graph.graph.output_node().args[0]))

    @functools.cache
    def compiled(absent: tuple[int, ...]) -> Runner:
        return compile_graph(without_upstreams(graph, absent) if absent else graph)

    def zeros_for(example: Any, args: list[Any]) -> torch.Tensor:
        values = {symbol: args[position] for position, symbol in symbols.items()}
        shape = [n if type(n) is int else int(n.node.expr.xreplace(values)) for n in example.shape]
        return torch.zeros(shape, dtype=example.dtype, device=example.device)

    def call(args: list[Any]) -> Any:
        absent = tuple(position for position in upstreams if args[position] is None)
        if absent and len(absent) == len(upstreams):
            return [None] * output_count
        for position, node in upstreams.items():
            if args[position] is None:
                args[position] = zeros_for(example_of(node), args)
            elif isinstance(args[position], torch.Tensor):
                args[position] = plain_upstream(args[position])
        if not _torch.is_checking_aliases():
            return compiled(absent)(*args)
        # Under a mode, PyTorch's kernels lose the conjugations that they make themselves.
        with _torch.without_innermost_mode():
            return compiled(absent)(*args)

    if symbols or len(upstreams) < 2:  # Dynamo takes guards on sizes only until the first call.
        compiled(())
    return _torch.boxed(call)
