"""One captured call, which stands in for the Python wherever its guards hold."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from firesteel import _core
from firesteel._capture.found_sizes import BREACH, checks_of_conditions
from firesteel._capture.layouts import contiguous_twin
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.recording import Read, Recording, restore
from firesteel._compiler import matmul_precision, quantization_notices
from firesteel._compiler.runner import build_runner
from firesteel._fallback import NotCompilableError, accept
from firesteel._lowering.partition import fallbacks_of, partition
from firesteel._lowering.segment import Segment
from firesteel._settings import Settings
from firesteel._statistics import timed_stage
from firesteel._tracing.screening import has_history
from firesteel._tracing.tape import (
    Call,
    HostCall,
    Slot,
    Step,
    Storage,
    Symbolic,
    Tape,
    map_leaves,
    slots_in,
)
from firesteel._tracing.writes import counted_writes
from firesteel._training.routes import NeedsAotAutogradError, check_stages, check_tape


class OtherValueError(Exception):
    """A tensor holds another value, or has another found size, than the capture has assumed."""


class NeedsEagerError(Exception):
    """Compiled code would get this call wrong, and has not begun it."""


@dataclass
class Program:
    run: Callable[..., tuple[torch.Tensor, ...]]
    """It takes all that the guards find."""
    late_reads: list[Callable[[Sequence[torch.Tensor]], None]]
    """Each checks a value among the outputs."""
    at_risk: list[int]
    """The inputs that may have been written by the time that a value turns out to differ."""
    writes_inputs: bool
    reads_numbers: bool
    """Python has read more than truth values, which are unlikely to recur."""
    finds_sizes: bool


@dataclass(eq=False)
class Version:
    guards: _core.Guards
    paths: list[tuple[Any, ...]]
    program: Program
    rebuild: Callable[..., Any]
    symbol_count: int
    queries: list[tuple[Callable[[], object], object]]

    def match(self, roots: tuple[Any, ...]) -> tuple[Any, ...] | None:
        for query, answer in self.queries:
            if query() != answer:
                return None
        return self.guards.match(roots)

    def __call__(self, found: tuple[Any, ...]) -> Any:
        """If this raises OtherValueError, it has had no effect."""
        program = self.program
        if program.at_risk or program.late_reads or program.finds_sizes:
            outputs = self._run_on_trial(found)
        else:
            outputs = program.run(*found)
        return self.rebuild(found, outputs, found[len(found) - self.symbol_count :])

    def _run_on_trial(self, found: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
        program = self.program
        backups = [(found[i], found[i].detach().clone()) for i in program.at_risk]
        try:
            outputs = program.run(*found)
            for check in program.late_reads:
                check(outputs)
        except Exception as error:
            restore(backups)
            if program.finds_sizes and BREACH in str(error):
                raise OtherValueError from error
            raise
        return outputs


def compile_program(
    recording: Recording,
    outputs: dict[Slot, torch.Tensor],
    counts: list[Symbolic],
    found_count: int,
    settings: Settings,
) -> Program:
    """`found_count` is that of the objects which the guards collect, the inputs first."""
    training = any(map(has_history, outputs.values()))
    tape, late_reads = _write_tape(recording, outputs, found_count, training)
    tape.outputs += tuple(map(recording.sizes.resolve_integer, reversed(counts)))
    settings = quantization_notices.unless_training(training, Settings(settings))
    matmul_precision.apply(settings, matmul_precision.current())
    try:
        with timed_stage("lower"):
            if training and settings.autodiff == "torch":
                raise NeedsAotAutogradError("the options say so")
            if training:
                _check_histories(tape)
                check_tape(tape)
            stages = partition(tape, recording.sizes, settings)
            if training:
                check_stages(stages)
    except NeedsAotAutogradError as reason:
        raise ObstacleError(f"of its gradients: {reason}", suits_dynamo=True) from reason
    except NotCompilableError as error:
        raise ObstacleError(error.fallback.reason, operator=error.fallback.subject) from error
    accept(fallbacks_of(stages), settings.fallback)
    for stage in stages:
        for truth in stage.assumptions() if isinstance(stage, Segment) else ():
            if not stage.numbers.is_unguarded(truth):  # type: ignore[union-attr]
                recording.sizes.conditions[truth] = None
    try:
        with timed_stage("wrap"), quantization_notices.watched(settings):
            run = build_runner(tape, stages, settings, _need_eager)
    except NotImplementedError as error:
        raise ObstacleError(str(error), suits_dynamo=training, operator="a graph") from error

    reads = recording.reads
    unsure = recording.steps[: reads[-1].position] if reads else []
    if late_reads or recording.sizes.found:
        unsure = recording.steps
    calls = [step for step in unsure if isinstance(step, Call)]
    written = {slot.storage for call in calls for slot in call.writes}
    storages = [given.slot.storage for given in recording.inputs]
    return Program(
        run,
        late_reads,
        [position for position, storage in enumerate(storages) if storage in written],
        any(storage.written for storage in storages),
        recording.sizes.has_fixed_a_count or any(type(read.value) is not bool for read in reads),
        bool(recording.sizes.found),
    )


def _write_tape(
    recording: Recording, outputs: dict[Slot, torch.Tensor], found_count: int, training: bool
) -> tuple[Tape, list[Callable[..., None]]]:
    symbols = recording.sizes.symbols
    inputs = [given.slot for given in recording.inputs]
    tape = Tape(training, [*inputs, *[None] * (found_count - len(inputs) + len(symbols))])
    tape.bindings = {symbol: f"a{found_count + i}" for i, symbol in enumerate(symbols)}
    tape.steps, returned = list(recording.steps), list(outputs)
    late_reads: list[Callable[..., None]] = []
    added = [(position, [check]) for position, check in checks_of_conditions(recording)]
    for read in recording.reads:
        if training:  # Only one segment can be differentiated, so the values are checked after it.
            copies = {slot: _copy(slot) for slot in slots_in(read.args)}
            steps: list[Step] = list(copies.values())
            places = {slot: len(returned) + i for i, slot in enumerate(copies)}
            returned += [copy.result for copy in copies.values()]
            late_reads.append(functools.partial(_check_late, read, places))
        else:
            check = functools.partial(_check, read.function, read.value)
            steps = [HostCall(check, read.args, {}, None, only_reads=True)]
        added.append((read.position, steps))
    added.sort(key=lambda pair: pair[0])
    for position, steps in reversed(added):
        tape.steps[position:position] = steps
    if training:
        tape.checkpoints = [
            slice(
                *(
                    end + sum(len(new) for at, new in added if at < end)
                    for end in (old.start, old.stop)
                )
            )
            for old in recording.checkpoints
        ]
    tape.outputs = tuple(returned)
    tape.differentiable = {slot for slot, tensor in outputs.items() if has_history(tensor)}
    tape.counted_writes = counted_writes(tape.steps, recording.unversioned_slots)
    tape.placed_inputs = {slot for slot in inputs if slot.storage in recording.placed}
    if recording.sizes.has_symbols:
        _resolve_sizes(tape, recording)
    return tape, late_reads


def _check_histories(tape: Tape) -> None:
    tracked = {slot.storage for slot in slots_in(tape.inputs) if slot.storage.requires_grad}
    for step in tape.steps:
        carries = isinstance(step, Call) and not step.no_grad
        if carries and any(slot.storage in tracked for slot in step.reads):  # type: ignore[union-attr]
            tracked.update(slot.storage for slot in slots_in(step.result))
    if any(slot.storage not in tracked for slot in tape.differentiable):
        raise NeedsAotAutogradError("a result needs them only for a tensor that the call has made")


def _resolve_sizes(tape: Tape, recording: Recording) -> None:
    """A symbol that the guards leave only one value makes way for that."""
    sizes = recording.sizes
    slots = set(slots_in(tape.inputs))
    for step in tape.steps:
        slots.update(slots_in(step.result))
        if isinstance(step, Call | HostCall):
            step.args, step.kwargs = map_leaves(sizes.resolve_integer, (step.args, step.kwargs))
    for slot in slots:
        slot.meta = sizes.resolve_meta(slot.meta)


def _copy(slot: Slot) -> Call:
    result = Slot(contiguous_twin(slot.meta), Storage())
    layout = {"memory_format": torch.contiguous_format}
    return Call(torch.ops.aten.clone.default, (slot,), layout, result, [slot], [], no_grad=True)


def _check(function: Callable[..., Any], expected: object, *args: Any) -> None:
    if repr(function(*args)) != repr(expected):  # Which tells -0.0 from 0.0, and equates NaNs.
        raise OtherValueError


def _check_late(read: Read, places: dict[Slot, int], outputs: Sequence[torch.Tensor]) -> None:
    args = map_leaves(lambda leaf: outputs[places[leaf]] if type(leaf) is Slot else leaf, read.args)
    _check(read.function, read.value, *args)


def _need_eager(*_: object) -> NoReturn:
    raise NeedsEagerError
