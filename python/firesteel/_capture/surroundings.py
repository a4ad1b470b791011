"""PyTorch's settings for the current thread, which change what the same Python does."""

import torch

from firesteel import _torch
from firesteel._compiler import matmul_precision

_FORWARD_MODE = _torch.forward_mode_level


def current_settings() -> tuple[object, ...]:
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        matmul_precision.current(),
    )


def observer() -> str:
    """What wants to see each operator that the Python calls, if anything does."""
    if _torch.dispatch_mode_count() or _torch.function_mode_count():
        return "a mode of PyTorch's is active"
    if _torch.current_transform() is not None or _FORWARD_MODE.get() >= 0:
        return "it is called inside a transform"
    return "it is being traced" if _torch.is_jit_tracing() else ""


def has_saved_tensor_hooks() -> bool:
    return _torch.saved_tensor_hooks(False) is not None
