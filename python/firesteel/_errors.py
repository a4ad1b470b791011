"""Firesteel's own exceptions."""


class CheckError(RuntimeError):
    """With the option `check`: compiled code does not give what eager PyTorch gives."""

    operator: str
    """The first that differs, such as "aten.tanh.default"."""
    source: str
    """Its place, such as "model.py:12 in encoder.0"."""

    def __init__(self, message: str, operator: str = "", source: str = "") -> None:
        super().__init__(message)
        self.operator, self.source = operator, source


class UnsupportedTorchError(ImportError):
    """The installed PyTorch is too old, or lacks a private interface that Firesteel uses."""
