"""Turns Dynamo's graph into a tape, one node at a time."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from firesteel import _torch
from firesteel._errors import UnsupportedTorchError
from firesteel._fallback import Fallback, NotCompilableError, Origin, summary
from firesteel._torch import (
    FakeTensorMode,
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
)
from firesteel._tracing.bodies import Bodies, BodyCompiler
from firesteel._tracing.capture import Capture, capture
from firesteel._tracing.control_flow import CHECKPOINT, INLINED, STRUCTURED
from firesteel._tracing.determinism import with_empty_tensors_filled
from firesteel._tracing.flex_attention import is_flex_attention
from firesteel._tracing.global_state import global_state, in_global_state, set_global_state
from firesteel._tracing.host_calls import HostCalls, binding_call, function_of
from firesteel._tracing.metadata import (
    SYMBOLIC_KINDS,
    autocast_dtype,
    describe_number,
    describe_tensor,
    example_of,
    find_bindings,
    storage_identity,
    tensors_of,
)
from firesteel._tracing.observer import UntraceableError
from firesteel._tracing.operator_facts import ADDRESSING
from firesteel._tracing.screening import (
    has_history,
    is_pytorchs_own,
    name_of_node,
    uses_function_transforms,
)
from firesteel._tracing.tape import (
    CPU,
    Call,
    HostCall,
    Meta,
    MispredictionError,
    Opaque,
    Slot,
    Step,
    Storage,
    Symbolic,
    Tape,
    key_of,
    latest,
    leaves,
    map_leaves,
    slots_in,
)
from firesteel._tracing.weights import is_weight
from firesteel._tracing.writes import counted_writes

aten = torch.ops.aten

_NUMBERS = (int, float, bool, *SYMBOLIC_KINDS)
_ASSERTIONS = (_torch.check, _torch.assert_scalar, _torch.assert_)
# Hints to Dynamo, and regions that only matter to autograd, which compiled code does not use.
_IGNORED = (
    aten.sym_constrain_range_for_size.default,
    aten.sym_constrain_range.default,
    _torch.log_api_usage_once,
    _torch.enter_inference_mode,
    _torch.exit_inference_mode,
)


def trace(
    module: GraphModule,
    mode: FakeTensorMode,
    compile_body: BodyCompiler,
    training: bool,
    predict: bool,
) -> Tape:
    """`compile_body` compiles the branches and bodies of control flow.

    With `predict`, results are taken from Dynamo's trace where that seems safe. This function or
    the lowering raises MispredictionError if it was not.
    """
    return _Tracer(Tape(training), mode, compile_body, predict).trace(module)


class _Tracer:
    def __init__(
        self, tape: Tape, mode: FakeTensorMode, compile_body: BodyCompiler, predict: bool
    ) -> None:
        self._predict = predict
        self._tape = tape
        self._mode = mode
        self._symbols: set[Any] = set()
        self._host = HostCalls(tape, self._symbols)
        self._bodies = Bodies(tape, self._symbols, compile_body)
        self._captures: dict[Any, Capture] = {}
        self._attributes: dict[int, Slot] = {}
        self._unversioned: set[Slot] = set()
        # Calls that only set PyTorch's global switches.
        self._switches: list[HostCall] = []

    def trace(self, module: GraphModule) -> Tape:
        tape = self._tape
        placeholders = module.graph.find_nodes(op="placeholder")
        arguments = [self._add_input(node, position) for position, node in enumerate(placeholders)]
        before, unchanged = global_state(), _torch.GlobalStateGuard()
        with in_global_state(before):
            outputs = self._trace_module(module, arguments)
            after = global_state()
        if not unchanged.check():
            tape.epilogue += self._switches
        if after != before:
            tape.epilogue.append(HostCall(set_global_state, after, {}, None))
        tape.outputs = map_leaves(latest, outputs)
        tape.counted_writes = counted_writes(tape.steps, self._unversioned)
        if tape.training:
            examples = map_arg(module.graph.output_node().args[0], example_of)
            pairs = zip(leaves(tape.outputs), leaves(examples), strict=True)
            tape.differentiable = {slot for slot, fake in pairs if has_history(fake)}
        if any(slot is not None and slot.successor is not None for slot in tape.inputs):
            reason = "the graph changes the shape or strides of an argument"
            raise NotCompilableError(Fallback("in-place views", reason, Origin()))
        return tape

    def _add_input(self, node: Node, position: int) -> Any:
        example = example_of(node)
        for symbol, binding in find_bindings(example, self._symbols).items():
            self._tape.bindings[symbol] = binding.code(f"a{position}")
        if not isinstance(example, torch.Tensor):
            self._tape.inputs.append(None)
            if isinstance(example, _NUMBERS):
                return describe_number(example)
            if all(user.op == "output" for user in node.users):
                return Opaque(position)
            reason = f"the argument {node.name} is neither a tensor nor a number"
            raise NotCompilableError(Fallback("opaque arguments", reason, self._host.origin(node)))
        slot = Slot(describe_tensor(example), Storage(True, is_weight(node), example.requires_grad))
        self._tape.inputs.append(slot)
        return slot

    def _trace_module(self, module: GraphModule, arguments: list[Any]) -> Any:
        at_once = uses_function_transforms(module)
        return (self._trace_at_once if at_once else self._trace_nodes)(module, arguments)

    def _trace_at_once(self, module: GraphModule, arguments: list[Any]) -> Any:
        # The values between the nodes of vmap or grad are wrappers that a Slot cannot describe.
        inputs = list(dict.fromkeys(slots_in(arguments)))
        try:
            if any(slot.meta.foreign for slot in inputs):
                raise UntraceableError("it has tensors that compiled code cannot handle")
            tracked = [slot for slot in inputs if slot.storage.requires_grad]
            captured = capture(
                module,
                arguments,
                {},
                inputs,
                self._mode,
                self._symbols,
                requiring_grad=tracked,
                with_autograd=True,
            )
        except UnsupportedTorchError:
            raise
        except Exception as error:
            fallback = Fallback("torch.func", _first_line(error), Origin())
            raise NotCompilableError(fallback) from error
        return self._append(captured, inputs, Origin())

    def _trace_nodes(self, module: GraphModule, arguments: Any) -> Any:
        values: dict[Node, Any] = {}
        remaining = iter(arguments)

        def value_of(node: Node) -> Any:
            return map_leaves(latest, values[node])

        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = self._attribute(node, operator.attrgetter(node.target)(module))
            elif node.op == "output":
                return map_arg(node.args[0], value_of)
            elif node.op == "call_module":
                reason = "Dynamo did not look inside it"
                name = type(module.get_submodule(node.target)).__name__
                raise NotCompilableError(Fallback(name, reason, self._host.origin(node)))
            else:
                args, kwargs = map_arg((node.args, node.kwargs), value_of)
                for source in node.all_input_nodes:
                    self._host.read_index(values[source], example_of(source), node)
                    self._host.note_item(values[source], example_of(source))
                values[node] = self._trace_call(node, args, dict(kwargs))
        return ()

    def _attribute(self, node: Node, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._attributes:
            slot = Slot(describe_tensor(value), Storage(True, is_weight(node), value.requires_grad))
            self._attributes[id(value)] = slot
            self._tape.attributes[slot] = value
        return self._attributes[id(value)]

    def _trace_call(self, node: Node, args: Any, kwargs: dict[str, Any]) -> Any:
        target = node.target
        if target is operator.getitem and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        if target in _IGNORED:
            return None
        if target in _ASSERTIONS and not slots_in(args):
            return self._host.add_assertion(node)
        if isinstance(target, HigherOrderOperator) and not is_flex_attention(target):
            return self._trace_higher_order(node, target.name(), args, kwargs)

        example = example_of(node)
        if not isinstance(example, torch.Tensor) and _holds_only_numbers(example):
            if target in ("item", "tolist", _torch.local_scalar_dense, aten.item.default):
                return self._host.add_read(node, args, kwargs)
            if not node.meta.get("unbacked_bindings") and not _is_custom(target):
                return map_leaves(describe_number, example)
        from_data = bool(node.meta.get("unbacked_bindings"))
        if from_data and not all(isinstance(leaf, torch.Tensor) for leaf in leaves(example)):
            return self._host.add(node, args, kwargs, "it gives a number that depends on the data")

        if example is None and not slots_in((args, kwargs)) and not _is_operator(target):
            return self._set_switch(function_of(node), args, kwargs)

        numbering: dict[Slot, int] = {}
        key: Any = (target, key_of(args, numbering), key_of(kwargs, numbering))
        inputs = list(numbering)
        tracked = [] if is_pytorchs_own(node) else _requiring_grad(node, args, kwargs)
        key = key, *[numbering[slot] for slot in tracked]
        captured = None if from_data else self._captures.get(key)
        if captured is None:
            try:
                captured = self._capture(node, args, kwargs, inputs, tracked)
            except UnsupportedTorchError:
                raise
            except Exception as error:
                return self._host.add(node, args, kwargs, _first_line(error))
            if captured.reusable:
                self._captures[key] = captured
        if name_of_node(node).removeprefix("aten.").partition(".")[0] in ADDRESSING:
            self._note_addressing(args, kwargs)
        first = len(self._tape.steps)
        result = self._append(captured, inputs, self._host.origin(node))
        if from_data or captured.has_own_sizes:
            self._adopt_symbols(result, example, self._tape.steps[first:])
        if name_of_node(node) == _torch.get_data.__name__:
            self._unversioned.add(result)
        if self._predict and captured.departs_from_fakes:
            raise MispredictionError  # Dynamo's notes on all that follows rest on other strides.
        return result

    def _adopt_symbols(self, result: Any, example: Any, steps: list[Step]) -> None:
        """Our trace has made symbols of its own for sizes from data. Later nodes use Dynamo's."""
        for slot, fake in zip(leaves(result), leaves(example), strict=False):
            if type(slot) is not Slot or not isinstance(fake, torch.Tensor):
                continue
            bindings, makers = find_bindings(fake, self._symbols), _makers_of(slot, steps)
            if makers:
                slot.meta = describe_tensor(fake)
            elif bindings:
                self._tape.steps.append(binding_call(slot, bindings))
            for maker in makers:
                path = _path_to(slot, maker.result)
                placed = {symbol: found._replace(path=path) for symbol, found in bindings.items()}
                maker.bindings = (maker.bindings or {}) | placed

    def _set_switch(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls a function without tensors, which can only set some state, such as autocast's."""
        self._captures.clear()
        result = function(*args, **kwargs)
        if not any(isinstance(value, torch.autocast) for value in (*args, result)):
            self._switches.append(HostCall(function, args, kwargs, None))
        return result

    def _capture(
        self, node: Node, args: Any, kwargs: Any, inputs: list[Slot], tracked: list[Slot]
    ) -> Capture:
        results = [describe_tensor(tensor) for tensor in tensors_of(node)]
        for meta in [slot.meta for slot in inputs] + results:
            if meta.foreign:
                raise UntraceableError(f"a tensor has {meta.foreign}")
        prediction = results[0] if self._predict and _is_predictable(node, results) else None
        function = function_of(node)
        return capture(
            function,
            args,
            kwargs,
            inputs,
            self._mode,
            self._symbols,
            prediction=prediction,
            requiring_grad=tracked,
            # The views in AOTAutograd's graphs rest on the strides of fake tensors.
            corrects_strides="example_value" in node.meta,
        )

    def _append(self, captured: Capture, inputs: list[Slot], origin: Origin) -> Any:
        steps, result = captured.instantiate(inputs, origin)
        self._tape.steps += with_empty_tensors_filled(steps)
        if self._predict and any(slot.successor is not None for slot in inputs):
            raise MispredictionError  # Dynamo notes only the last shape that a tensor has.
        self._tape.attributes |= captured.attributes
        return result

    def _note_addressing(self, args: Any, kwargs: dict[str, Any]) -> None:
        # Dynamo does not guard an argument's offset, which an explicit storage_offset exposes.
        offset = kwargs.get("storage_offset", args[-1] if len(args) > 3 else None)
        if isinstance(offset, int | Symbolic):
            storage = slots_in((args, kwargs))[0].storage
            self._tape.placed_inputs |= {
                slot for slot in slots_in(self._tape.inputs) if slot.storage is storage
            }

    def _trace_higher_order(self, node: Node, name: str, args: Any, kwargs: Any) -> Any:
        if name in INLINED:
            tape = self._tape
            earlier, first = len(tape.checkpoints), len(tape.steps)
            results = self._trace_nodes(args[0], args[INLINED[name] :])
            if name == CHECKPOINT and tape.training:
                tape.checkpoints[earlier:] = [slice(first, len(tape.steps))]
            return results
        is_ours = not any(slot.meta.foreign for slot in slots_in(args))
        # A GPU has another generator, whose state is left to PyTorch.
        is_ours &= all(tensor.device == CPU for tensor in tensors_of(node))
        if name == "run_and_save_rng_state" and is_ours:
            return self._trace_random_call(node, None, args, kwargs)
        if name == "run_with_rng_state" and is_ours:
            return self._trace_random_call(node, args[0], args[1:], kwargs)[1]
        if name == "with_effects" and is_ours and args[1] is _torch.check_linalg_errors:
            # Our checks are never dropped, so the token that keeps this one can pass it by.
            inputs = slots_in(args[2:])
            captured = capture(args[1], args[2:], kwargs, inputs, self._mode, self._symbols)
            return args[0], self._append(captured, inputs, self._host.origin(node))
        if name not in STRUCTURED:
            return self._host.add(node, args, kwargs, "it is a higher-order operator")
        host = self._host.describe(node, args, {}, None, STRUCTURED[name])
        step = self._bodies.trace(node.target, host, self._host.origin(node), self._trace_module)
        self._tape.steps.append(step)
        return step.result

    def _trace_random_call(
        self, node: Node, replayed: Slot | None, args: Any, kwargs: Any
    ) -> tuple[Slot, Any]:
        """A checkpoint repeats a random operator from a saved state of PyTorch's generator.

        The host calls around it give it a segment, and so a seed, of its own in both passes.
        Returns the state before it and its result.
        """
        steps, state = self._tape.steps, Slot(describe_tensor(torch.get_rng_state()), Storage())
        steps.append(HostCall(torch.get_rng_state, (), {}, state))
        if replayed is not None:
            steps.append(HostCall(torch.set_rng_state, (replayed,), {}, None))
        inputs = list(dict.fromkeys(slots_in((args, kwargs))))
        captured = capture(
            args[0], args[1:], kwargs, inputs, self._mode, self._symbols, corrects_strides=False
        )
        result = self._append(captured, inputs, self._host.origin(node))
        after = (lambda _: None) if replayed is None else torch.set_rng_state
        steps.append(HostCall(after, (state,), {}, None))
        return state, result


def _makers_of(slot: Slot, steps: Sequence[Step]) -> list[Call]:
    """The call that makes it, and the one in that call's expansion, and so on."""
    for step in steps:
        if isinstance(step, Call) and slot not in step.reads and slot in slots_in(step.result):
            return [step, *_makers_of(slot, step.expansion or ())]
    return []


def _path_to(slot: Slot, nest: Any) -> tuple[int, ...]:
    if nest is slot:
        return ()
    position = next(i for i, item in enumerate(nest) if slot in slots_in(item))
    return position, *_path_to(slot, nest[position])


def _requiring_grad(node: Node, args: Any, kwargs: Any) -> list[Slot]:
    fakes = map_arg((node.args, node.kwargs), example_of)
    pairs = zip(leaves(fakes), leaves((args, kwargs)), strict=False)
    return [slot for fake, slot in pairs if type(slot) is Slot and fake.requires_grad]


def _is_predictable(node: Node, results: list[Meta]) -> bool:
    """Whether one of PyTorch's own functions gave a single tensor with memory of its own."""
    example = example_of(node)
    if not isinstance(example, torch.Tensor) or results[0].is_expanded:
        return False
    if node.meta.get("unbacked_bindings"):
        return False
    if autocast_dtype(results[0].device) or not is_pytorchs_own(node):
        return False
    return all(
        storage_identity(tensor) != storage_identity(example)
        for source in node.all_input_nodes
        for tensor in tensors_of(source)
    )


def _holds_only_numbers(example: Any) -> bool:
    return example is not None and all(isinstance(leaf, _NUMBERS) for leaf in leaves(example))


def _is_operator(target: Any) -> bool:
    return isinstance(target, OpOverload | OpOverloadPacket)


def _is_custom(target: Any) -> bool:
    return _is_operator(target) and not str(target).startswith("aten.")


def _first_line(error: Exception) -> str:
    return str(error) if isinstance(error, UntraceableError) else summary(error)
