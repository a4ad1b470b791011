"""A model with its inputs, and the comparison of its outputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

TOLERANCE = 1e-4
"""The largest relative L2 error against eager that counts as agreement."""

# Comparing outputs below this root mean square would say little about the layers before them.
SMALLEST_MEANINGFUL_OUTPUT = 1e-3


@dataclass
class Workload:
    model: nn.Module
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def run(self, model: Callable[..., Any] | None = None) -> list[Tensor]:
        """The output tensors of the model, or of a compiled form of it, without gradients."""
        with torch.no_grad():
            return tensors_in((self.model if model is None else model)(*self.args, **self.kwargs))

    def batched(self, copies: int) -> "Workload":
        """With a batch that many times as large. Each copy is shifted, so that they differ."""

        def grown(x: Tensor) -> Tensor:
            return torch.cat([x.roll(shift, -1) for shift in range(copies)]) if x.dim() else x

        keywords = {name: grown(value) for name, value in self.kwargs.items()}
        return Workload(self.model, tuple(map(grown, self.args)), keywords)


Builder = Callable[[], Workload]


def build(builder: Builder) -> Workload:
    """The builder's model in eval mode, with the same weights and inputs in every process."""
    torch.manual_seed(0)
    workload = builder()
    workload.model.eval()
    wake_constant_parameters(workload.model)
    _calibrate_batch_norms(workload)
    return workload


def tensors_in(value: object) -> list[Tensor]:
    """The tensors in nested tuples, lists and mappings, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """The largest relative L2 error of any output; infinite for a NaN or another shape or dtype."""
    if [(t.shape, t.dtype) for t in actual] != [(t.shape, t.dtype) for t in expected]:
        return math.inf
    worst = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        distance = (ours.double() - theirs.double()).norm()
        error = float(distance / theirs.double().norm()) if distance != 0 else 0.0
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def require_meaningful(outputs: list[Tensor]) -> None:
    """Raises if agreeing with these outputs would prove nothing."""
    floats = [tensor for tensor in outputs if tensor.is_floating_point()]
    if not floats:
        raise ValueError("the model returned no floating-point tensor")
    for tensor in floats:
        size = float(tensor.double().square().mean().sqrt())
        if not SMALLEST_MEANINGFUL_OUTPUT <= size < math.inf:
            raise ValueError(f"an output of shape {list(tensor.shape)} has magnitude {size:.1e}")


def wake_constant_parameters(model: nn.Module) -> None:
    # Libraries start biases at 0, norm scales at 1 and some residual gains near 0. Left so, a
    # compiler could drop a bias or a whole branch unnoticed.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.numel() > 1 and parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter), alpha=0.05)


def _calibrate_batch_norms(workload: Workload) -> None:
    # With the initial statistics (mean 0, variance 1), activations vanish or blow up with depth.
    def take_statistics(norm: nn.Module, args: tuple[Tensor, ...]) -> None:
        channels = args[0].transpose(0, 1).flatten(1)
        if channels.shape[1] == 1:  # After global pooling there is only the spread over channels.
            channels = channels.T.expand(len(channels), -1)
        variance, mean = torch.var_mean(channels, dim=1)
        norm.get_buffer("running_mean").copy_(mean)
        # One sample leaves some channels nearly constant; dividing by that would amplify rounding.
        norm.get_buffer("running_var").copy_(variance + 0.1 * variance.mean())

    hooks = [
        module.register_forward_pre_hook(take_statistics)
        for module in workload.model.modules()
        if getattr(module, "running_var", None) is not None
    ]
    if hooks:
        workload.run()
    for hook in hooks:
        hook.remove()
