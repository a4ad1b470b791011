"""Compiles a model with torch.compile, and watches its calls for a report."""

import inspect
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from firesteel import _core, _fallback, _torch
from firesteel._compiler.pipeline import compile_with
from firesteel._core.inside import Probe, check_choices, make_probe
from firesteel._execution.native import Callees, Native, compile_native
from firesteel._fallback import Origin
from firesteel._settings import Settings, read_settings
from firesteel._statistics import statistics
from firesteel._torch import tree_leaves

# State that the first call creates, such as an optimiser's, makes the next ones compile again.
_MOST_WARM_UP_CALLS = 4


@dataclass
class Subject:
    """As in src/tools/report/profile.h."""

    title: str
    inputs: list[str]
    threads: int
    graph_count: int = 0
    breaks: list[tuple[str, str]] = field(default_factory=list)
    fallbacks: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compile_times: list[tuple[str, float]] = field(default_factory=list)
    programs: list[_core.CompiledGraph] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)


def observe(
    model: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    options: Mapping[str, object] | None,
    dynamic: bool | None,
    runs: int,
    choices: list[str],
) -> _core.Report:
    settings = read_settings(None, options)
    if settings.check:
        raise ValueError("explain times compiled code alone, so turn off the check against eager")
    if choices and settings.device != "cpu":
        raise ValueError("the view inside products shows only the CPU's schedules")
    notes = []
    if (original := _torch.uncompiled(model)) is not None:
        notes.append("the model is compiled anew, with the options that explain was given")
        model = original
    tensors = [leaf for leaf in tree_leaves((inputs, keywords)) if isinstance(leaf, torch.Tensor)]
    subject = Subject(
        getattr(model, "__name__", type(model).__name__),
        [_fallback.describe_type(tensor) for tensor in tensors],
        torch.get_num_threads(),
        notes=notes,
        choices=choices,
    )

    observer = _Observer(subject, settings)
    # Where Dynamo can, it keeps these graphs from using up the user's own recompiles.
    isolation = {"isolate_recompiles"} & inspect.signature(torch.compile).parameters.keys()
    keywords_of_compile: dict[str, Any] = dict.fromkeys(isolation, True)
    compiled = torch.compile(
        model, backend=observer.compile, dynamic=dynamic, **keywords_of_compile
    )
    try:
        profile = observer.profile(lambda: compiled(*inputs, **keywords), runs)
        return _core.make_report(subject, profile)
    finally:
        observer.release()


class _Observer:
    def __init__(self, subject: Subject, settings: Settings) -> None:
        self._subject = subject
        self._settings = Settings(settings, self._watch)
        self._natives: list[_core.NativeCall] = []
        self._runs: list[_core.RunTuple] | None = None  # Of the timed call that is under way.
        self._began = 0.0
        self._probes: dict[int, Probe] | None = None  # Likewise, by program.

    def compile(self, module: GraphModule, example_inputs: Sequence[object]) -> Any:
        self._subject.graph_count += 1
        return compile_with(module, example_inputs, self._settings)

    def profile(self, call: Callable[[], Any], runs: int) -> _core.Profile:
        subject, before = self._subject, statistics()
        earlier_breaks = len(_torch.graph_break_reasons)
        with _fallback.collecting() as fallbacks:
            warm_up = self._warm_up(call)
            warm, graph_count = statistics(), subject.graph_count
            if subject.choices:
                self._look_inside(call)
            profile = _core.profile(lambda: _seconds_of(call), lambda: self._time_steps(call), runs)

        stages = Counter(warm.stage_seconds) - Counter(before.stage_seconds)
        packing = warm.prepare_seconds - before.prepare_seconds
        ours = warm.compile_seconds - before.compile_seconds + packing
        dynamo = sum(warm_up) - len(warm_up) * profile.call_seconds - ours
        times = {"Dynamo": dynamo, **stages, "packing": packing}
        subject.compile_times = [(stage, spent) for stage, spent in times.items() if spent > 0]
        breaks = _torch.graph_break_reasons[earlier_breaks:]
        subject.breaks = list(dict.fromkeys(map(_describe_break, breaks)))
        subject.fallbacks = [(f"{f.subject}: {f.reason}", f.origin.brief) for f in fallbacks]
        if subject.graph_count > graph_count:
            subject.notes.append("Dynamo kept recompiling; if sizes change, pass dynamic=True")
        if not subject.programs:
            subject.notes.append("nothing was compiled, so all of the call ran in PyTorch")
        return profile

    def release(self) -> None:
        """Dynamo keeps the graphs, though nothing can call them again. Their weights can go."""
        self._natives.clear()
        self._subject.programs.clear()

    def _warm_up(self, call: Callable[[], Any]) -> list[float]:
        """The times of the calls that compiled."""
        seconds: list[float] = []
        while len(seconds) < _MOST_WARM_UP_CALLS:
            compiled = statistics().compile_seconds
            spent = _seconds_of(lambda: self._note_gradients(call()))
            if seconds and statistics().compile_seconds == compiled:
                break
            seconds.append(spent)
        return seconds

    def _note_gradients(self, result: Any) -> None:
        note = "gradients are recorded; for inference, call explain under torch.no_grad()"
        records = any(getattr(leaf, "grad_fn", None) for leaf in tree_leaves(result))
        if records and note not in self._subject.notes:
            self._subject.notes.append(note)

    def _time_steps(self, call: Callable[[], Any]) -> list["_core.RunTuple"]:
        runs = self._runs = []
        self._began = time.perf_counter()
        try:
            call()
        finally:
            self._runs = None
        return runs

    def _look_inside(self, call: Callable[[], Any]) -> None:
        probes = self._probes = {}
        try:
            call()
        finally:
            self._probes = None
        self._subject.probes = list(probes.values())
        check_choices(self._subject.probes, self._subject.choices)

    def _watch(
        self,
        graph: _core.Graph,
        callees: Callees,
        compiled: _core.CompiledGraph,
        native: _core.NativeCall,
    ) -> Native:
        program = len(self._natives)
        self._subject.programs.append(compiled)
        self._natives.append(native)

        def run_probe(inputs: tuple[torch.Tensor, ...], parameters: Sequence[int]) -> Probe:
            threads, choices = self._subject.threads, self._subject.choices
            probe = make_probe(program, graph, compiled, parameters, threads, choices)
            if probe.graph.output_count:
                sampler = compile_native(probe.graph, read_settings(None, None), callees)
                for face in sampler(inputs, parameters):
                    probe.add_face(face.view(torch.int16).numpy().tobytes())
            return probe

        def call(inputs: tuple[torch.Tensor, ...], parameters: Sequence[int]) -> Any:
            if self._probes is not None and program not in self._probes:
                self._probes[program] = run_probe(inputs, parameters)
            if self._runs is None:
                return self._natives[program](inputs, parameters)
            outputs, seconds, sizes = self._natives[program].timed(inputs, parameters)
            start = time.perf_counter() - sum(seconds) - self._began
            self._runs.append((program, sizes, start, seconds))
            return outputs

        return call


def _seconds_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _describe_break(why: Any) -> tuple[str, str]:
    frames = [Origin(frame.filename, frame.lineno or 0) for frame in why.user_stack]
    return why.reason.strip().partition("\n")[0], Origin.innermost(frames).brief
