"""Shows autograd how the outputs of one compiled graph depend on each other.

The outputs of each level pass through a link, which also takes the tapped outputs of the level
below:

    compiled node --> features -----------+--> link --> logits
                  --> logits, unlinked ---+

A link hands its gradients on to the compiled node, which then runs one backward pass for all. Only
if someone watches the gradient of a tap does the link compute that, and send it through autograd.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from firesteel import _torch
from firesteel._training.autograd import BackwardRun, Tensors
from firesteel._training.watching import edges_asked_for, may_have_hooks, noting_hooks


class Level(NamedTuple):
    outputs: list[int]
    """Positions among the graph's outputs."""
    taps: list[int]
    """Positions among the graph's taps."""

    def link(self, outputs: Tensors, taps: Tensors) -> Tensors:
        node: Any = outputs[0].grad_fn
        for position, tensor in zip(self.taps, taps, strict=True):
            node.taps[position] = weakref.ref(tensor), _torch.version_of(tensor)
        linked: Tensors = OutputLink.apply(node, self, *outputs, *taps)
        return linked


@noting_hooks
class OutputLink(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: Any, level: Level, *tensors: Tensor) -> Tensors:
        ctx.compiled_node, ctx.level = node, level
        ctx.set_materialize_grads(False)
        return tuple(tensor.detach() for tensor in tensors[: len(level.outputs)])

    @staticmethod
    @_torch.hidden_from_dynamo
    def backward(ctx: Any, *upstreams: Tensor | None) -> Any:
        node, level = ctx.compiled_node, ctx.level
        run = _current_run(node)
        for position, upstream in zip(level.outputs, upstreams, strict=True):
            run.upstreams[position] = upstream
        edges = ctx.next_functions[-len(level.taps) :]
        watched = tuple(
            tap
            for tap, edge in zip(level.taps, edges, strict=True)
            if run.asked_for is None
            or edge in run.asked_for
            or may_have_hooks(edge[0])
            or getattr(node.taps[tap][0](), "retains_grad", False)
        )
        run.diverted.update(watched)
        gradients = node.owner.tap_gradients(node, run, watched) if watched else {}
        return None, None, *upstreams, *map(gradients.get, level.taps)


def _current_run(node: Any) -> BackwardRun:
    task = _torch.current_graph_task_id()
    runs: dict[int, BackwardRun] = node.runs
    if task not in runs:
        runs[task] = BackwardRun([None] * node.owner.output_count, edges_asked_for())
        # The compiled node, which would let go of it, may not run.
        _torch.queue_callback(lambda: runs.pop(task, None))
    return runs[task]
