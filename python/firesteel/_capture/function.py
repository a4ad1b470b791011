"""The versions of one compiled function or module, and what it does when none of them fits."""

import contextlib
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from firesteel import _core, _fallback, _torch
from firesteel._capture import descent, surroundings
from firesteel._capture.capture import Capture, Failure, Success
from firesteel._capture.obstacle import Obstacle
from firesteel._capture.sizes import SizeHistory
from firesteel._capture.version import NeedsEagerError, OtherValueError, Version
from firesteel._errors import CheckError, UnsupportedTorchError
from firesteel._settings import Settings
from firesteel._statistics import compiling, totals
from firesteel._tracing.metadata import compiling_for

_MOST_VERSIONS = 16
# Captures must pay for themselves. One is earned by this many quick calls, up to that many.
_CALLS_PER_CAPTURE = 32
# After a failure, this many calls take the slow path. Each further one makes that four times more.
_CALLS_BEFORE_RETRY = 16
_MOST_BRANCHES = 4
_MOST_OUTDATED = 2

Target = Callable[..., Any]

# A capture replaces some built-in functions for all threads, so there is one at a time.
_capture_lock = threading.RLock()
_this_thread = threading.local()


@dataclass(eq=False)
class Policy:
    """What the user has asked for."""

    settings: Settings
    options: dict[str, Any]
    dynamic: bool | None
    fullgraph: bool
    parts: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)
    """The Function of each module that is compiled by itself, as a part of the whole."""
    versions_of_parts: dict[str, weakref.WeakSet[Version]] = field(default_factory=dict)
    """By the name of the class. Layers that look alike can use each other's."""

    def part_for(self, module: torch.nn.Module) -> "Function":
        if module not in self.parts:
            self.parts[module] = Function(type(module).__name__, self, is_part=True)
        part: Function = self.parts[module]
        return part


