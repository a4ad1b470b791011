"""taylor_bounds and its result."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from firesteel._core.bounds import MOST_DEGREE
from firesteel.bounds import _compiled
from firesteel.bounds._trace import Trace, trace

Numbers = Tensor | float | Sequence[Any]


class TaylorBounds:
    """Two polynomials in x - centre that differ only in their last coefficient."""

    centre: Tensor
    trust_region: tuple[Tensor, Tensor]
    """In float64, with the centre's shape."""
    coefficients: tuple[Any, ...]
    """Number k has the result's shape and then k times the centre's. The last is (low, high)."""

    def __init__(
        self, traced: Trace, centre: Tensor, trust_region: tuple[Tensor, Tensor], degree: int
    ) -> None:
        self.centre, self.trust_region = centre, trust_region
        self._degree, self._program = degree, traced.program
        self._value = traced.result.detach()
        self._data = traced.data
        self.coefficients = self._as_coefficients(self._compute(for_values=False))

    def lower(self, x: Numbers) -> Tensor:
        """At most f(x). `x` has the centre's shape, after any axes of a batch."""
        return self._at(x, -1)

    def upper(self, x: Numbers) -> Tensor:
        """At least f(x). Outside the trust region nothing is known, so this is infinite."""
        return self._at(x, 1)

    def __repr__(self) -> str:
        return f"TaylorBounds(centre={self.centre}, coefficients={self.coefficients})"

    def _compute(self, for_values: bool) -> Sequence[Tensor]:
        native = _compiled.around_centre(self._program, self._degree, for_values)
        return native((self.centre, *self._data, *map(torch.flatten, self.trust_region)), ())

    @functools.cached_property
    def _intervals(self) -> Sequence[Tensor]:
        return self._compute(for_values=True)

    def _as_coefficients(self, ends: Sequence[Tensor]) -> tuple[Any, ...]:
        def shaped(flat: Tensor, order: int) -> Tensor:
            return flat.T.reshape(self._value.shape + self.centre.shape * order)

        dtype = self._value.dtype
        leading = [(low + high) / 2 for low, high in zip(ends[:-2:2], ends[1:-2:2], strict=True)]
        low, high = ends[-2:]
        for own in leading:  # Without a series there is no remainder.
            exists = own.to(dtype).isfinite().all(0)
            low, high = low.where(exists, -math.inf), high.where(exists, math.inf)
        if leading:  # At a jump, the interval holds both sides.
            is_known = (low.isfinite() | high.isfinite()).all(0)
            leading[0] = leading[0].where(is_known, self._value.flatten())
        last = _rounded(low, dtype, -1), _rounded(high, dtype, 1)
        return (
            *(shaped(own.to(dtype).nan_to_num(0, 0, 0), k) for k, own in enumerate(leading)),
            tuple(shaped(end, self._degree) for end in last),
        )

    def _at(self, x: Numbers, side: int) -> Tensor:
        dtype = self._value.dtype
        if isinstance(x, Tensor):
            dtype = torch.promote_types(dtype, x.dtype)
        points = _real_tensor(x, "x", torch.float64)
        batch = points.shape[: max(points.dim() - self.centre.dim(), 0)]
        if points.shape[len(batch) :] != self.centre.shape:
            raise ValueError(
                f"the shape of x, {list(points.shape)}, must end with the centre's, "
                f"{list(self.centre.shape)}"
            )
        values = torch.full((batch.numel(), self._value.numel()), side * math.inf).double()
        if values.numel():
            rows = points.reshape(batch.numel(), -1)
            low, high = map(torch.flatten, self.trust_region)
            is_inside = ((low <= rows) & (rows <= high)).all(1, keepdim=True)
            native = _compiled.at_points(rows.shape[1], values.shape[1], self._degree)
            inputs = rows.T.contiguous(), self.centre.double().flatten(), *self._intervals
            values = native(inputs, (len(rows),))[side > 0].where(is_inside, values)
        return _rounded(values, dtype, side).reshape(batch + self._value.shape)


