"""Firesteel compiles PyTorch models to native code: torch.compile(model, backend="firesteel")."""

from firesteel._program import Port, Program, load
from firesteel._statistics import Statistics, statistics

__all__ = ["Port", "Program", "Statistics", "load", "statistics"]
