"""Cuts a graph where an output is used, so that autograd sees how later outputs depend on it.

AOTAutograd makes one node of whatever it is given, so each stage is given to it alone.

    features = f(x); logits = g(features)   ->   one stage for f, and one for g
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

from firesteel import _torch
from firesteel._torch import FakeTensorMode, HigherOrderOperator
from firesteel._tracing.metadata import example_of, storage_identity, tensors_of
from firesteel._tracing.screening import has_history, is_pytorchs_own, name_of_node
from firesteel._tracing.writes import storages_written_by
from firesteel._training.absent_upstreams import can_pass_absent_upstreams

Runner = Callable[..., Any]

# PyTorch's state between these calls cannot be handed from one stage to the next.
_OPENING = (*_torch.transform_openers, _torch.enter_inference_mode.__name__)
_CLOSING = (*_torch.transform_closers, _torch.exit_inference_mode.__name__)


def compile_in_stages(
    module: GraphModule,
    example_inputs: Sequence[object],
    compile_stage: Callable[[GraphModule, Sequence[object]], Runner],
) -> Runner:
    cuts = _find_cuts(module, not can_pass_absent_upstreams(module))
    if not cuts:
        return compile_stage(module, example_inputs)
    stage_of, stage = {}, 0
    for node in module.graph.nodes:
        stage += node in cuts
        stage_of[node] = stage
    _remake_views(module, stage_of)
    whole = split_module(module, module, stage_of.__getitem__, keep_original_order=True)
    mode = _torch.TracingContext.get().fake_mode
    assert mode is not None
    for node in whole.graph.find_nodes(op="call_module", sort=False):
        part = whole.get_submodule(str(node.target))
        assert isinstance(part, GraphModule)
        with whole.graph.inserting_before(node):
            call = whole.graph.call_function(_compiled(part, mode, compile_stage), node.args)
        node.replace_all_uses_with(call)
        whole.graph.erase_node(node)
    whole.recompile()
    return whole.forward


def _remake_views(module: GraphModule, stage_of: dict[Node, int]) -> None:
    """Each stage makes its own, since with subclasses no two of its results may share memory."""
    outputs = {id(example_of(node)) for node in module.graph.output_node().all_input_nodes}
    firsts = {stage: node for node, stage in reversed(stage_of.items())}

    @functools.cache
    def in_stage(node: Node, stage: int) -> Node:
        if stage_of[node] == stage or id(example_of(node)) in outputs or not _is_view(node):
            return node
        sources = {source: in_stage(source, stage) for source in node.all_input_nodes}
        with module.graph.inserting_before(firsts[stage]):
            view = module.graph.node_copy(node, sources.__getitem__)
        stage_of[view] = stage
        return view

    for node in _calls_of(module):
        for source in node.all_input_nodes:
            node.replace_input_with(source, in_stage(source, stage_of[node]))


def _is_view(node: Node) -> bool:
    """One that autograd records, and that may be made again without any other effect."""
    if not node.all_input_nodes or isinstance(node.target, HigherOrderOperator):
        return False
    source, results = node.all_input_nodes[0], tensors_of(node)
    bases = set(map(storage_identity, tensors_of(source)))
    return (
        is_pytorchs_own(node)
        and bool(results)
        and example_of(node) is not example_of(source)
        and all(has_history(view) and storage_identity(view) in bases for view in results)
        and not storages_written_by(node)
    )


def _compiled(
    part: GraphModule,
    mode: FakeTensorMode,
    compile_stage: Callable[[GraphModule, Sequence[object]], Runner],
) -> Runner:
    output = part.graph.output_node()
    is_single = isinstance(output.args[0], Node)
    if is_single:
        output.args = (output.args,)
        part.recompile()
    run: Runner = part.forward
    if any(_computes(node) for node in _calls_of(part)):
        examples = map(example_of, part.graph.find_nodes(op="placeholder"))
        fakes = [mode.from_tensor(x) if torch.is_tensor(x) else x for x in examples]
        run = compile_stage(part, fakes)
        _count_as_bucket()
    is_grad_enabled = torch.is_grad_enabled()

    def run_stage(*args: Any) -> Any:
        # A stage starts by setting the mode that the one before it left.
        _torch.set_grad_enabled(is_grad_enabled)
        return run(*args)[0] if is_single else run(*args)

    return run_stage


def _count_as_bucket() -> None:
    """Under DistributedDataParallel, AOTAutograd compiles no more backward graphs than buckets."""
    context = _torch.TracingContext.get()
    if context.ddp_optimizer_ctx is not None and context.fw_metadata is not None:
        context.ddp_optimizer_ctx.curr_bucket += 1
        context.ddp_optimizer_ctx.metadata_per_bucket.append(context.fw_metadata)


def _find_cuts(module: GraphModule, parts_outputs: bool) -> set[Node]:
    """The first node of each stage but the first.

    With `parts_outputs`, all of a stage leads to the same outputs. Autograd then leaves out the
    stages that only unused outputs depend on.
    """
    given = {id(example_of(node)) for node in module.graph.find_nodes(op="placeholder")}
    outputs = {
        id(example): storage_identity(example)
        for example in map(example_of, module.graph.output_node().all_input_nodes)
        if has_history(example) and id(example) not in given
    }
    storages = set(outputs.values())
    if len(storages) < 2:
        return set()
    for item in filter(_takes_from_tuple, _calls_of(module)):  # A tuple cannot leave its stage.
        item.all_input_nodes[0].append(item)
    calls = _calls_of(module)
    writes = {node: storages_written_by(node) for node in calls}
    last_writes = {storage: node for node in calls for storage in writes[node]}
    leads_to = _outputs_led_to(calls, writes, storages)

    cuts: set[Node] = set()
    fresh: set[int] = set()  # The memory of the outputs that the present stage has finished.
    goals: set[int] = set()  # That of the outputs which it leads to.
    depth, start = 0, calls[0]
    for node in calls:
        name = name_of_node(node)
        start = start if depth else node
        depth += name.endswith(_OPENING) - name.endswith(_CLOSING)
        sources = [tensor for source in node.all_input_nodes for tensor in tensors_of(source)]
        if _is_hook(node) and id(example_of(node)) in outputs:
            # It gets a stage of its own, so that it is put on the real tensor.
            cuts |= {node, node.next}
            fresh.clear()
            continue
        if not _takes_from_tuple(node):
            # A function that returns its argument may have written to it, as relu may.
            others = [source for source in sources if source is not example_of(node)]
            read = fresh.intersection(map(storage_identity, others)) - writes[node]
            has_other_goals = bool(goals) and leads_to[node] not in (goals, set())
            uses_output = any(leads_to[node] - {storage} for storage in read)
            if uses_output or (parts_outputs and has_other_goals):
                cuts.add(start)
                fresh.clear()
            goals = leads_to[node] or goals
        touched = writes[node] | {outputs[id(t)] for t in tensors_of(node) if id(t) in outputs}
        fresh.update(s for s in touched & storages if last_writes.get(s, node) <= node)
    return cuts


def _calls_of(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op.startswith("call")]


def _takes_from_tuple(node: Node) -> bool:
    return node.target is operator.getitem and isinstance(
        example_of(node.all_input_nodes[0]), tuple | list
    )


def _computes(node: Node) -> bool:
    return not _is_hook(node) and any(map(tensors_of, (node, *node.all_input_nodes)))


def _is_hook(node: Node) -> bool:
    return name_of_node(node) == "register_hook"


def _outputs_led_to(
    calls: list[Node], writes: dict[Node, set[int]], outputs: set[int]
) -> dict[Node, set[int]]:
    """For each call, the storages of the outputs whose gradients may pass through it."""
    by_storage = {storage: {storage} for storage in outputs}
    by_node = {}
    for node in reversed(calls):
        # Under vmap, no tensor says that it requires gradients.
        tracked = [t for t in tensors_of(node) if t.requires_grad or _torch.is_functorch_wrapped(t)]
        made = writes[node].union(map(storage_identity, tracked))
        by_node[node] = set[int]().union(*(by_storage.get(storage, ()) for storage in made))
        for source in node.all_input_nodes:
            for tensor in tensors_of(source):
                by_storage.setdefault(storage_identity(tensor), set()).update(by_node[node])
    return by_node
