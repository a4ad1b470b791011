"""An optimiser whose learning rate comes from an upper bound on the loss."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from firesteel.bounds import _compiled
from firesteel.bounds._trace import Trace, trace

_ADAM_DECAYS = {"mean": 0.9, "mean_square": 0.999}
_ADAM_EPSILON = 1e-8
# A bound is tightest on a region little longer than the step. One that is over this many times as
# long is cut, by at most _LARGEST_CUT, and tried again.
_MOST_SLACK = 4
_LARGEST_CUT = 256
_MOST_TRIES = 12


class SafeRate(torch.optim.Optimizer):
    """Takes the step along `direction` that minimises a quadratic upper bound on the loss.

    The direction is "adam", as that optimiser would choose it, or "gradient". All parameters move
    at one rate. After a step, `rate` is that rate and `bound` the loss that was promised for it.
    """

    rate = 0.0
    bound = math.inf

    def __init__(self, params: ParamsT, direction: str = "adam") -> None:
        super().__init__(params, {"direction": direction})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        direction = param_group.get("direction", self.defaults["direction"])
        if direction not in ("adam", "gradient"):
            raise ValueError(f'direction must be "adam" or "gradient", not {direction!r}')
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:  # type: ignore[override]
        """Gives the loss before the step. `closure` returns the loss, and may call backward."""
        if closure is None:
            raise TypeError("SafeRate.step needs a closure that computes the loss and returns it")
        closure = torch.enable_grad()(closure)
        groups = {own: group for group in self.param_groups for own in group["params"]}
        parameters = [own for own in groups if own.requires_grad]
        self.zero_grad()
        traced = trace(closure, parameters, may_read_result=True)
        loss = traced.result
        if loss.numel() != 1 or not loss.isfinite():
            raise ValueError(f"the loss must be one finite number, not {loss}")
        if all(own.grad is None for own in parameters):
            loss.backward()
        loss = loss.detach().clone()

        starts = [own.clone(memory_format=torch.contiguous_format) for own in parameters]
        shared = self.state[parameters[0]]
        for own in parameters:
            self._note_gradient(own, groups[own]["direction"])
        for restarts in (False, True):  # Momentum may lead uphill.
            directions = [self._direction(own, restarts) for own in parameters]
            self.rate, self.bound, shared["reach"] = _best_rate(
                _upper_coefficients(traced, starts, directions), shared.get("reach", 1.0)
            )
            if self.rate > 0:
                break

        is_taken = False
        try:
            if self.rate > 0:
                for own, direction in zip(parameters, directions, strict=True):
                    own.add_(direction, alpha=self.rate)
                # The bound is on exact arithmetic. Near a minimum, rounding can outweigh the gain.
                is_taken = bool(closure() <= loss)
                if not is_taken:
                    shared["reach"] = self.rate / 2
        finally:
            if not is_taken:
                for own, start in zip(parameters, starts, strict=True):
                    own.copy_(start)
                self.rate, self.bound = 0.0, loss.item()
        return loss

    def _note_gradient(self, parameter: Tensor, direction: str) -> None:
        if parameter.grad is None:
            return
        gradient = parameter.grad.to_dense()
        if not gradient.isfinite().all():
            raise ValueError(f"the gradient of a parameter {list(parameter.shape)} is not finite")
        if direction == "adam":
            state = self.state[parameter]
            state["count"] = state.get("count", 0) + 1
            for power, (name, decay) in enumerate(_ADAM_DECAYS.items(), 1):
                weight = (1 - decay) / (1 - decay ** state["count"])  # This leaves no bias.
                state[name] = state.get(name, gradient**power).lerp(gradient**power, weight)

    def _direction(self, parameter: Tensor, restarts: bool) -> Tensor:
        state = self.state[parameter]
        if parameter.grad is None:
            return torch.zeros(parameter.shape, dtype=parameter.dtype)
        uphill = parameter.grad.to_dense()
        if "mean" in state:
            if restarts:
                state["mean"] = uphill.clone()
            uphill = state["mean"] / (state["mean_square"].sqrt() + _ADAM_EPSILON)
        return -uphill.contiguous()


def _upper_coefficients(
    traced: Trace, starts: list[Tensor], directions: list[Tensor]
) -> Callable[[float], list[float]]:
    """Those of the bound on the loss as a polynomial in the rate, for rates up to a given one."""
    native = _compiled.along_line(traced.program)
    line = [tensor for pair in zip(starts, directions, strict=True) for tensor in pair]
    zero = torch.zeros(1, dtype=torch.float64)

    def up_to(reach: float) -> list[float]:
        ends = native((zero[0], *line, *traced.data, zero, zero + reach), ())
        return [high.item() for high in ends[1::2]]

    return up_to


def _best_rate(
    upper_coefficients: Callable[[float], list[float]], reach: float
) -> tuple[float, float, float]:
    """The rate, the bound on the loss there, and the trust region's length for the next step."""
    best_rate, best_change, first_reach = 0.0, 0.0, reach
    for _ in range(_MOST_TRIES):
        value, slope, curvature = upper_coefficients(reach)
        if slope >= 0 and math.isfinite(curvature) and best_rate == 0:
            break
        rate = reach if curvature <= 0 else max(0, min(reach, -slope / (2 * curvature)))
        change = rate * (slope + rate * curvature)
        if change < best_change:
            best_rate, best_change = rate, change
        if rate * _MOST_SLACK >= reach:
            break
        reach = max(math.sqrt(rate * reach), reach / _LARGEST_CUT)
    if best_rate == 0:
        return 0.0, value, first_reach
    return best_rate, value + best_change, 2 * best_rate
