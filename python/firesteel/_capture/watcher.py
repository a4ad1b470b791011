"""A profile hook that tells the State what code runs, and notices what no guard could cover."""

import builtins
import dis
import importlib.util
import inspect
import logging
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from firesteel import _torch
from firesteel._capture import objects, purity
from firesteel._capture.built_ins import ORIGINALS, STAND_INS
from firesteel._capture.obstacle import ObstacleError
from firesteel._capture.state import State

_PLAIN_TYPES = frozenset({dict, list, set, str, tuple, frozenset, int, float})
_IMPORT = dis.opmap["IMPORT_NAME"]
_ATTRIBUTE_HOOKS = ("__getattr__", "__setattr__", "__delattr__")
# Code with one of these names may get at attributes that it does not name.
_BY_ANY_NAME = frozenset({"__dict__", "attrgetter", "methodcaller"})
_BY_STRING = frozenset({"__getattribute__", *_ATTRIBUTE_HOOKS, *_BY_ANY_NAME})
_COPIERS = frozenset({"__reduce__", "__reduce_ex__", "__getstate__"})
_MODULE_PLUMBING = frozenset(
    id(getattr(torch.nn.Module, name).__code__) for name in _ATTRIBUTE_HOOKS
)
_MODULE_CALL = _torch.call_module.__code__
_MAKE_LOG_RECORD = logging.Logger.makeRecord.__code__
_INFERENCE_STEPS = {
    id(torch.inference_mode.__enter__.__code__): 1,
    id(torch.inference_mode.__exit__.__code__): -1,
}
# While these run, PyTorch's modes may be half way on or off.
_MIDWAY = ("contextlib", "torch.autograd.grad_mode", "torch.overrides")
_CHECKPOINTS = "torch.utils.checkpoint"
# They find what is always the same for the same object.
_LOOKUPS = frozenset({("inspect", "signature"), *_torch.LOOKUPS})
# They load, note or say something once. A message that is really logged is an obstacle.
_UNWATCHED_PACKAGES = frozenset(
    {"_frozen_importlib", "_py_warnings", "copyreg", "importlib", "logging", "warnings"}
)

Handler = Callable[[types.FrameType], None]


