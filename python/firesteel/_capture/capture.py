"""Runs the Python once, for real, and makes a Version of what it did."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from firesteel import _torch
from firesteel._capture import effects, surroundings
from firesteel._capture.functions import Functions
from firesteel._capture.guards import write_guards
from firesteel._capture.objects import is_constant
from firesteel._capture.obstacle import Obstacle, ObstacleError
from firesteel._capture.operators import Operators
from firesteel._capture.recording import Recording
from firesteel._capture.session import Session
from firesteel._capture.sizes import SizeHistory, Sizes
from firesteel._capture.state import Facet, State, numpy_random_state
from firesteel._capture.version import Version, compile_program
from firesteel._settings import Settings
from firesteel._statistics import timed_stage


@dataclass
class Failure:
    """The call has run as in eager, and that stands."""

    result: Any
    obstacle: Obstacle
    obstructed_modules: list[torch.nn.Module]


@dataclass
class Success:
    """The call has been undone, so that the version can make it."""

    version: Version
    outdates_itself: bool
    """It has changed objects other than its arguments in a way that its guards will notice."""
    fixed_sizes: list[str]
    """For the log: those that began as symbols, and where each became a constant."""


class Capture:
    def __init__(
        self,
        settings: Settings,
        history: SizeHistory,
        dynamic: bool | None,
        is_trial: bool,
        hand_over: Callable[[Obstacle], None],
    ) -> None:
        """A trial only finds out whether there is an obstacle.

        `hand_over` is called if the capture steps aside while the Python has yet to finish.
        """
        self._is_trial, self._hand_over = is_trial, hand_over
        self._settings, self._history, self._dynamic = settings, history, dynamic
        self._sizes = Sizes(self._log_fixed_size, lends_found=dynamic is not False)
        self._state = State(self._trace_integer)
        self._recording = Recording(self._state, self._sizes, history, dynamic)
        self._session = Session(self._state, self._sizes)
        self._fixed_sizes: list[str] = []
        self._saved: list[torch.Tensor] = []

    def run(self, target: Callable[..., Any], args: Any, kwargs: Any) -> Success | Failure | None:
        """What the Python raises, this raises.

        None says that the call has been undone, after a trial or because it needs fixed sizes.
        """
        before = surroundings.current_settings()
        arguments = [*args], {**kwargs}
        state, session = self._state, self._session
        try:
            roots = [
                state.add_root(arguments[0], "args", is_argument=True),
                state.add_root(arguments[1], "kwargs", is_argument=True),
                state.add_root([target, before], "self", is_argument=False),
            ]
            state.pin(torch.Tensor)
        except ObstacleError as error:
            effects.undo([], state)
            session.obstruct(error)
            self._hand_over(error.obstacle)
            return self._failure(target(*args, **kwargs))
        try:
            with timed_stage("trace"):
                result = self._watch(target, *arguments)
            misled = session.watcher.tests_for_int and self._can_do_without_symbols()
        except BaseException as error:
            misled = isinstance(error, Exception) and self._can_do_without_symbols()
            if not misled:
                self._leave(None)
                raise
        if misled:  # Or so it may have been, by a stand-in for an int.
            self._undo(effects.changed_facets(state))
            return None

        if session.obstacle is None:
            try:
                if surroundings.current_settings() != before:
                    raise ObstacleError("it changes PyTorch's settings", suits_dynamo=True)
                return self._compile(roots, result)
            except ObstacleError as error:
                session.obstruct(error)
            except BaseException:
                self._leave(result)
                raise
        return self._failure(self._leave(result))

    def reaches_modules(self) -> bool:
        return any(node.in_module for node in self._state.nodes.values())

    def release(self) -> None:
        """Its parts refer to each other, and would hold the call's tensors until a collection."""
        vars(self._state).clear()
        vars(self._recording).clear()
        self._saved.clear()

    def enter(self, target: Callable[..., Any]) -> None:
        """The call goes on in `target`, which our own wrapper has hidden."""
        if self._session.is_recording:
            self._session.unwatched(self._pin, target)

    def _pin(self, target: Callable[..., Any]) -> None:
        try:
            self._state.pin(target)
        except ObstacleError as error:
            self._session.obstruct(error)

    def _log_fixed_size(self, size: int) -> None:
        if "route" in self._settings.log_topics:
            origin = self._session.unwatched(self._session.origin)
            self._fixed_sizes.append(f"{size} at {origin.brief}")

    def _trace_integer(self, path: tuple[Any, ...], value: int) -> Any:
        if self._dynamic is False or not self._history.changes(path, [value])[0]:
            return value
        symbol = self._sizes.symbol_for(value)
        return value if symbol.is_constant else self._sizes.for_python(symbol)

    def _watch(self, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        operators = Operators(self._recording, self._session)
        functions = Functions(self._recording, operators, self._session)
        dispatching, overriding = contextlib.ExitStack(), contextlib.ExitStack()

        def withdraw() -> bool:
            """Dynamo, for one, would trace them. Stand-ins for ints still need `functions`."""
            if _torch.dispatch_modes() != [operators] or _torch.function_modes() != [functions]:
                return False
            dispatching.close()
            if not self._sizes.has_stand_ins:
                overriding.close()
                assert self._session.obstacle is not None
                self._hand_over(self._session.obstacle)
            return True

        self._session.watcher.withdraw = withdraw
        self._session.watcher.begin_checkpoint = self._recording.begin_checkpoint
        torch.clear_autocast_cache()  # What it holds has no slot.
        try:
            with self._keeping_saved_tensors(), dispatching, overriding:
                dispatching.enter_context(operators)
                overriding.enter_context(functions)
                return self._session.watcher.call(target, args, kwargs)
        finally:
            self._sizes.is_open = False
            torch.clear_autocast_cache()

    @contextlib.contextmanager
    def _keeping_saved_tensors(self) -> Iterator[None]:
        """A checkpoint counts what is saved, and must not count a run that is undone."""
        if not surroundings.has_saved_tensor_hooks():
            yield
            return

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            return self._session.unwatched(self._keep, tensor)  # type: ignore[no-any-return]

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept):
            yield

    def _keep(self, tensor: torch.Tensor) -> torch.Tensor:
        with _torch.DisableFunctionModes(), _torch.disable_current_modes():
            self._saved.append(tensor.detach())
        return self._saved[-1]

    def _compile(self, roots: Any, result: Any) -> Success | None:
        state, recording = self._state, self._recording
        with timed_stage("guard"):
            if state.numpy_random_state not in (
                None,
                state.numpy_random_state and numpy_random_state(),
            ):
                raise ObstacleError("it draws NumPy's random numbers")
            recording.check_literals()
            changed = effects.changed_facets(state)
            effects.require_repeatable(changed)
            collected = [given.node for given in recording.inputs]
            rebuilder = effects.Rebuilder(state, recording, collected)
            rebuild = rebuilder.write(changed, result)
            outdates_itself = any(map(_is_outdated, changed))
        if self._is_trial:
            self._undo(changed)
            return None
        if self._settings.check:  # It replays the tape in eager, which needs plain sizes.
            self._sizes.fix_all()
        program = compile_program(
            recording, rebuilder.outputs, rebuilder.counts, len(collected), self._settings
        )
        with timed_stage("guard"):
            self._undo(changed)
            state.finish()
            guards, paths = write_guards(state, recording, roots, collected, changed)
            queries = _answers(self._session.watcher.queries)
        version = Version(guards, paths, program, rebuild, len(self._sizes.symbols), queries)
        return Success(version, outdates_itself, self._fixed_sizes)

    def _can_do_without_symbols(self) -> bool:
        """Whether it has used symbols, and can be undone."""
        if not self._sizes.has_stand_ins or self._session.obstacle is not None:
            return False
        try:
            effects.require_repeatable(effects.changed_facets(self._state))
        except ObstacleError:
            return False
        return True

    def _undo(self, changed: list[Facet]) -> None:
        effects.undo(changed, self._state)
        self._recording.roll_back()

    def _leave(self, result: Any) -> Any:
        """Makes the run look as if nothing had watched it."""
        if hooks := _torch.saved_tensor_hooks(False):
            for tensor in self._saved:
                hooks[0](tensor)
        if not self._sizes.has_stand_ins:
            return result
        return effects.remove_stand_ins(effects.changed_facets(self._state), self._state, result)

    def _failure(self, result: Any) -> Failure:
        session = self._session
        assert session.obstacle is not None
        return Failure(result, session.obstacle, session.obstructed_modules)


def _is_outdated(facet: Facet) -> bool:
    """Whether, apart from the arguments, more has changed than which tensors are held."""
    owner = facet.owner
    if owner.is_argument and not owner.in_module:
        return False
    holder, before = facet.holder, facet.before
    if not isinstance(before, dict) or len(before) != len(holder):
        return True
    pairs = [(old, holder.get(key)) for key, old in before.items() if holder.get(key) is not old]
    return not all(torch.is_tensor(old) and torch.is_tensor(new) for old, new in pairs)


def _answers(queries: Any) -> list[tuple[Callable[[], object], object]]:
    """Of those that take no arguments. The others ask about their arguments."""
    answers = []
    for query in queries:
        with contextlib.suppress(TypeError, RuntimeError):
            if is_constant(answer := query()):
                answers.append((query, answer))
    return answers
