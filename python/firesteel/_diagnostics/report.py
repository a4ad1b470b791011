"""What the compiler made of a model, and where its time goes. Importing this imports no torch."""

import functools
import html
import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from firesteel import _core


class Notice(NamedTuple):
    """A graph break or a fallback."""

    what: str
    source: str


class Operator(NamedTuple):
    name: str
    source: str


class Stop(NamedTuple):
    """Why a kernel's result goes to memory."""

    reader: int | None
    """The position of the kernel that reads it, or None for the caller."""
    reason: str


@dataclass(frozen=True)
class Kernel:
    """One step of a compiled graph. Its time, flops and bytes are sums over a call of the model."""

    name: str
    source: str
    """Such as "resnet.py:146 in layer1.0.conv1"."""
    operators: tuple[Operator, ...]
    stops: tuple[Stop, ...]
    schedule: str
    """Its strategy and settings, such as "columns lanes=16 vectors=4 task=8192"."""
    runs: int
    seconds: float
    flops: float
    bytes: float
    share_of_limit: float
    bound: str
    """What sets that limit: "compute", "cache" or "memory"."""
    is_vectorised: bool
    tasks: int
    """How many independent pieces the threads share in one run."""
    work: int
    """Roughly how many vector instructions those take together."""
    most_threads: int
    """How many threads they can keep busy."""


class Report:
    """`firesteel.explain` makes one. `str` gives its summary, and a notebook shows its page."""

    def __init__(self, made: _core.Report, /) -> None:
        self._made = made
        facts = json.loads(made.json())
        self.threads: int = facts["threads"]
        self.graphs: int = facts["graphs"]
        self.graph_breaks = tuple(Notice(**notice) for notice in facts["graph_breaks"])
        self.fallbacks = tuple(Notice(**notice) for notice in facts["fallbacks"])
        self.operators: int = facts["operators"]
        self.vectorised_share: float = facts["vectorised_share"]
        self.arena_bytes: int = facts["arena_bytes"]
        self.stage_seconds: dict[str, float] = facts["stage_seconds"]
        self.call_seconds: float = facts["call_seconds"]
        self.kernel_seconds: float = facts["kernel_seconds"]
        self.peak_flops_per_second: float = facts["peak_flops_per_second"]
        self.memory_bytes_per_second: float = facts["memory_bytes_per_second"]
        self.kernels = tuple(_kernel(**kernel) for kernel in facts["kernels"])

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no network. A failure leaves an existing file as it was."""
        _core.replace_file(os.fsencode(path), self._page)

    def __str__(self) -> str:
        return self._made.summary().rstrip("\n")

    def __repr__(self) -> str:
        return f"<firesteel.Report: {len(self.kernels)} kernels, {self.call_seconds * 1e3:.3f} ms>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's style and script apart from the notebook's.
        return (
            '<iframe title="Firesteel report" sandbox="allow-scripts" width="100%" height="900" '
            f'style="border: 0" srcdoc="{html.escape(self._page)}"></iframe>'
        )

    @functools.cached_property
    def _page(self) -> str:
        return self._made.page()


def explain(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    options: Mapping[str, object] | None = None,
    dynamic: bool | None = False,
    runs: int | None = None,
    quiet: bool = False,
    inside: str | Sequence[str] = (),
    **keywords: Any,
) -> Report:
    """Compiles `model(*inputs, **keywords)`, times its kernels and prints a summary.

    `options` and `dynamic` are torch.compile's. The model is called many times, in the present
    gradient mode: `runs` times with timers and as often without, or for about two seconds.
    `inside` names the products that the page shows with their values, such as "encoder.layer.0".
    """
    if not callable(model):
        raise TypeError(
            f"explain takes a module or a function, not a {type(model).__name__}. "
            "For an exported file, run `firesteel explain model.pt2`"
        )
    if runs is not None and not 1 <= operator.index(runs) <= 1_000_000:
        raise ValueError(f"runs must be from 1 to 1000000, or None, not {runs}")
    choices = [inside] if isinstance(inside, str) else inside
    if not isinstance(choices, Sequence) or not all(isinstance(own, str) for own in choices):
        raise TypeError(f'inside takes names such as "encoder.layer.0", or "all", not {inside!r}')
    from firesteel._diagnostics.observe import observe

    report = Report(observe(model, inputs, keywords, options, dynamic, runs or 0, list(choices)))
    if not quiet:
        print(report)
    return report


def _kernel(operators: list[Any], stops: list[Any], **facts: Any) -> Kernel:
    return Kernel(
        operators=tuple(Operator(**given) for given in operators),
        stops=tuple(Stop(**given) for given in stops),
        **facts,
    )