class Watcher:
    def __init__(self, state: State, obstruct: Callable[[ObstacleError, Any], None]) -> None:
        """`obstruct` is given the cause and the frame."""
        self.modules: list[torch.nn.Module] = []
        """Those that are being called, the outermost first."""
        self.queries: dict[Callable[[], object], None] = {}
        """The functions through which the code has asked for PyTorch's settings."""
        self.awaited: object = None
        """One of PyTorch's functions that has been called and has not yet reached the recording."""
        self.muted: types.FrameType | None = None
        """Nothing that happens inside this frame will happen at a later call."""
        self.outermost: types.FrameType | None = None
        """The frame that makes the call."""
        self.tests_for_int = False
        """Whether code has run that could tell a stand-in for an int from a real one."""
        self.withdraw: Callable[[], bool] = lambda: True
        """Takes the modes off PyTorch's stacks, and says whether it could."""
        self.begin_checkpoint: Callable[[], Callable[[], None]]
        """Gives the function to call at its end."""
        self._checkpoint_ends: list[Callable[[], None]] = []
        self._has_given_up = self._is_memoized = False
        self._inference_depth = 0
        self._state = state
        self._obstruct = obstruct
        self._on_entry: dict[tuple[int, int], Handler | None] = {}
        self._on_return: dict[int, Handler] = {}
        self._own_code: set[int] = set()
        self._kept: list[object] = []  # So that their identities stay theirs.
        self._harmless = {id(sys.setprofile)}

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        previous: Any = sys.getprofile()
        self._state.read_globals(vars(builtins), STAND_INS)
        self.outermost = inspect.currentframe()
        vars(builtins).update(STAND_INS)
        sys.setprofile(self.notice)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(None)
            vars(builtins).update(ORIGINALS)
            self.outermost = None
            if hasattr(previous, "enable"):  # cProfile's hook is not a Python function.
                previous.enable()
            else:
                sys.setprofile(previous)

    def give_up(self) -> None:
        """From now on it only waits for a moment at which the modes can go."""
        self._has_given_up, self.muted = True, None
        vars(builtins).update(ORIGINALS)

    def notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and id(frame.f_code) in _INFERENCE_STEPS:
            self._inference_depth += _INFERENCE_STEPS[id(frame.f_code)]
        try:
            if self._has_given_up:
                pass
            elif self.muted is not None:
                self._notice_while_muted(frame, event, argument)
            elif event == "call":
                key = id(frame.f_code), id(frame.f_globals)
                if key not in self._on_entry:
                    self._on_entry[key] = self._meet(frame)
                if handler := self._on_entry[key]:
                    handler(frame)
            elif event == "return":
                if handler := self._on_return.get(id(frame.f_code)):
                    handler(frame)
            elif event == "c_call":
                if id(argument) not in self._harmless:
                    self._judge(argument, frame)
            elif argument is self.awaited:
                raise ObstacleError(f"it calls {_name_of(argument)}", suits_dynamo=True)
        except ObstacleError as error:
            self._obstruct(error, frame)
        # On leaving inference mode, PyTorch would turn a mode's dispatch key on again.
        may_withdraw = self._has_given_up and self._inference_depth == 0
        if may_withdraw and frame.f_globals.get("__name__") not in _MIDWAY and self.withdraw():
            sys.setprofile(None)

    def _meet(self, frame: types.FrameType) -> Handler | None:
        """Follows the names of code that runs for the first time. Says what to do at each entry."""
        code, namespace = frame.f_code, frame.f_globals
        self._kept += code, namespace
        module = str(namespace.get("__name__"))
        if module.partition(".")[0] == "firesteel":
            self._own_code.add(id(code))
            return {"by_name": self._note_name, "as_a_whole": self._note_whole}.get(code.co_name)
        is_lookup = (module, code.co_name) in _LOOKUPS
        if is_lookup or module.partition(".")[0] in _UNWATCHED_PACKAGES:
            return self._mute
        if module == _CHECKPOINTS and code.co_flags & inspect.CO_GENERATOR:
            return self._mute  # It sets up the second run, which is now the compiler's matter.
        if module == _CHECKPOINTS and code.co_name == "checkpoint":
            self._follow(frame)
            self._on_return[id(code)] = lambda _: self._checkpoint_ends.pop()()
            return self._enter_checkpoint
        if id(code) in self._state.memoized_code:
            return self._enter_memoized
        return self._follow(frame)

    def _follow(self, frame: types.FrameType) -> Handler | None:
        code, state = frame.f_code, self._state
        state.enter(code, frame.f_globals)
        state.read_globals(frame.f_builtins, code.co_names)
        if _IMPORT in code.co_code[::2]:
            for module in _importable_modules(code, frame.f_globals):
                state.reach_module(module, code.co_names)
        if "modules" in code.co_names and "sys" in code.co_names:
            self._require_library(frame, "reads sys.modules")
        self.tests_for_int |= _tests_for_int(code) and not objects.is_platform_code(frame.f_globals)
        if code is _MODULE_CALL:
            self._on_return[id(code)] = lambda _: self.modules.__delitem__(-1)
            return lambda frame: self.modules.append(frame.f_locals["self"])
        if id(code) in _MODULE_PLUMBING:
            return None
        if not _BY_STRING.isdisjoint(code.co_names):
            state.add_names(_names_among(code.co_consts))
            self._on_return[id(code)] = self._note_locals
            return self._note_locals
        return None

    def _note_locals(self, frame: types.FrameType) -> None:
        """For code that gets at attributes in ways that its names do not show."""
        names, values = frame.f_code.co_names, list(frame.f_locals.values())
        self._state.add_names(_names_among(values))
        if not _BY_ANY_NAME.isdisjoint(names):
            for value in (*values, *map(frame.f_globals.get, names)):
                self._state.open(value, through=names)

    def _note_name(self, frame: types.FrameType) -> None:
        owner, name = frame.f_locals["owner"], frame.f_locals["name"]
        if type(name) is str:
            self._state.add_names((name,))
            if isinstance(owner, types.ModuleType):
                self._state.read_globals(vars(owner), (name,))
            if name == "__dict__":
                self._state.open(owner)

    def _note_whole(self, frame: types.FrameType) -> None:
        for owner in frame.f_locals["owners"]:
            if isinstance(owner, types.ModuleType) and frame.f_back is not None:
                self._require_library(frame.f_back, "reads a module as a whole")
            self._state.open(owner)

    def _enter_checkpoint(self, frame: types.FrameType) -> None:
        given = frame.f_locals
        is_plain = given["context_fn"] is frame.f_globals["noop_context_fn"]
        if torch.is_grad_enabled() and not (is_plain and given["use_reentrant"] is False):
            raise ObstacleError("it makes a reentrant or selective checkpoint", suits_dynamo=True)
        self._checkpoint_ends.append(self.begin_checkpoint())

    def _mute(self, frame: types.FrameType, is_memoized: bool = False) -> None:
        self.muted, self._is_memoized = frame, is_memoized
        vars(builtins).update(ORIGINALS)  # A module that is loaded may keep what it finds there.

    def _enter_memoized(self, frame: types.FrameType) -> None:
        """A later call finds the result in the cache, unless an argument is a new object."""
        code = frame.f_code
        arguments = [v for name, v in frame.f_locals.items() if name not in code.co_freevars]
        objects_given = [leaf for leaf in _torch.tree_leaves(arguments) if _has_identity(leaf)]
        nodes = self._state.nodes
        if all(id(leaf) in nodes and not torch.is_tensor(leaf) for leaf in objects_given):
            for leaf in objects_given:
                self._state.pin(leaf)
            self._mute(frame, is_memoized=True)
        else:
            self._follow(frame)

    def _notice_while_muted(self, frame: types.FrameType, event: str, result: Any) -> None:
        muted = self.muted
        assert muted is not None
        if event == "return" and frame is muted:
            self.muted = None
            vars(builtins).update(STAND_INS)
            if self._is_memoized:
                self._state.pin(result)
            elif isinstance(result, types.ModuleType):
                self._state.reach_module(result, frame.f_back.f_code.co_names)  # type: ignore[union-attr]
            elif muted.f_code.co_name == "getLogger":
                self._state.pin(result)
        elif frame.f_code is _MAKE_LOG_RECORD and muted.f_globals is vars(logging):
            raise ObstacleError("it writes to a log", may_pass=True)

    def _judge(self, function: Any, frame: types.FrameType) -> None:
        owner, name = function.__self__, function.__name__
        is_ours = id(frame.f_code) in self._own_code
        if type(owner) in _PLAIN_TYPES or is_ours:
            return
        if name in _COPIERS:
            self._state.open(owner)
            self._state.add_names(_COPIERS)
        elif purity.home_of(function).partition(".")[0] == "torch":
            self._judge_torch_function(function, frame)
        elif name in purity.REFLECTIVE_NAMES or (ORIGINALS.get(name) is function and name != "len"):
            self._require_library(frame, f"calls {name}")
        elif not purity.is_pure(function):
            in_library = objects.is_installed(frame.f_globals)
            raise ObstacleError(f"it calls {_name_of(function)}", may_pass=in_library)
        elif isinstance(owner, types.ModuleType):
            self._harmless.add(id(function))

    def _judge_torch_function(self, function: Any, frame: types.FrameType) -> None:
        owner, name = function.__self__, function.__name__
        if isinstance(owner, torch.Tensor):
            self.awaited = function
        elif isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            if torch.is_grad_enabled():
                raise ObstacleError(f"{owner.__name__} has its own derivative", suits_dynamo=True)
        elif purity.is_torch_query(name):
            self.queries[function] = None
        elif name in _torch.frame_evaluator_setters:
            if frame.f_code.co_name not in _torch.DISABLING_FRAMES:
                raise ObstacleError("it calls a result of torch.compile", suits_dynamo=True)
        elif not purity.is_torch_bookkeeping(name):
            self.awaited = function

    def _require_library(self, frame: types.FrameType, deed: str) -> None:
        if not objects.is_installed(frame.f_globals):
            raise ObstacleError(f"it {deed}")


