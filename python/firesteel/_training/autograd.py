"""Makes a graph one node of PyTorch's autograd, with our own derivatives, to any order."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor

from firesteel import _core
from firesteel._execution.native import Native, compile_native
from firesteel._settings import Settings
from firesteel._statistics import compiling, timed_stage

Tensors = tuple[Tensor, ...]
Parameters = Sequence[int]
Flags = tuple[bool, ...]


class Differentiable:
    """Is called as a NativeCall is. Each backward graph is compiled when it is first needed."""

    def __init__(self, graph: _core.Graph, wanted: _core.Wanted, settings: Settings) -> None:
        with timed_stage("differentiate"):
            self._passes = _core.differentiate(graph, wanted)
        self._graph, self._wanted, self._settings = graph, wanted, settings
        self._forward = compile_native(self._passes.forward, settings)
        self._output_count = graph.output_count
        self._reads = self._passes.backward.reads
        self._kept_outputs = self._passes.kept_outputs
        self._upstreams = wanted.outputs
        self._constant_outputs = sorted(set(range(graph.output_count)) - set(wanted.outputs))
        self._overwritten = _core.overwritten_sources(graph, wanted)
        # Both by which outputs bring a gradient.
        self._backwards: dict[Flags, tuple[Native, list[int]]] = {}
        self._derivatives: dict[Flags, _Derivative] = {}

    def __call__(self, inputs: Tensors, parameters: Parameters) -> Sequence[Tensor]:
        outputs: Tensors = CompiledFunction.apply(self, parameters, *inputs)
        return outputs

    def forward(self, ctx: Any, parameters: Parameters, inputs: Tensors) -> Tensors:
        # Only create_graph=True needs these, so a write to one is no error until then.
        ctx.originals = list(inputs)
        for position in self._overwritten:
            ctx.originals[position] = inputs[position].clone()
        ctx.versions = _core.versions_of(ctx.originals)

        results = self._forward(inputs, parameters)
        ctx.save_for_backward(
            *[inputs[position] for position in self._reads],
            *[results[position] for position in self._kept_outputs],
            *results[self._output_count :],
        )
        ctx.mark_non_differentiable(*[results[position] for position in self._constant_outputs])
        ctx.set_materialize_grads(False)
        ctx.owner, ctx.parameters = self, parameters
        return tuple(results[: self._output_count])

    def backward(self, ctx: Any, arrived: tuple[Tensor | None, ...]) -> list[Tensor | None]:
        saved = ctx.saved_tensors  # Raises if they have been written or freed.
        offered = [arrived[position] for position in self._upstreams]
        present = tuple(upstream is not None for upstream in offered)
        upstreams = [plain_upstream(upstream) for upstream in offered if upstream is not None]

        gradients: list[Tensor | None] = [None] * len(ctx.versions)
        if upstreams:
            if torch.is_grad_enabled():
                derivative = self._derivative(present)
                inputs = (*_unchanged_originals(ctx, derivative.reads), *upstreams)
                positions, results = derivative.inputs, derivative(inputs, ctx.parameters)
            else:
                native, positions = self._backward(present)
                results = native((*saved, *upstreams), ctx.parameters)
            for position, gradient in zip(positions, results, strict=True):
                gradients[position] = gradient
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.originals = None
        return gradients

    def _backward(self, present: Flags) -> tuple[Native, list[int]]:
        if present not in self._backwards:
            with compiling("a backward graph", self._settings):
                with timed_stage("differentiate"):
                    gradients = _core.with_upstreams(self._passes.backward, present)
                native = compile_native(gradients.graph, self._settings)
                self._backwards[present] = native, gradients.inputs
        return self._backwards[present]

    def _derivative(self, present: Flags) -> "_Derivative":
        if present not in self._derivatives:
            with compiling("a gradient graph", self._settings), timed_stage("differentiate"):
                whole = _core.gradient_graph(self._graph, self._wanted)
                gradients = _core.with_upstreams(whole, present)
                self._derivatives[present] = _Derivative(gradients, self._settings)
        return self._derivatives[present]


def compile_with_gradients(
    graph: _core.Graph, wanted: _core.Wanted | None, settings: Settings
) -> Native:
    return Differentiable(graph, wanted, settings) if wanted else compile_native(graph, settings)


class _Derivative:
    """The gradients as a function of the inputs and upstreams that autograd can see through."""

    def __init__(self, gradients: _core.Gradients, settings: Settings) -> None:
        self.reads, self.inputs = gradients.reads, gradients.inputs
        self._compile = functools.cache(functools.partial(_compile_for, gradients.graph, settings))

    def __call__(self, inputs: Tensors, parameters: Parameters) -> Sequence[Tensor]:
        if not self.inputs:
            return ()
        wanted = tuple(position for position, tensor in enumerate(inputs) if tensor.requires_grad)
        return self._compile(wanted)(inputs, parameters)


def _compile_for(graph: _core.Graph, settings: Settings, inputs: tuple[int, ...]) -> Native:
    with compiling("a gradient graph", settings):
        wanted = _core.Wanted(inputs, range(graph.output_count)) if inputs else None
        return compile_with_gradients(graph, wanted, settings)


class CompiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, owner: Differentiable, parameters: Parameters, *inputs: Tensor) -> Any:
        return owner.forward(ctx, parameters, inputs)

    @staticmethod
    # The user may call backward() inside a compiled function.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstreams: Tensor | None) -> Any:
        return None, None, *ctx.owner.backward(ctx, upstreams)


def plain_upstream(upstream: Tensor) -> Tensor:
    """Autograd has several ways to hand over a tensor that is not stored as it reads."""
    if is_legacy_batchedtensor(upstream) or is_batchedtensor(upstream):
        raise NotImplementedError("a compiled backward pass cannot take batched gradients")
    if upstream.layout != torch.strided:
        return upstream.to_dense()
    if upstream._is_zerotensor():
        return torch.zeros(upstream.shape, dtype=upstream.dtype, device=upstream.device)
    return upstream.resolve_neg()


def _unchanged_originals(ctx: Any, positions: list[int]) -> list[Tensor]:
    if ctx.originals is None:
        raise RuntimeError("Trying to backward through the graph a second time; use retain_graph")
    versions = _core.versions_of(ctx.originals)
    for position in positions:
        if versions[position] != ctx.versions[position]:
            raise RuntimeError(
                f"an input of shape {list(ctx.originals[position].shape)} of a compiled graph has "
                "been modified by an inplace operation, and create_graph=True needs its old value"
            )
    return [ctx.originals[position] for position in positions]
