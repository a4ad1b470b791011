"""Makes a graph one node of PyTorch's autograd, with our own derivatives, to any order."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from firesteel import _core, _torch
from firesteel._execution.native import Callees, Native, compile_native
from firesteel._settings import Settings
from firesteel._statistics import compiling, timed_stage
from firesteel._training.originals import Originals
from firesteel._training.sparse_gradients import Paddings, Table, by_input
from firesteel._training.watching import Edge, noting_hooks

Tensors = tuple[Tensor, ...]
Parameters = Sequence[int]
Flags = tuple[bool, ...]


@dataclass
class BackwardRun:
    """What the links of a graph's outputs have seen and done in one backward pass."""

    upstreams: list[Tensor | None]
    asked_for: set[Edge] | None
    diverted: set[int] = field(default_factory=set)
    """The taps whose gradients have been sent through autograd."""
    saved: Tensors | None = None
    """A checkpoint lets them be unpacked only once."""


class _Request(NamedTuple):
    """As in src/passes/autodiff/differentiate.h."""

    present: Flags
    diverted: Flags
    taps: tuple[int, ...]


class Differentiable:
    """Is called as a NativeCall is. Each backward graph is compiled when it is first needed."""

    def __init__(
        self,
        graph: _core.Graph,
        wanted: _core.Wanted,
        settings: Settings,
        callees: Callees,
        paddings: Paddings,
    ) -> None:
        wanted.tables = list(paddings)
        with timed_stage("differentiate"):
            self._passes = _core.differentiate(graph, wanted, settings)
        self._graph, self._wanted, self._settings = graph, wanted, settings
        self._callees, self._paddings = callees, paddings
        self._finds_sizes = self._passes.forward.found_count > 0 and settings.gpu is None
        self._forward = compile_native(self._passes.forward, settings, callees, self._finds_sizes)
        self.output_count, self._input_count = graph.output_count, graph.input_count
        self._reads = self._passes.backward.reads
        self._kept_outputs = self._passes.kept_outputs
        self._saved_count = len(self._reads) + len(self._kept_outputs) + self._passes.saved_count
        self._upstreams, self._taps = wanted.outputs, range(len(wanted.taps))
        self._constant_outputs = sorted(set(range(graph.output_count)) - set(wanted.outputs))
        self._overwritten = _core.overwritten_sources(graph, wanted)
        self._backwards: dict[_Request, tuple[Native, list[int], int]] = {}
        self._derivatives: dict[tuple[_Request, tuple[int, ...]], _Derivative] = {}

    def __call__(self, inputs: Tensors, parameters: Parameters) -> Sequence[Tensor]:
        outputs: Tensors = CompiledFunction.apply(self, parameters, *inputs)
        return outputs

    def forward(self, ctx: Any, parameters: Parameters, inputs: Tensors) -> Tensors:
        ctx.originals = Originals(inputs, self._overwritten)
        results: Any = self._forward(inputs, parameters)
        if self._finds_sizes:  # The backward graphs are given them.
            parameters = results.pop()
        saved = [
            *[inputs[position] for position in self._reads],
            *[results[position] for position in self._kept_outputs],
            *results[self.output_count :],
        ]
        if _torch.saved_tensor_hooks(False) is not None:
            ctx.originals.hand_over(saved)
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(*[results[position] for position in self._constant_outputs])
        ctx.set_materialize_grads(False)
        ctx.owner, ctx.parameters = self, parameters
        ctx.tables = {i: Table(inputs[i].shape, row) for i, row in self._paddings.items()}
        ctx.taps, ctx.runs = {}, {}  # The links fill them.
        return tuple(results[: self.output_count])

    def backward(self, ctx: Any, arrived: Sequence[Tensor | None]) -> list[Tensor | None]:
        run = ctx.runs.pop(_torch.current_graph_task_id(), None)
        # This raises if they have been written or freed.
        saved = ctx.saved_tensors if run is None or run.saved is None else run.saved
        gradients = self._gradients(ctx, saved, arrived, run.diverted if run else (), ())
        if not _torch.keeps_graph():
            ctx.originals = None
        return list(map(gradients.get, range(self._input_count)))

    def tap_gradients(self, ctx: Any, run: BackwardRun, taps: tuple[int, ...]) -> dict[int, Tensor]:
        # Compiled autograd has taken the saved tensors away, so we compute from the originals.
        if run.saved is None and not _torch.is_in_compiled_autograd():
            run.saved = ctx.saved_tensors
        gradients = self._gradients(ctx, run.saved, run.upstreams, run.diverted, taps)
        return {owner - self._input_count: gradient for owner, gradient in gradients.items()}

    def _gradients(
        self,
        ctx: Any,
        saved: Tensors | None,
        arrived: Sequence[Tensor | None],
        diverted: Collection[int],
        taps: tuple[int, ...],
    ) -> dict[int, Tensor]:
        """Those of `taps`, or else of the inputs, by their positions."""
        offered = [arrived[position] for position in self._upstreams]
        upstreams = [plain_upstream(upstream) for upstream in offered if upstream is not None]
        if not upstreams:
            return {}
        present = tuple(upstream is not None for upstream in offered)
        request = _Request(present, tuple(tap in diverted for tap in self._taps), taps)
        if saved is not None and not torch.is_grad_enabled():
            native, owners, count = self._backward(request)
            results = native((*saved[: self._saved_count], *upstreams), ctx.parameters[:count])
            return by_input(owners, results, ctx.tables)

        if ctx.originals is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time; use retain_graph"
            )
        # Higher derivatives pass through the tapped outputs that the user still has.
        outputs = {
            tap: tensor
            for tap, (reference, version) in ctx.taps.items()
            if (tensor := reference()) is not None and _torch.version_of(tensor) == version
        }
        derivative = self._derivative(request, tuple(outputs))
        inputs = [
            ctx.originals.unchanged(position, saved)
            if position < self._input_count
            else outputs[position - self._input_count]
            for position in derivative.reads
        ]
        results = derivative((*inputs, *upstreams), ctx.parameters)
        return by_input(derivative.inputs, results, ctx.tables)

    def _backward(self, request: _Request) -> tuple[Native, list[int], int]:
        """With the inputs that it gives gradients for, and its number of parameters."""
        if request not in self._backwards:
            with compiling("a backward graph", self._settings):
                with timed_stage("differentiate"):
                    gradients = self._for_request(self._passes.backward, request)
                native = compile_native(gradients.graph, self._settings, self._callees)
                self._backwards[request] = native, gradients.inputs, gradients.graph.parameter_count
        return self._backwards[request]

    def _derivative(self, request: _Request, given: tuple[int, ...]) -> "_Derivative":
        if (request, given) not in self._derivatives:
            with compiling("a gradient graph", self._settings), timed_stage("differentiate"):
                whole = _core.gradient_graph(self._graph, self._wanted, given)
                gradients = self._for_request(whole, request)
                self._derivatives[request, given] = _Derivative(
                    gradients, self._settings, self._callees, self._paddings
                )
        return self._derivatives[request, given]

    def _for_request(self, gradients: _core.Gradients, request: _Request) -> _core.Gradients:
        return _core.for_request(self._graph, self._wanted, gradients, _core.Request(*request))


