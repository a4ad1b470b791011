"""Values that are derived once from frozen weights, shared by graphs and freed with the weights.

Dynamo reuses one graph for every instance of a module, so they are keyed by the tensors of the
call and not by the graph.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

from firesteel import _core
from firesteel._statistics import totals

Values = tuple[_core.Allocation, ...]


class _Weight:
    """Stands for one tensor with its present memory, and calls its users when either is freed.

    Addresses and versions can recur after that, so they alone would not do as a key.
    """

    def __init__(self, tensor: torch.Tensor, identity: tuple[int, int]) -> None:
        self.users: weakref.WeakSet[_Binding] = weakref.WeakSet()

        def expire(_: object, weights: dict[tuple[int, int], _Weight] = _weights) -> None:
            if weights.get(identity) is self:
                del weights[identity]
            for user in list(self.users):
                user.drop()

        self._watched = weakref.ref(tensor, expire), weakref.ref(tensor.untyped_storage(), expire)

    @staticmethod
    def of(tensor: torch.Tensor) -> "_Weight":
        identity = id(tensor), tensor.untyped_storage()._cdata
        weight = _weights.get(identity)
        if weight is None:
            weight = _weights[identity] = _Weight(tensor, identity)
        return weight


class _Binding:
    """One graph's hold on the values for one set of weights."""

    def __init__(self, drop: Callable[[], None]) -> None:
        self.drop = drop


_weights: dict[tuple[int, int], _Weight] = {}
_store: weakref.WeakValueDictionary[Any, _core.Allocation] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


# A forked child has none of the threads that may have held the lock.
os.register_at_fork(after_in_child=_renew_lock)


class PreparedWeights:
    """The prepared values of one compiled graph.

    On each call, NativeCall stamps the inputs in `sources` with their identities, addresses and
    versions, looks the stamp up in `known`, and calls `prepare` if it is new.
    """

    def __init__(self, compiled: _core.CompiledGraph) -> None:
        self._compiled = compiled
        self._values = compiled.prepared
        self.sources = sorted({source for value in self._values for source in value.sources})
        self.known: dict[bytes, Values] = {}
        self._bindings: dict[tuple[_Weight, ...], _Binding] = {}

    def prepare(self, stamp: bytes, inputs: tuple[torch.Tensor, ...]) -> Values:
        with _lock:
            values = self.known.get(stamp)
            if values is None:
                start = time.perf_counter()
                values = self._bind(stamp, inputs)
                totals.prepare_seconds += time.perf_counter() - start
            return values

    def _bind(self, stamp: bytes, inputs: tuple[torch.Tensor, ...]) -> Values:
        weights = tuple(_Weight.of(inputs[source]) for source in self.sources)
        states = {
            source: (weight, *_state_of(inputs[source]))
            for source, weight in zip(self.sources, weights, strict=True)
        }
        keys = [(value.recipe, *[states[s] for s in value.sources]) for value in self._values]
        found = [_store.get(key) for key in keys]
        if (outdated := self._bindings.get(weights)) is not None:
            outdated.drop()
        if None in found:
            # The program writes every value, so those that we have are made again and let go.
            fresh = [_core.Allocation(value.bytes) for value in self._values]
            self._compiled.prepare(inputs, fresh, torch.get_num_threads())
            found = [_store.setdefault(key, new) for key, new in zip(keys, fresh, strict=True)]
        values = self.known[stamp] = tuple(value for value in found if value is not None)

        owner = weakref.ref(self)

        def drop() -> None:
            if (alive := owner()) is not None:
                alive.known.pop(stamp, None)
                alive._bindings.pop(weights, None)

        binding = self._bindings[weights] = _Binding(drop)
        for weight in weights:
            weight.users.add(binding)
        return values


def _state_of(tensor: torch.Tensor) -> tuple[object, ...]:
    version = None if tensor.is_inference() else tensor._version
    return tensor.data_ptr(), version, tensor.dtype, tensor.shape, tensor.stride()
