"""Higher-order operators: control flow runs in Python, over compiled branches and bodies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Body = Callable[..., Any]


def run_cond(predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def run_while_loop(
    condition: Body, body: Body, initial: Sequence[Any], captured: Sequence[Any]
) -> tuple[Any, ...]:
    carried = initial
    while _only(condition(*carried, *captured)):
        carried = body(*carried, *captured)
    if carried is initial:  # The results are new tensors even if the body never ran.
        return tuple(item.clone() if isinstance(item, torch.Tensor) else item for item in initial)
    return tuple(carried)


def _only(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


STRUCTURED: dict[str, Body] = {"cond": run_cond, "while_loop": run_while_loop}

CHECKPOINT = "tag_activation_checkpoint"
# Operators that, without gradients, just call their first argument; and where its operands start.
INLINED = {CHECKPOINT: 1, "wrap": 1, "invoke_subgraph": 2}
