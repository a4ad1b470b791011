"""Follows torch.set_float32_matmul_precision."""

from typing import Any

from firesteel import _core, _torch
from firesteel._settings import Settings

_ROUNDINGS = {"tf32": _core.Rounding.MatricesInThreeTerms, "bf16": _core.Rounding.Matrices}


def current() -> str:
    """What that function sets for CPUs. Unlike its getter, this works beside the newer switches."""
    precision: str = _torch.float32_precision_of("mkldnn", "matmul")
    return precision


def apply(settings: Settings, precision: str) -> bool:
    """Returns whether that has changed the settings."""
    if precision not in _ROUNDINGS or settings.rounding != _core.Rounding.Exact or settings.check:
        return False
    settings.rounding = _ROUNDINGS[precision]
    return True


def follow(settings: Settings) -> None:
    """Within one of Dynamo's compiles."""
    precision = current()
    # Outside of one, nothing could be guarded.
    if _torch.TracingContext.try_get() is None or not apply(settings, precision):
        return

    # Dynamo's own guards do not tell "high" from "medium".
    def add_guard(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(
            lambda _: current() == precision,
            [f"torch.backends.mkldnn.matmul.fp32_precision == {precision!r}"],
            guard.user_stack,
        )

    _torch.install_guard(_torch.GlobalStateSource().make_guard(add_guard))
