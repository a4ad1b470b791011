"""Polynomials that are sure to bound a PyTorch function. docs/bounds.md is the manual."""

from firesteel.bounds._safe_rate import SafeRate
from firesteel.bounds._taylor import TaylorBounds, taylor_bounds

__all__ = ["SafeRate", "TaylorBounds", "taylor_bounds"]
