"""Firesteel compiles PyTorch models to native code: torch.compile(model, backend="firesteel")."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from firesteel._accelerate import register_with_accelerate
from firesteel._compile import compile
from firesteel._diagnostics.report import Kernel, Report, explain
from firesteel._errors import CheckError, UnsupportedTorchError
from firesteel._program import Port, Program, load
from firesteel._statistics import Statistics, statistics

__all__ = [
    "CheckError",
    "Kernel",
    "Port",
    "Program",
    "Report",
    "Statistics",
    "UnsupportedTorchError",
    "compile",
    "explain",
    "load",
    "register_with_accelerate",
    "statistics",
]

# They are imported on first use, as some need PyTorch.
_SUBPACKAGES = ("bounds", "ctc", "llm")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        if name not in _SUBPACKAGES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
