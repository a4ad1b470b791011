"""Tells the store of packed weights when PyTorch frees the memory that they came from."""

import weakref

import torch

from firesteel import _core, _torch
from firesteel._statistics import totals


class FrozenWeights:
    """NativeCall looks in the store at each call, and calls these methods when it has to pack."""

    def __init__(self) -> None:
        self.store = _core.WeightStore()
        self._watched: dict[int, weakref.ref[torch.UntypedStorage]] = {}

    def watch(self, tensor: torch.Tensor) -> int:
        """The number by which the store knows the tensor's storage until that is freed."""
        # Not the tensor itself: swap_tensors refuses one that has a weak reference.
        storage = tensor.untyped_storage()
        owner: int = _torch.storage_address(storage)
        if owner not in self._watched:
            self._watched[owner] = weakref.ref(storage, lambda _: self._forget(owner))
        return owner

    def count_time(self, seconds: float) -> None:
        totals.prepare_seconds += seconds

    def _forget(self, owner: int) -> None:
        self._watched.pop(owner, None)
        self.store.forget(owner)


frozen_weights = FrozenWeights()
