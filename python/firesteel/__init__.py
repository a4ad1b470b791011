"""Firesteel compiles PyTorch models to native code: torch.compile(model, backend="firesteel")."""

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
