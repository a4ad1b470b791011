"""Firesteel compiles PyTorch models to native code: torch.compile(model, backend="firesteel")."""

from firesteel._statistics import Statistics, statistics

__all__ = ["Statistics", "statistics"]
