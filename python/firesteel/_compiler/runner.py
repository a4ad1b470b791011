"""Writes the Python function that Dynamo calls. With no fallback it is little more than this:

def run(a0, a1, a2):
    s0 = a0
    [v0] = native0((a1, a2), (s0,))
    return (v0,)
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from firesteel import _core, _torch
from firesteel._execution.complex_ports import with_complex_ports
from firesteel._execution.gpu import settings_for
from firesteel._fallback import OVERLAP, Detour, Fallback, Origin, broken_promise
from firesteel._lowering.partition import Link, Stage, fallbacks_of
from firesteel._lowering.segment import Segment
from firesteel._settings import Settings
from firesteel._statistics import timed_stage
from firesteel._tracing.metadata import autocast_dtype
from firesteel._tracing.tape import (
    Binding,
    HostCall,
    Opaque,
    Slot,
    Storage,
    Symbolic,
    Tape,
    device_of,
    slots_in,
)
from firesteel._training.autograd import compile_with_gradients
from firesteel._training.links import Level

_TEMPORARY = re.compile(r"\bv\d+\b")
_FORWARD_MODE = Fallback("forward-mode differentiation", "it is not compiled", Origin())


def build_runner(
    tape: Tape, stages: list[Stage], settings: Settings, eager: Callable[..., Any]
) -> Callable[..., Any]:
    """`eager` runs the graph in PyTorch."""
    return _Writer(tape, stages, settings).write(eager)


class _Writer:
    def __init__(self, tape: Tape, stages: list[Stage], settings: Settings) -> None:
        self._tape = tape
        self._stages = stages
        self._settings = settings
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {"torch": torch, "math": math, "inf": math.inf}
        self._names = {slot: f"a{i}" for i, slot in enumerate(tape.inputs) if slot is not None}
        self._names |= {slot: self._constant(value) for slot, value in tape.attributes.items()}
        self._given = list(self._names)
        self._symbols: set[Any] = set()
        self._holders: dict[Any, Slot] = {}
        """For each symbol that is the float in an argument, that argument."""
        self._has_fallback = bool(fallbacks_of(stages))
        self._differentiable = {slot.storage for slot in tape.differentiable}
        self._taps = [tap for stage in stages if isinstance(stage, Link) for tap in stage.taps]
        self._read_natively: set[Storage] = {
            storage for stage in stages if isinstance(stage, Segment) for storage in stage.roots
        }

    def write(self, eager: Callable[..., Any]) -> Callable[..., Any]:
        tape = self._tape
        for stage in self._stages:
            if isinstance(stage, Segment):
                self._write_segment(stage)
            elif isinstance(stage, Link):
                self._write_link(stage)
            elif self._reads_given_float(stage):
                self._holders |= dict.fromkeys(stage.bindings, stage.args[0])
            else:
                self._write_host_call(stage)
        body = _with_deletions([*self._lines, f"return {self._code(tape.outputs)}"])

        parameters = ", ".join(f"a{i}" for i in range(len(tape.inputs)))
        checks = [
            f"if {condition}: return {self._constant(Detour(eager, why))}({parameters})"
            for condition, why in self._unsafe_conditions()
        ]
        items = {symbol: f"{self._names[slot]}.item()" for symbol, slot in self._holders.items()}
        bindings = [
            f"{s} = {code}" for s, code in (tape.bindings | items).items() if s in self._symbols
        ]
        source = "\n    ".join([f"def run({parameters}):", *bindings, *checks, *body])
        exec(compile(source, "<firesteel>", "exec"), self._globals)
        # Taking it out leaves no cycle, so the code is freed as soon as Dynamo lets go.
        run: Callable[..., Any] = self._globals.pop("run")
        return run

    def _reads_given_float(self, call: HostCall) -> bool:
        """Dynamo wraps each float that may change in a tensor, which native code can read as is."""
        if call.function is not torch.Tensor.item or list(call.bindings.values()) != [Binding()]:
            return False
        slot = call.args[0]
        return (
            slot in self._given
            and slot.meta[:2] == (torch.float64, ())
            and slot.meta.device.type == "cpu"
            and not (slot.meta.foreign or slot.storage.written or slot.storage.requires_grad)
            and not self._has_fallback  # It might write to the argument.
        )

    def _unsafe_conditions(self) -> list[tuple[str, Fallback]]:
        """What compiled code assumes of its arguments and Dynamo does not guard."""
        conditions = []
        if self._read_natively:
            module, level = _torch.forward_mode_level
            conditions.append((f"{self._constant(module)}.{level} >= 0", _FORWARD_MODE))
        calls = [stage for stage in self._stages if isinstance(stage, HostCall)]
        used = self._read_natively | {
            s.storage for c in calls for s in slots_in((c.args, c.kwargs))
        }
        visible = [
            slot
            for slot in self._given
            if slot.storage in used and not slot.meta.foreign.startswith(_UNREADABLE)
        ]
        written = tuple(slot for slot in visible if slot.storage.written)
        others = tuple(slot for slot in visible if not slot.storage.written)
        if written and len(visible) > 1 and self._read_natively:
            test = f"{self._constant(_core.any_overlap)}{self._code((written, others))}"
            conditions.append((test, OVERLAP))
        for slot in self._tape.placed_inputs:
            test = f"{self._names[slot]}.storage_offset() != {self._code(slot.meta.offset)}"
            reason = "its argument lies elsewhere in its storage than on the first call"
            conditions.append((test, Fallback("as_strided", reason, Origin())))
        return conditions

    def _write_segment(self, segment: Segment) -> None:
        with timed_stage("lower"):
            unguarded = segment.unguarded_assumptions()
            graph, has_seed = segment.finish()
        wanted = self._wanted(segment)
        settings = settings_for(self._settings, segment.device)
        paddings = {segment.inputs.index(slot): row for slot, row in segment.tables.items()}
        compiled = compile_with_gradients(graph, wanted, settings, tuple(segment.callees), paddings)
        compiled = with_complex_ports(compiled, segment.inputs, segment.outputs)
        if settings.check:
            from firesteel._checking.check import Checked  # It imports SymPy.

            compiled = Checked(segment, graph, compiled, wanted, settings)
        native = self._constant(compiled)
        # Frozen weights rely on the version's moving even where eager would leave it alone.
        counted = [
            slot
            for slot in slots_in(segment.inputs)
            if slot.storage in segment.written
            and (slot.storage in self._tape.counted_writes or self._settings.freeze)
        ]
        if counted:
            increment = self._constant(_torch.increment_version)
            self._lines.append(f"{increment}({self._code(counted)})")

        inputs = [self._input_code(value) for value in segment.inputs]
        if has_seed:
            inputs.append(f"{self._constant(_draw_seed)}({self._constant(segment.device)})")
        parameters = [self._expression(expression) for expression in segment.parameters]
        if unguarded:
            self._lines.append(
                f"{self._constant(_assume)}({self._constant(unguarded)}, {_tuple(parameters)})"
            )
        outputs = ", ".join(self._name(slot) for slot in segment.outputs)
        prefix = _recording() if wanted else ""
        self._lines.append(
            f"{prefix}[{outputs}] = {native}({_tuple(inputs)}, {_tuple(parameters)})"
        )

    def _wanted(self, segment: Segment) -> _core.Wanted | None:
        inputs = [
            position
            for position, value in enumerate(segment.inputs)
            if isinstance(value, Slot) and value.storage.requires_grad
        ]
        outputs = [
            position
            for position, slot in enumerate(segment.outputs)
            if slot.storage in self._differentiable
        ]
        taps = [segment.taps[slot] for slot in self._taps]
        wanted = _core.Wanted(inputs, outputs, taps, segment.checkpoints)
        return wanted if inputs and outputs else None

    def _write_link(self, link: Link) -> None:
        outputs = {i: s for i, s in enumerate(link.segment.outputs) if s.storage in link.storages}
        level = Level(list(outputs), [self._taps.index(tap) for tap in link.taps])
        names = self._code(tuple(outputs.values()))
        call = f"{self._constant(level.link)}({names}, {self._code(tuple(link.taps))})"
        self._lines.append(f"{_recording()}{names} = {call}")

    def _input_code(self, value: Slot | Symbolic) -> str:
        if isinstance(value, Slot):
            return self._names[value]
        if value.expression in self._holders:
            return self._names[self._holders[value.expression]]
        dtype = "float64" if value.kind is float else "bool"
        return f"torch.scalar_tensor({self._code(value)}, dtype=torch.{dtype}, device='cpu')"

    def _write_host_call(self, call: HostCall) -> None:
        arguments = [self._code(value) for value in call.args]
        arguments += [f"**{self._code(call.kwargs)}"] if call.kwargs else []
        reads = slots_in((call.args, call.kwargs))
        contexts = []
        records = self._tape.training and not call.no_grad
        matters = any(s.storage.requires_grad or s.storage in self._differentiable for s in reads)
        if matters and records != torch.is_grad_enabled() and not call.only_reads:
            contexts.append(f"torch.set_grad_enabled({records})")
        makes_tensors = bool(reads or slots_in(call.result)) and not call.only_reads
        device = device_of(reads)
        if makes_tensors and call.autocast != autocast_dtype(device):
            enabled = call.autocast is not None
            contexts.append(f"torch.autocast({device.type!r}, {call.autocast}, {enabled})")
        prefix = f"with {', '.join(contexts)}: " if contexts else ""
        self._lines.append(f"{prefix}r = {self._constant(call.function)}({', '.join(arguments)})")
        self._lines += [f"{symbol} = {found.code('r')}" for symbol, found in call.bindings.items()]
        self._unpack(call.result, "r")
        self._lines.append("del r")

        maker = call.fallback.subject if call.fallback else "control flow"
        sharers = Counter(slot.storage for slot in (*reads, *slots_in(call.result)))
        for slot in slots_in(call.result):
            if sharers[slot.storage] == 1:
                self._conform(slot, maker)

    def _unpack(self, result: Any, code: str) -> None:
        if isinstance(result, tuple | list):
            for position, item in enumerate(result):
                self._unpack(item, f"{code}[{position}]")
        elif isinstance(result, dict):
            for key, item in result.items():
                self._unpack(item, f"{code}[{self._code(key)}]")
        elif type(result) is Slot and result not in self._names:
            self._lines.append(f"{self._name(result)} = {code}")

    def _conform(self, slot: Slot, maker: str) -> None:
        if slot.storage in self._read_natively:
            name, meta = self._names[slot], slot.meta
            layout = self._code((meta.shape, meta.strides, meta.is_conj, meta.is_neg))
            arguments = f"{name}, {maker!r}, {meta.dtype}, *{layout}"
            self._lines.append(f"{name} = {self._constant(_with_layout)}({arguments})")

    def _name(self, slot: Slot) -> str:
        return self._names.setdefault(slot, f"v{len(self._names)}")

    def _constant(self, value: object) -> str:
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name

    def _expression(self, expression: Any) -> str:
        if type(expression) is _core.Size:
            symbols = sorted(expression.free_symbols, key=str)
            self._symbols.update(symbols)
            if expression in symbols:
                return f"({expression})"
            places = {
                s: _core.Size.symbol(i, -(2**63), 2**63 - 1, 0) for i, s in enumerate(symbols)
            }
            return f"({self._constant(expression.replace(places).at)}({symbols}))"
        self._symbols |= expression.free_symbols
        return f"({_torch.PythonPrinter().doprint(expression)})"

    def _code(self, value: Any) -> str:
        if type(value) is Slot:
            return self._names[value]
        if type(value) is Symbolic:
            return f"{value.kind.__name__}{self._expression(value.expression)}"
        if type(value) is Opaque:
            return f"a{value.position}"
        if value is None or type(value) in (int, bool):
            return repr(value)
        if isinstance(value, tuple):
            return _tuple([self._code(item) for item in value])
        if isinstance(value, list):
            return f"[{', '.join(self._code(item) for item in value)}]"
        if isinstance(value, dict):
            pairs = (f"{self._code(key)}: {self._code(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, slice):
            return f"slice{self._code((value.start, value.stop, value.step))}"
        return self._constant(value)


# Tensors whose memory the check for overlap cannot look at.
_UNREADABLE = ("the device", "the layout")


def _recording() -> str:
    return "" if torch.is_grad_enabled() else "with torch.enable_grad(): "


def _tuple(items: list[str]) -> str:
    return f"({''.join(item + ', ' for item in items)})"


def _with_deletions(lines: list[str]) -> list[str]:
    """Frees each temporary tensor after the last line that names it."""
    result, seen = [lines[-1]], set(_TEMPORARY.findall(lines[-1]))
    for line in reversed(lines[:-1]):
        dead = set(_TEMPORARY.findall(line)) - seen
        seen |= dead
        if dead:
            result.append(f"del {', '.join(sorted(dead))}")
        result.append(line)
    return result[::-1]


def _assume(conditions: list[tuple[_core.Size, str]], parameters: tuple[int, ...]) -> None:
    for holds, text in conditions:
        if not holds.at(parameters):
            raise RuntimeError(f"the data breaks an assumption {text}")


def _draw_seed(device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device=device).random_()


def _with_layout(
    tensor: torch.Tensor,
    maker: str,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    is_conj: bool,
    is_neg: bool,
) -> Any:
    """A real kernel may choose other strides than its fake one predicted."""
    if tensor.dtype != dtype or tensor.shape != shape:
        raise broken_promise(maker, tensor, dtype, shape)
    if tensor.stride() == strides and (tensor.is_conj(), tensor.is_neg()) == (is_conj, is_neg):
        return tensor
    copy = torch.empty_strided(shape, strides, dtype=dtype, device=tensor.device)
    _torch.set_conj(copy, is_conj)
    _torch.set_neg(copy, is_neg)
    return copy.copy_(tensor.detach())
