"""What the parts of one capture share: where the program is, and whether it can still succeed."""

import dataclasses
import inspect
import itertools
import linecache
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from firesteel import _torch
from firesteel._capture.obstacle import Obstacle, ObstacleError
from firesteel._capture.sizes import Sizes
from firesteel._capture.state import State
from firesteel._capture.watcher import Watcher
from firesteel._fallback import Origin

_CHILDREN = _torch.MODULE_REGISTRIES[-1]
_NOT_THE_USERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
_DISTRIBUTED = os.path.join(os.path.dirname(torch.__file__), "distributed", "")


class Session:
    def __init__(self, state: State, sizes: Sizes) -> None:
        self.obstacle: Obstacle | None = None
        self.obstructed_modules: list[torch.nn.Module] = []
        """Those that were being called when the obstacle came."""
        self.watcher = Watcher(state, self.obstruct)
        self._state, self._sizes = state, sizes
        self._origins: dict[Any, Origin] = {}

    @property
    def is_recording(self) -> bool:
        return self.obstacle is None and self.watcher.muted is None

    def obstruct(self, error: ObstacleError, frame: types.FrameType | None = None) -> None:
        """From here on the call runs as in eager, and nothing is noted."""
        if self.obstacle is None:
            suits_dynamo = error.obstacle.suits_dynamo or self._is_communicating(frame)
            self.obstacle = dataclasses.replace(
                error.obstacle, origin=self.origin(frame), suits_dynamo=suits_dynamo
            )
            self.obstructed_modules = list(self.watcher.modules)
            self._sizes.is_open = False
            self.watcher.give_up()

    def unwatched(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls our own code, whose many calls would each cost a visit to the profile hook."""
        hook = sys.getprofile()
        sys.setprofile(None)
        try:
            return function(*args)
        finally:
            sys.setprofile(hook)

    def origin(self, frame: types.FrameType | None = None) -> Origin:
        frame = frame or inspect.currentframe()
        while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            frame = None if frame is self.watcher.outermost else frame.f_back
        path, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        module = id(self.watcher.modules[-1]) if self.watcher.modules else None
        if (path, line, module) not in self._origins:
            code = linecache.getline(path, line).strip()
            self._origins[path, line, module] = Origin(path, line, code, self._path_of(module))
        return self._origins[path, line, module]

    def _is_communicating(self, frame: types.FrameType | None) -> bool:
        """Whether the user's code has called torch.distributed, whose collectives Dynamo traces."""
        frame = frame or inspect.currentframe()
        while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            if frame.f_code.co_filename.startswith(_DISTRIBUTED):
                return True
            frame = None if frame is self.watcher.outermost else frame.f_back
        return False

    def _path_of(self, module: int | None) -> str:
        """Such as "encoder.0.attention"."""
        node = self._state.nodes.get(module or 0)
        keys = node.path if node is not None else ()
        pairs = itertools.pairwise(keys)
        return ".".join(str(key) for before, key in pairs if before == _CHILDREN)
