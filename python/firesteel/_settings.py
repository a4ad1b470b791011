"""What one graph is compiled with. src/compiler/options.cpp reads the options themselves."""

import os
from collections.abc import Callable, Mapping

from firesteel import _core


class Settings(_core.Options):
    def __init__(
        self,
        options: _core.Options,
        observer: Callable[..., object] | None = None,
        gpu: int | None = None,
    ) -> None:
        super().__init__(options)
        self.log_topics = frozenset(os.environ.get("FIRESTEEL_LOG", "").replace(" ", "").split(","))
        self.observer = observer
        """For a report: is given each compiled graph and its native call, and wraps the call."""
        self.gpu = gpu
        """The index of the device, once the settings are those of one graph on a GPU."""


def read_settings(mode: object, options: Mapping[str, object] | None) -> Settings:
    named = {"mode": mode, **(options or {})}
    return Settings(_core.read_options(named).with_environment())
