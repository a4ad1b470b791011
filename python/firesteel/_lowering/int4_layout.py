"""PyTorch packs weights of four bits in a way that depends on the CPU, and records it nowhere."""

import functools

import torch

from firesteel import _torch


@functools.cache
def int4_layout() -> dict[str, int | bool]:
    """What the lowering of `_weight_int4pack_mm_for_cpu` takes beside the operator's arguments."""
    with _torch.disable_current_modes():
        weights = torch.zeros(256, 2, dtype=torch.int32, device="cpu")
        weights[0, 1], weights[1, 0] = 1, 2
        packed = _torch.pack_int4_weights(weights, 1).flatten().tolist()
    return {"block": 2 * packed.index(1), "in_halves": packed[0] == 0}
