"""Which native functions give a result that their arguments alone decide, and do nothing else."""

import re
import types
from typing import Any

from firesteel import _torch
from firesteel._capture.objects import native_base

_PURE_MODULES = frozenset(
    {
        *("_abc", "_bisect", "_codecs", "_collections", "_contextvars", "_functools", "_heapq"),
        *("_json", "_operator", "_sre", "_string", "_struct", "_typing", "_warnings", "_weakref"),
        *("builtins", "cmath", "collections", "decimal", "functools", "itertools", "math", "numpy"),
        *("re", "types", "typing", "unicodedata", "weakref"),
    }
)
_IMPURE_NAMES = frozenset(
    {"breakpoint", "dump", "fromfile", "input", "open", "print", "tofile", "cache_clear"}
)
_PURE_FUNCTIONS = frozenset(
    {
        *("_thread.__exit__", "_thread.__enter__", "_thread.acquire", "_thread.release"),
        *("posix.fspath", "sys.exc_info", "sys.exception", "sys.getrecursionlimit", "sys.intern"),
    }
)
# Libraries use these for their own bookkeeping. In the user's code they can reach anything.
REFLECTIVE_NAMES = frozenset({"_getframe", "compile", "eval", "exec", "globals", "id"})

_TORCH_QUERY = re.compile(
    r"_*((accelerator|cuda|jit|mps|mtia|xpu)_)?(are|check|current|get|has|infer|is|len|parse|peek)[_A-Z]"
)
# Each lasts for a `with` block. That the call leaves them as it found them is checked afterwards.
_TORCH_SWITCH = re.compile(
    r"_?set_(grad_enabled|autocast_|sdp_)|(clear_)?autocast_|__e(nter|xit)__"
)
_TORCH_HELPERS = frozenset({"from_numpy", "numel", *_torch.BOOKKEEPING_FUNCTIONS})


def home_of(function: Any) -> str:
    """The module that defines a native function, or the type of a native method."""
    owner = function.__self__
    if isinstance(owner, types.ModuleType):
        return owner.__name__
    if isinstance(owner, type) and function.__name__ in vars(type):
        return "builtins"
    if owner is not None and not function.__module__:
        return native_base(owner if isinstance(owner, type) else type(owner)).__module__
    return str(function.__module__ or "builtins")


def is_pure(function: Any) -> bool:
    home, name = home_of(function), function.__name__
    if f"{home}.{name}" in _PURE_FUNCTIONS:
        return True
    if name in _IMPURE_NAMES or name in REFLECTIVE_NAMES or home.startswith("numpy.random"):
        return False
    return home.partition(".")[0] in _PURE_MODULES


def is_torch_query(name: str) -> bool:
    """Whether it only reads one of PyTorch's settings, or something of its arguments."""
    return _TORCH_QUERY.match(name) is not None or name.endswith("_is_available")


def is_torch_bookkeeping(name: str) -> bool:
    return name in _TORCH_HELPERS or _TORCH_SWITCH.match(name) is not None
