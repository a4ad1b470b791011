"""The tape of one real run: a slot for each tensor, and a step for each operator."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from firesteel import _torch
from firesteel._capture import layouts
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.sizes import SizeHistory, Sizes, as_integer
from firesteel._capture.state import Node, State
from firesteel._tracing.metadata import describe_tensor, is_compiled_for
from firesteel._tracing.tape import Literal, Meta, Slot, Step, Storage, map_leaves

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


class Input(NamedTuple):
    node: Node
    slot: Slot
    meta: Meta
    """With every symbol that it binds, even one that has since been fixed."""


@dataclass(eq=False)
class Read:
    """Python has seen a value of some tensors, so a later call needs the same one."""

    function: Callable[..., Any]
    args: Any
    value: Any
    position: int
    """Among the steps."""


class Recording:
    def __init__(self, state: State, sizes: Sizes, history: SizeHistory, dynamic: bool | None):
        self.steps: list[Step] = []
        self.inputs: list[Input] = []
        self.reads: list[Read] = []
        self.checkpoints: list[slice] = []
        self.varying: set[Storage] = set()
        """What the inputs, the symbols or chance have a part in."""
        self.random: set[Storage] = set()
        self.placed: set[Storage] = set()
        """Where the offset in the storage matters."""
        self.unversioned_slots: set[Slot] = set()
        self.depends_on_requires_grad = False
        self.sizes = sizes
        self._state, self._history, self._dynamic = state, history, dynamic
        self._slots: dict[int, tuple[weakref.ref[Tensor], Slot]] = {}
        self._input_tensors: dict[Storage, Tensor] = {}
        self._backups: dict[Storage, tuple[Tensor, Tensor]] = {}
        self._literals: list[tuple[Tensor, Literal]] = []
        self._random_state = torch.get_rng_state()
        uses_gpus = torch.cuda.is_initialized() or is_compiled_for("cuda")
        self._random_states_of_gpus = torch.cuda.get_rng_state_all() if uses_gpus else []

    def known_slot(self, tensor: Tensor) -> Slot | None:
        entry = self._slots.get(id(tensor))
        return entry[1] if entry is not None and entry[0]() is tensor else None

    def slot_for(self, tensor: Tensor) -> Slot:
        slot = self.known_slot(tensor)
        if slot is None:
            slot = self._add_input(tensor)
        if self.sizes.has_symbols:
            slot.meta = self.sizes.resolve_meta(slot.meta)
        return slot

    def assign(self, tensor: Tensor, slot: Slot) -> Slot:
        self._slots[id(tensor)] = weakref.ref(tensor), slot
        return slot

    def unversioned(self, tensor: Tensor) -> Tensor:
        """Notes that eager does not count the writes to this result of `.data`."""
        self.unversioned_slots.update(filter(None, [self.known_slot(tensor)]))
        return tensor

    def describe(self, value: Any) -> Any:
        """With slots for tensors, and expressions for symbolic sizes."""
        return map_leaves(self._describe_leaf, value)

    def add_literal(self, tensor: Tensor) -> None:
        literal = Literal(tensor.clone(), Slot(describe_tensor(tensor), Storage()))
        self.assign(tensor, literal.result)
        self.steps.append(literal)
        self._literals.append((tensor, literal))

    def add_read(
        self, function: Callable[..., Any], args: Any, slots: list[Slot], value: Any
    ) -> None:
        storages = {slot.storage for slot in slots}
        if not storages.isdisjoint(self.random):
            # Trying one version after another would draw until one fits, and so bias the odds.
            raise ObstacleError("it reads a random value from a tensor")
        if not storages.isdisjoint(self.varying):
            self.reads.append(Read(function, args, value, len(self.steps)))

    def begin_checkpoint(self) -> Callable[[], None]:
        """Gives the function that ends it. It takes in any others that lie between."""
        earlier, first = len(self.checkpoints), len(self.steps)

        def end() -> None:
            self.checkpoints[earlier:] = [slice(first, len(self.steps))]

        return end

    def back_up(self, storage: Storage) -> None:
        """Must come before each write to an input."""
        if storage not in self._backups:
            tensor = self._input_tensors[storage]
            self._backups[storage] = tensor, tensor.detach().clone()

    def roll_back(self) -> None:
        """Undoes the writes to inputs, and the draws of random numbers."""
        restore(list(self._backups.values()))
        self._backups.clear()
        if self.random:
            torch.set_rng_state(self._random_state)
            torch.cuda.set_rng_state_all(self._random_states_of_gpus)

    def check_literals(self) -> None:
        for tensor, literal in self._literals:
            if not literal.result.storage.written and not _are_identical(tensor, literal.value):
                raise ObstacleError("it changes a NumPy array that a tensor shows")

    def _describe_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self.slot_for(leaf)
        if isinstance(leaf, torch.SymInt):
            node: Any = leaf.node
            is_ours = node.sizes is self.sizes
            return as_integer(self.sizes.resolve(node.size)) if is_ours else node.size.hint
        if isinstance(leaf, torch.Generator):
            raise ObstacleError("it draws from a generator of its own")
        return leaf

    def _add_input(self, tensor: Tensor) -> Slot:
        if type(tensor) not in _PLAIN_TENSORS:
            raise ObstacleError(f"it uses a {type(tensor).__name__}", suits_dynamo=True)
        node = self._state.nodes.get(id(tensor))
        if node is None:
            raise ObstacleError("it uses a tensor of unknown origin")
        meta = describe_tensor(tensor)
        is_parameter = type(tensor) is torch.nn.Parameter
        is_weight = node.in_module or (is_parameter and not node.is_argument)
        if self._dynamic is not False and not meta.foreign and not (is_weight and is_parameter):
            varies = self._history.changes(node.path, (*tensor.shape, *tensor.stride()))
            if self._dynamic and node.is_argument and not is_weight:
                varies = [True] * len(varies)
            for axis in _torch.axes_marked_dynamic(tensor):
                varies[axis] = True
            if any(varies):
                meta = layouts.describe_input(meta, varies, self.sizes)
        slot = Slot(meta, Storage(True, is_weight, tensor.requires_grad))
        self.inputs.append(Input(node, slot, meta))
        self.varying.add(slot.storage)
        self._input_tensors[slot.storage] = tensor
        return self.assign(tensor, slot)


def restore(backups: list[tuple[Tensor, Tensor]]) -> None:
    """Oldest last, as they may overlap. It moves no version."""
    with torch.no_grad():
        for tensor, contents in reversed(backups):
            tensor.data.copy_(contents)


_are_identical = functools.partial(torch.allclose, rtol=0, atol=0, equal_nan=True)