class Function:
    def __init__(self, name: str, policy: Policy, is_part: bool = False) -> None:
        self._name, self._policy, self._is_part = name, policy, is_part
        self._versions: tuple[Version, ...] = ()  # The oldest first.
        self._recent: tuple[Version, ...] = ()  # The same, the last one used first.
        self._history = SizeHistory()
        self._credit = _MOST_VERSIONS * _CALLS_PER_CAPTURE
        self._outdated = 0
        self._failures = 0
        self._calls_to_wait = 0
        self._obstacle: Obstacle | None = None
        self._reaches_modules = False
        self._descends = is_part
        self._through_dynamo: Target | None = None
        self._has_warned = is_part
        self._siblings = policy.versions_of_parts.setdefault(name, weakref.WeakSet())

    @_torch.hidden_from_dynamo
    def __call__(self, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (capture := getattr(_this_thread, "capture", None)) is not None:
            capture.enter(target)
            return target(*args, **kwargs)
        if _torch.stance() == "force_eager":
            return target(*args, **kwargs)
        if observer := surroundings.observer():
            self._say_nothing_compiled(observer)
            return target(*args, **kwargs)

        roots = args, kwargs, (target, surroundings.current_settings())
        refuted: list[Version] = []
        # A checkpoint has to get the same version when it runs the call again.
        for version in self._versions if surroundings.has_saved_tensor_hooks() else self._recent:
            found = version.match(roots)
            if found is not None:
                try:
                    result = self._run(version, found, target, args, kwargs)
                except OtherValueError:
                    refuted.append(version)
                    continue
                if self._recent[:1] != (version,):
                    self._set_versions(self._versions, version)
                self._outdated = self._outdated and self._outdated - 1
                self._credit += self._credit < _MOST_VERSIONS * _CALLS_PER_CAPTURE
                return result
        return self._miss(target, roots, refuted)

    def _run(self, version: Version, found: Any, target: Target, args: Any, kwargs: Any) -> Any:
        try:
            return version(found)
        except NeedsEagerError:
            return target(*args, **kwargs)
        except (CheckError, UnsupportedTorchError):
            raise
        except (IndexError, RuntimeError) as error:
            program = version.program
            if program.late_reads:  # It may have run a branch that the Python would not take.
                raise OtherValueError from error
            if program.writes_inputs:
                raise
            fault = str(error)
        # Eager raises it too, and the Python may catch that.
        result = target(*args, **kwargs)
        _fallback.announce(_fallback.Fallback("a call that fails", fault, _fallback.Origin()))
        return result

    def _miss(self, target: Target, roots: Any, refuted: list[Version]) -> Any:
        args, kwargs, _ = roots
        for version in tuple(self._siblings):
            if version not in self._versions and version.match(roots) is not None:
                self._add(version)
                return self(target, args, kwargs)
        if len(refuted) >= _MOST_BRANCHES or sum(v.program.reads_numbers for v in refuted) > 1:
            self._set_versions(tuple(v for v in self._versions if v not in refuted), None)
            self._give_up(Obstacle("the values that it reads from tensors keep changing"), target)
        elif self._calls_to_wait == 0 and self._credit < _CALLS_PER_CAPTURE:
            self._credit = _CALLS_PER_CAPTURE
            self._give_up(Obstacle(f"it keeps changing, lately in {self._change()}"), target)

        # In a backward pass, a checkpoint repeats a call that must have run without a version.
        is_repeat = _torch.current_graph_task_id() >= 0 and surroundings.has_saved_tensor_hooks()
        if self._calls_to_wait > 0 or is_repeat or not _capture_lock.acquire(blocking=False):
            self._calls_to_wait = max(0, self._calls_to_wait - 1)
            return self._call_slowly(target, args, kwargs)
        try:
            return self._capture(target, roots)
        finally:
            _capture_lock.release()

    def _capture(self, target: Target, roots: Any) -> Any:
        args, kwargs, _ = roots
        policy = self._policy
        if _torch.stance() == "fail_on_recompile":
            raise RuntimeError(f"{self._name} has to be captured, for a change in {self._change()}")
        if self._recent:
            self._log(f"is captured again, for a change in {self._change()}")
        self._credit -= _CALLS_PER_CAPTURE
        native_calls = _core.native_call_count()
        # The option `check` replays a tape in eager, which needs plain sizes.
        dynamic = False if policy.settings.check else policy.dynamic
        with compiling(f"graph {totals.graphs + 1}", policy.settings), descent.suspended():
            outcome = None
            if dynamic and not self._versions:
                # Python that has to run as it is should not be left with stand-ins for ints.
                outcome = self._record(target, roots, False, is_trial=True)
            outcome = outcome or self._record(target, roots, dynamic)
            outcome = outcome or self._record(target, roots, False)
        assert outcome is not None
        if isinstance(outcome, Failure):
            self._fail(outcome, target)
            if _core.native_call_count() == native_calls:
                later = (
                    "its submodules one by one" if self._descends else "it through torch.compile"
                )
                cause = f"{self._cause()}. If that recurs, later calls compile {later}"
                self._say_nothing_compiled(cause)
            return outcome.result

        for fixed in outcome.fixed_sizes:
            self._log(f"needs the size {fixed}")
        version = outcome.version
        totals.graphs += 1
        self._add(version)
        self._outdated += outcome.outdates_itself
        found = version.match(roots)
        try:
            if found is None:
                raise OtherValueError
            result = self._run(version, found, target, args, kwargs)
        except OtherValueError:  # Rounding has tipped a comparison, or another thread is at work.
            self._log(f"does not fit its own capture, for a change in {self._change()}")
            return target(*args, **kwargs)
        if self._outdated > _MOST_OUTDATED:
            self._outdated = 0
            self._give_up(Obstacle("each call changes the objects that it reads"), target)
        elif _core.native_call_count() == native_calls:
            self._say_nothing_compiled("it computes nothing that can be compiled")
        return result

    def _record(
        self, target: Target, roots: Any, dynamic: bool | None, is_trial: bool = False
    ) -> Success | Failure | None:
        policy, rest_of_call = self._policy, contextlib.ExitStack()

        def hand_over(obstacle: Obstacle) -> None:
            self._reaches_modules |= capture.reaches_modules()
            is_final = not (obstacle.may_pass or policy.fullgraph)
            if is_final and self._would_descend(obstacle, target):
                _this_thread.capture = None
                rest_of_call.enter_context(descent.into_parts(target, policy.part_for))

        with compiling_for(policy.settings.device):
            capture = Capture(policy.settings, self._history, dynamic, is_trial, hand_over)
        _this_thread.capture = capture
        try:
            with compiling_for(policy.settings.device), rest_of_call:
                return capture.run(target, *roots[:2])
        finally:
            _this_thread.capture = None
            self._reaches_modules |= capture.reaches_modules()
            capture.release()

    def _would_descend(self, obstacle: Obstacle, target: Target) -> bool:
        has_parts = descent.has_parts(target, self._reaches_modules)
        return self._is_part or (has_parts and not obstacle.suits_dynamo)

    def _add(self, version: Version) -> None:
        kept = self._recent[: _MOST_VERSIONS - 1]
        self._set_versions((*(v for v in self._versions if v in kept), version), version)
        self._siblings.add(version)

    def _set_versions(self, versions: tuple[Version, ...], latest: Version | None) -> None:
        recent = dict.fromkeys((latest, *self._recent))
        self._versions, self._recent = versions, tuple(v for v in recent if v and v in versions)

    def _change(self) -> str:
        version = next(iter(self._recent), None)
        if version is None or version.guards.changed_register < 0:
            return "sizes, values or settings"
        return ".".join(map(str, version.paths[version.guards.changed_register]))

    def _fail(self, failure: Failure, target: Target) -> None:
        obstacle = failure.obstacle
        self._give_up(obstacle, target)
        if self._failures == 1 and obstacle.may_pass:
            self._calls_to_wait = 0
        else:
            for module in failure.obstructed_modules:
                part = self._policy.part_for(module)
                part._obstacle, part._calls_to_wait = obstacle, self._calls_to_wait

    def _give_up(self, obstacle: Obstacle, target: Target) -> None:
        self._obstacle = obstacle
        self._calls_to_wait = _CALLS_BEFORE_RETRY * 4**self._failures
        self._failures += 1
        self._descends = self._would_descend(obstacle, target)
        totals.fallbacks["capture"] += 1
        self._log(f"runs its Python at each call, because {self._cause()}")
        if obstacle.operator and not obstacle.suits_dynamo and not self._policy.settings.fallback:
            self._calls_to_wait = 0
            refusal = _fallback.Fallback(obstacle.operator, obstacle.reason, obstacle.origin)
            _fallback.accept([refusal], allowed=False)
        if self._policy.fullgraph:
            self._calls_to_wait = 0
            raise NotImplementedError(
                f"Firesteel cannot capture {self._name} whole, because {self._cause()}"
                f"{obstacle.origin}\nTo run it all the same, leave out fullgraph=True."
            )

    def _cause(self) -> str:
        obstacle = self._obstacle
        assert obstacle is not None
        return f"of {obstacle.operator}: {obstacle}" if obstacle.operator else str(obstacle)

    def _call_slowly(self, target: Target, args: Any, kwargs: Any) -> Any:
        # A checkpoint must see the same operators when it repeats a call, whatever we know by then.
        if self._obstacle is None or surroundings.has_saved_tensor_hooks():
            with descent.suspended():
                return target(*args, **kwargs)
        native_calls = _core.native_call_count()
        if self._descends:
            with descent.into_parts(target, self._policy.part_for):
                result = target(*args, **kwargs)
        else:
            result = self._call_through_dynamo(target, args, kwargs)
        if _core.native_call_count() == native_calls:
            self._say_nothing_compiled(self._cause())
        return result

    def _call_through_dynamo(self, target: Target, args: Any, kwargs: Any) -> Any:
        if self._through_dynamo is None:
            policy = self._policy
            self._through_dynamo = torch.compile(
                target,
                backend="firesteel",
                options=policy.options,
                dynamic=policy.dynamic,
            )
        # By default Dynamo misses a hook that is added later, and draws other numbers than NumPy.
        with _torch.dynamo_config_patch(skip_nnmodule_hook_guards=False, trace_numpy=False):
            return self._through_dynamo(*args, **kwargs)

    def _say_nothing_compiled(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"Firesteel compiled nothing of a call of {self._name}, because {cause}"
            warnings.warn(message, stacklevel=1)

    def _log(self, message: str) -> None:
        if "route" in self._policy.settings.log_topics:
            print(f"firesteel: {self._name} {message}", file=sys.stderr)
