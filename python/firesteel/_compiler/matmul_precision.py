"""Follows torch.set_float32_matmul_precision."""

from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._settings import Settings
from firesteel._torch import Guard, TracingContext

_ROUNDINGS = {"tf32": _core.Rounding.MatricesInThreeTerms, "bf16": _core.Rounding.Matrices}


def _current() -> str:
    """What that function sets for CPUs. Unlike its getter, this works beside the newer switches."""
    return str(torch.backends.mkldnn.matmul.fp32_precision)  # type: ignore[attr-defined]


def follow(settings: Settings) -> None:
    precision = _current()
    if precision not in _ROUNDINGS or settings.rounding != _core.Rounding.Exact or settings.check:
        return
    if TracingContext.try_get() is None:  # Nothing could be guarded.
        return
    settings.rounding = _ROUNDINGS[precision]

    # Dynamo's own guards do not tell "high" from "medium".
    def add_guard(builder: Any, guard: Guard) -> None:
        builder.guard_manager.root.add_lambda_guard(
            lambda _: _current() == precision,
            [f"torch.backends.mkldnn.matmul.fp32_precision == {precision!r}"],
            guard.user_stack,
        )

    _torch.install_guard(_torch.GlobalStateSource().make_guard(add_guard))