def _tests_for_int(code: types.CodeType) -> bool:
    """Whether a line names both, as `type(x) is int` does."""
    if not {"type", "int"} <= set(code.co_names):
        return False
    loads = [step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    lines = [
        {step.positions and step.positions.lineno for step in loads if step.argval == name}
        for name in ("type", "int")
    ]
    return not lines[0].isdisjoint(lines[1])


def _names_among(values: Iterable[object]) -> list[str]:
    return [name for value in values if type(value) is str for name in value.split(".")]


def _has_identity(value: object) -> bool:
    return not (
        objects.is_constant(value) or isinstance(value, type) or objects.is_inert(type(value))
    )


def _importable_modules(code: types.CodeType, namespace: dict[str, Any]) -> list[types.ModuleType]:
    """The loaded modules that the import statements of `code` may give."""
    package = namespace.get("__package__") or ""
    levels = range(1, package.count(".") + 2) if package else ()
    names = [*code.co_names, *(name.partition(".")[0] for name in code.co_names)]
    names += [
        importlib.util.resolve_name("." * level + name, package)
        for level in levels
        for name in code.co_names
    ]
    return [module for module in map(sys.modules.get, names) if module is not None]


def _name_of(function: Any) -> str:
    if function.__module__ in (None, "builtins"):
        return str(function.__qualname__)
    return f"{function.__module__}.{function.__name__}"
