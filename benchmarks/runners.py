"""The ways to run a workload, each checked against eager and against silently not compiling."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import counters

from benchmarks.peers import ENGINES, Call, Forms
from benchmarks.workload import TOLERANCE, Workload, relative_error

EAGER = "eager"
INDUCTOR_FROZEN = "inductor_frozen"
INDUCTOR_TUNED = "inductor_max_autotune"
INDUCTOR = "inductor"
FROZEN = "firesteel_frozen"
EXPORTED = "firesteel_exported"
TUNED = "firesteel_max_autotune"
LIVE = "firesteel"
PEERS = (INDUCTOR_FROZEN, INDUCTOR_TUNED, INDUCTOR)
COMPILERS = (*PEERS, *ENGINES, FROZEN, EXPORTED, TUNED, LIVE)


@dataclass
class Compiled:
    """A model after its first call."""

    model: Callable[..., Any]
    outputs: list[Tensor]
    first_call_seconds: float


def compile_with(compiler: str, workload: Workload) -> Compiled:
    if compiler in PEERS:
        return compile_inductor(
            workload, freeze=compiler != INDUCTOR, tune=compiler == INDUCTOR_TUNED
        )
    return compile_firesteel(workload, freeze=compiler != LIVE, tune=compiler == TUNED)


def compile_inductor(workload: Workload, *, freeze: bool, tune: bool = False) -> Compiled:
    from torch._inductor import config

    graphs = counters["stats"]["unique_graphs"]
    # As an option, `freezing` reaches Inductor but not Dynamo. Without it as an option, Dynamo
    # would take the frozen and the default backend for the same one.
    settings = {"mode": "max-autotune"} if tune else {"options": {"freezing": freeze}}
    with config.patch(freezing=freeze, autotune_num_choices_displayed=0):
        compiled = _first_call(workload, backend="inductor", **settings)
    if counters["stats"]["unique_graphs"] == graphs:
        raise RuntimeError("Inductor compiled nothing")
    # Asked only now, as the probe is part of the first call that a user waits for.
    inductor_vector_set()
    return compiled


def compile_firesteel(
    workload: Workload,
    *,
    freeze: bool,
    dynamic: bool | None = None,
    tune: bool = False,
    precision: str = "float32",
) -> Compiled:
    # Loading the compiler is part of the first call, as it is for Inductor.
    start = time.perf_counter()
    import firesteel

    loading_seconds = time.perf_counter() - start
    mode = "max-autotune" if tune else None
    options = {"freeze": freeze, "fallback": False, "mode": mode, "precision": precision}
    graphs = firesteel.statistics().graphs
    with require_native_calls():
        compiled = _first_call(workload, backend="firesteel", options=options, dynamic=dynamic)
    if firesteel.statistics().graphs == graphs:
        raise RuntimeError("Firesteel compiled nothing")
    compiled.first_call_seconds += loading_seconds
    return compiled


def capture_firesteel(workload: Workload, **options: Any) -> Compiled:
    """Through firesteel.compile. Loading it is part of the first call."""
    start = time.perf_counter()
    import firesteel

    model = firesteel.compile(workload.model, fallback=False, **options)
    return Compiled(model, workload.run(model), time.perf_counter() - start)


def load_exported(forms: Forms) -> Call:
    """From a .pt2 file of the program that the other engines' forms are made of."""
    import firesteel

    program = firesteel.load(forms.pt2(), threads=torch.get_num_threads())
    feed = [tensor.numpy() for tensor in forms.inputs]
    return lambda: [torch.from_numpy(array) for array in program(*feed)]


@contextmanager
def require_native_calls() -> Iterator[None]:
    """The block must run Firesteel's code, and compile no fallback."""
    import firesteel

    before = firesteel.statistics()
    yield
    after = firesteel.statistics()
    if after.native_calls == before.native_calls or after.fallbacks != before.fallbacks:
        raise RuntimeError("Firesteel's code did not run, or left a part to PyTorch")


def inductor_vector_set() -> str:
    """The instruction set that Inductor uses. If its probe fails it turns scalar without a word."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    chosen = pick_vec_isa()
    if not chosen:
        raise RuntimeError("Inductor is not vectorising, so it is no fair peer; is g++ installed?")
    return str(chosen)


def require_agreement(who: str, actual: list[Tensor], expected: list[Tensor]) -> float:
    """The relative error against eager, if it is within the tolerance."""
    error = relative_error(actual, expected)
    if math.isinf(error):
        raise RuntimeError(f"{who} gave a NaN, or another shape or dtype than eager")
    if error > TOLERANCE:
        raise RuntimeError(f"{who} differs from eager by {error:.1e}, more than {TOLERANCE:.0e}")
    return error


def _first_call(workload: Workload, **settings: Any) -> Compiled:
    start = time.perf_counter()
    model = torch.compile(workload.model, **settings)
    outputs = workload.run(model)
    return Compiled(model, outputs, time.perf_counter() - start)
