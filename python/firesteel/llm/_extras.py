"""Tokens need no package beside Firesteel. Text, serving and exporting each import theirs late."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def from_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around imports: if a package is missing, says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "firesteel").partition(".")[0]
        if package == "firesteel":
            raise
        advice = f"{purpose} needs the package {package}. Run: pip install 'firesteel[{extra}]'"
        raise ModuleNotFoundError(advice, name=package) from None
