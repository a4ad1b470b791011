"""The comparison of a step with eager's."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from benchmarks.runners import INDUCTOR, LIVE, PEERS, require_agreement
from benchmarks.training.models import Training

COMPILERS = (INDUCTOR, LIVE)

# Some gradients, such as that of a bias before a norm, are zero but for rounding. Their errors are
# measured against this share of a typical gradient.
NOISE_FLOOR = 1e-2


@contextmanager
def excusing_peer(compiler: str, name: str) -> Iterator[None]:
    """Reports a peer's failure and goes on. A failure of Firesteel's stops the run."""
    try:
        yield
    except Exception as error:
        if compiler not in PEERS:
            raise
        cause = str(error).strip().partition("\n")[0]
        print(f"{compiler} fails on {name}: {type(error).__name__}: {cause}", file=sys.stderr)


def require_gradients(who: str, training: Training, model: Callable[..., Any]) -> float:
    """The largest relative L2 error of a gradient, if the loss and every gradient agree."""
    actual, expected = training.run(model), training.run()
    require_agreement(f"the loss of {who}", actual[:1], expected[:1])
    if [t.shape for t in actual] != [t.shape for t in expected]:
        raise RuntimeError(f"{who} gave gradients to other parameters than eager")
    pairs = list(zip(actual[1:], expected[1:], strict=True))
    distances = torch.stack([torch.dist(ours, theirs) for ours, theirs in pairs])
    sizes = torch.stack([theirs.norm() for _, theirs in pairs])
    error = float((distances / (sizes + NOISE_FLOOR * sizes.median())).max())
    if not error <= training.tolerance:
        raise RuntimeError(f"a gradient of {who} differs from eager's by {error:.1e}")
    return error