def taylor_bounds(
    f: Callable[[Tensor], Tensor],
    centre: Numbers,
    trust_region: tuple[Numbers, Numbers],
    degree: int = 2,
) -> TaylorBounds:
    """Bounds `f` from both sides, for each x from the trust region's low to its high.

    The bounds are the Taylor polynomial of `f` at `centre`, with an interval for the last
    coefficient. An operator that has no rule raises NotImplementedError.
    """
    degree = operator.index(degree)
    if not 0 <= degree <= MOST_DEGREE:
        raise ValueError(f"the degree must be from 0 to {MOST_DEGREE}, not {degree}")
    is_float = isinstance(centre, Tensor) or hasattr(centre, "dtype")
    is_float = is_float and torch.as_tensor(centre).is_floating_point()
    start = _real_tensor(centre, "the centre", None if is_float else torch.get_default_dtype())
    start = start.clone(memory_format=torch.contiguous_format)
    if not start.numel() or not start.isfinite().all():
        raise ValueError(f"the centre must hold finite numbers, not {start}")
    region = _region_around(start, trust_region)
    traced = trace(lambda: f(start.clone()), [start])
    if not traced.result.isfinite().all():
        raise ValueError(f"the function is not finite at the centre: it gives {traced.result}")
    traced = traced._replace(data=tuple(own.clone() for own in traced.data))  # Weights may change.
    _require_same_calls(f, traced, start, region)
    return TaylorBounds(traced, start, region, degree)


def _require_same_calls(
    f: Callable[[Tensor], Tensor], first: Trace, centre: Tensor, region: tuple[Tensor, Tensor]
) -> None:
    """A trace takes for data what comes from another thread, native code or Python's own state."""
    low, high = ((end - centre).clamp(-1, 1) for end in region)
    nearby = (centre + high.where(high >= -low, low) / 16).to(centre.dtype)
    try:
        second = trace(lambda: f(nearby.clone()), [nearby])
    except RuntimeError:  # The region may reach beyond what an operator accepts.
        return
    if second.program != first.program or not all(
        torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))
        for a, b in zip(first.data, second.data, strict=True)
    ):
        raise ValueError(
            "a second call of the function used other operators or other data. It must depend on "
            "x alone, and only through PyTorch's operators in this thread"
        )


def _real_tensor(numbers: Numbers, name: str, dtype: torch.dtype | None) -> Tensor:
    if isinstance(numbers, Tensor) and (numbers.is_complex() or numbers.device.type != "cpu"):
        raise TypeError(
            f"{name} must be real and on the CPU, not {numbers.dtype} on {numbers.device}"
        )
    return torch.as_tensor(numbers, dtype=dtype).detach()


def _region_around(centre: Tensor, given: tuple[Numbers, Numbers]) -> tuple[Tensor, Tensor]:
    """It holds its ends both as they are given and as the centre's dtype rounds them."""
    try:
        low, high = (_real_tensor(end, "it", torch.float64).expand_as(centre) for end in given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            "the trust region must be a pair (low, high) of numbers, or of tensors with the "
            f"centre's shape {list(centre.shape)}: {error}"
        ) from None
    low = torch.minimum(low, low.to(centre.dtype)).contiguous()
    high = torch.maximum(high, high.to(centre.dtype)).contiguous()
    if not ((low <= centre) & (centre <= high)).all():
        raise ValueError(f"the centre {centre} must lie in the trust region, from {low} to {high}")
    return low, high


def _rounded(x: Tensor, dtype: torch.dtype, side: int) -> Tensor:
    """Up if `side` is 1, and down if it is -1."""
    nearest = x.to(dtype)
    further = nearest.nextafter(torch.full_like(nearest, side * math.inf))
    return further.where(nearest * side < x * side, nearest)