def compile_with_gradients(
    graph: _core.Graph,
    wanted: _core.Wanted | None,
    settings: Settings,
    callees: Callees = (),
    paddings: Paddings | None = None,
) -> Native:
    if wanted:
        return Differentiable(graph, wanted, settings, callees, paddings or {})
    return compile_native(graph, settings, callees)


class _Derivative:
    """The gradients as a function of the inputs and upstreams that autograd can see through."""

    def __init__(
        self, gradients: _core.Gradients, settings: Settings, callees: Callees, paddings: Paddings
    ) -> None:
        self.reads, self.inputs = gradients.reads, gradients.inputs
        self._parameter_count = gradients.graph.parameter_count
        own = {i: paddings[read] for i, read in enumerate(self.reads) if read in paddings}
        self._compile = functools.cache(
            functools.partial(_compile_for, gradients, settings, callees, own)
        )

    def __call__(self, inputs: Tensors, parameters: Parameters) -> Sequence[Tensor]:
        if not self.inputs:
            return ()
        wanted = tuple(position for position, tensor in enumerate(inputs) if tensor.requires_grad)
        return self._compile(wanted)(inputs, parameters[: self._parameter_count])


def _compile_for(
    gradients: _core.Gradients,
    settings: Settings,
    callees: Callees,
    paddings: Paddings,
    inputs: tuple[int, ...],
) -> Native:
    # The last output of each owner. The one before it, if any, has the indices of a table's rows.
    floats = list({owner: i for i, owner in enumerate(gradients.inputs)}.values())
    with compiling("a gradient graph", settings):
        wanted = _core.Wanted(inputs, floats, (), ()) if inputs else None
        return compile_with_gradients(gradients.graph, wanted, settings, callees, paddings)


@noting_hooks
class CompiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, owner: Differentiable, parameters: Parameters, *inputs: Tensor) -> Any:
        return owner.forward(ctx, parameters, inputs)

    @staticmethod
    # The user may call backward() inside a compiled function.
    @_torch.hidden_from_dynamo
    def backward(ctx: Any, *upstreams: Tensor | None) -> Any:
        return None, None, *ctx.owner.backward(ctx, upstreams)


def plain_upstream(upstream: Tensor) -> Tensor:
    """Autograd has several ways to hand over a tensor that is not stored as it reads."""
    if _torch.is_legacy_batched(upstream) or _torch.is_batched(upstream):
        raise NotImplementedError("a compiled backward pass cannot take batched gradients")
    if upstream.layout != torch.strided:
        return upstream.to_dense()
    if _torch.is_zero_tensor(upstream):
        return torch.zeros(upstream.shape, dtype=upstream.dtype, device=upstream.device)
    return upstream.resolve_conj().resolve_neg()
