"""The nodes of Dynamo's graph that are not traced, with what Dynamo has noted of their results."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from firesteel import _torch
from firesteel._fallback import Fallback, NotCompilableError, Origin, module_path
from firesteel._torch import FakeTensor
from firesteel._tracing.metadata import (
    autocast_dtype,
    describe_number,
    describe_tensor,
    example_of,
    find_bindings,
    storage_identity,
    tensors_of,
)
from firesteel._tracing.screening import name_of_node
from firesteel._tracing.tape import (
    Bindings,
    Call,
    HostCall,
    Meta,
    Slot,
    Storage,
    Symbolic,
    Tape,
    device_of,
    latest,
    leaves,
    map_leaves,
    slots_in,
)
from firesteel._tracing.writes import storages_written_by, version_has_moved


class HostCalls:
    def __init__(self, tape: Tape, symbols: set[Any]) -> None:
        self._tape, self._symbols = tape, symbols
        self._origins: dict[str | None, Origin] = {}

    def add(self, node: Node, args: Any, kwargs: dict[str, Any], reason: str) -> Any:
        """Leaves the node to the fallback, and gives its result."""
        self._tape.steps.append(call := self.describe(node, args, kwargs, reason))
        return call.result

    def add_read(self, node: Node, args: Any, kwargs: dict[str, Any]) -> Any:
        """For .item() and .tolist()."""
        function = None if node.target == "tolist" else torch.Tensor.item
        call = self.describe(node, args, kwargs, None, function, only_reads=True)
        if call.bindings:
            self._tape.steps.append(call)
        return call.result

    def describe(
        self,
        node: Node,
        args: Any,
        kwargs: dict[str, Any],
        reason: str | None,
        function: Callable[..., Any] | None = None,
        only_reads: bool = False,
    ) -> HostCall:
        origin, example = self.origin(node), example_of(node)
        fallback = None if reason is None else Fallback(name_of_node(node), reason, origin)
        if fallback is not None and example is None and node.users:
            raise NotCompilableError(fallback)

        written = storages_written_by(node)
        known: dict[int, Slot] = {}
        storages: dict[int, Storage] = {}
        pairs = zip(leaves((node.args, node.kwargs)), leaves((args, kwargs)), strict=False)
        if any(isinstance(example_of(source), tuple | list) for source in node.all_input_nodes):
            fakes = map_arg((node.args, node.kwargs), example_of)
            pairs = zip(leaves(fakes), leaves((args, kwargs)), strict=False)
        for source, slot in pairs:
            fake = example_of(source) if isinstance(source, Node) else source
            if type(slot) is Slot and isinstance(fake, torch.Tensor):
                if fallback is not None and _may_be_reshaped(
                    node, describe_tensor(fake), slot.meta
                ):
                    raise NotCompilableError(fallback)
                known[id(fake)] = slot
                storages[storage_identity(fake)] = slot.storage
                if slot.storage.is_input and not only_reads:
                    slot.storage.written |= storage_identity(fake) in written or version_has_moved(
                        fake
                    )

        def describe(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return describe_number(leaf)
            if id(leaf) not in known:
                storage = storages.setdefault(storage_identity(leaf), Storage())
                known[id(leaf)] = Slot(describe_tensor(leaf), storage)
            return known[id(leaf)]

        bindings = find_bindings(example, self._symbols)
        result = map_leaves(describe, example)
        function = function or function_of(node)
        autocast = autocast_dtype(device_of(slots_in((args, kwargs))))
        return HostCall(
            function, args, kwargs, result, bindings, fallback, autocast, only_reads, origin=origin
        )

    def origin(self, node: Node) -> Origin:
        modules = node.meta.get("nn_module_stack")
        module = module_path(next(reversed(modules.values()))[0]) if modules else ""
        stack = node.meta.get("stack_trace")
        if stack not in self._origins:
            self._origins[stack] = Origin.of(stack)
        origin = self._origins[stack]
        return Origin(origin.path, origin.line, origin.code, module)

    def add_assertion(self, node: Node) -> None:
        condition: Any = node.args[0]
        if isinstance(condition, Node):
            condition = example_of(condition)
        if isinstance(condition, torch.SymBool):
            # Dynamo simplifies later expressions by what was asserted, this one among them.
            written: Any = _torch.unsimplified_expression_of(condition.node)
            is_bound = written.free_symbols and written.free_symbols <= self._symbols
            condition = (
                Symbolic(written, bool, condition) if is_bound else describe_number(condition)
            )
        if condition is not True:
            given = [arg for arg in node.args[1:] if isinstance(arg, str)]
            message = f"{given[0] if given else 'a run-time check failed'}{self.origin(node)}"
            check = HostCall(_require, (condition, message), {}, None, only_reads=True)
            self._tape.steps.append(check)

    def read_index(self, slot: Any, example: Any, user: Node) -> None:
        # In x[tensor], the result's offset rests on a symbol for the tensor's value.
        item = example.item_memo if isinstance(example, FakeTensor) else None
        if not isinstance(item, torch.SymInt) or version_has_moved(example):
            return
        parts = [part for t in tensors_of(user) for part in describe_tensor(t).symbolic_parts()]
        if any(item.node.expr in part.expression.free_symbols - self._symbols for part in parts):
            bindings = find_bindings(item, self._symbols)
            read = HostCall(torch.Tensor.item, (latest(slot),), {}, None, bindings, only_reads=True)
            self._tape.steps.append(read)

    def note_item(self, slot: Any, example: Any) -> None:
        # A tensor may be passed as a size. The shapes that follow then rest on Dynamo's number.
        if type(slot) is not Slot or slot.meta.shape not in ((), (1,)):
            return
        if not isinstance(example, FakeTensor) or version_has_moved(example):
            return
        if example.constant is not None:
            slot.item = example.constant.item()
        elif example.item_memo is not None:
            item = describe_number(example.item_memo)
            if not isinstance(item, Symbolic) or item.expression.free_symbols <= self._symbols:
                slot.item = item


def as_call(host: HostCall) -> Call | None:
    """The same as an ATen call, if it reads a number from a tensor or checks one."""
    if host.function is torch.Tensor.item:
        reads = [host.args[0]]
        return Call(
            _torch.local_scalar_dense,
            reads,
            {},
            None,
            reads,
            [],
            origin=host.origin,
            bindings=host.bindings,
        )
    if host.function is _require:
        return Call(_torch.assert_scalar, host.args, {}, None, [], [])
    return None


def binding_call(value: Any, bindings: Bindings) -> HostCall:
    """Only defines the symbols that `value` has."""
    return HostCall(lambda same: same, (value,), {}, None, bindings, only_reads=True)


def function_of(node: Node) -> Callable[..., Any]:
    target = node.target
    if not isinstance(target, str):
        return target
    return lambda receiver, *args, **kwargs: getattr(receiver, target)(*args, **kwargs)


def _may_be_reshaped(node: Node, last: Meta, now: Meta) -> bool:
    """Whether the call may change the layout of an argument, which ends up as `last`."""
    return last[:3] != now[:3] and (last.shape != now.shape or name_of_node(node).endswith("_"))


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)
