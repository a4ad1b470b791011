"""Keeps the inputs of a forward pass, from which `create_graph=True` computes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from firesteel import _core


class Originals:
    """Only higher derivatives need them, so unlike a saved tensor, one may be written till then."""

    def __init__(self, inputs: Sequence[Tensor], overwritten: list[int]) -> None:
        self._tensors = list(inputs)
        for position in overwritten:
            self._tensors[position] = inputs[position].clone()
        self._versions = _core.versions_of(self._tensors)
        self._places: dict[int, int] = {}

    def hand_over(self, saved: list[Tensor]) -> None:
        """Appends the activations to `saved` and lets go of them, for the user's hooks to keep."""
        places = {id(tensor): place for place, tensor in enumerate(saved)}
        for position, tensor in enumerate(self._tensors):
            is_weight = isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
            if (is_weight and tensor.is_leaf) or tensor.dim() == 0 or tensor.is_inference():
                continue
            self._places[position] = places.get(id(tensor), len(saved))
            if id(tensor) not in places:
                saved.append(tensor)
            # What stays shares the tensor's version, but not its memory.
            self._tensors[position] = tensor.detach()
            self._tensors[position].data = tensor.new_empty(0)

    def unchanged(self, position: int, saved: Sequence[Tensor] | None) -> Tensor:
        kept = tensor = self._tensors[position]
        if position in self._places:
            if saved is None:
                raise NotImplementedError(
                    "with hooks on saved tensors, compiled autograd cannot give the gradient of "
                    "one output of a compiled graph with respect to another"
                )
            tensor = saved[self._places[position]]
        if _core.versions_of([kept]) != [self._versions[position]]:
            raise RuntimeError(
                f"an input of shape {list(tensor.shape)} of a compiled graph has been modified by "
                "an inplace operation, and create_graph=True needs its old value"
            )
        return tensor
