"""What the higher-order operators mean, for where Python runs them over compiled bodies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from firesteel._tracing.tape import leaves

Function = Callable[..., Any]


def run_cond(predicate: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def run_while_loop(
    condition: Function, body: Function, initial: Sequence[Any], captured: Sequence[Any]
) -> tuple[Any, ...]:
    carried = initial
    while next(leaves(condition(*carried, *captured))):
        carried = body(*carried, *captured)
    if carried is initial:  # The results are new tensors even if the body never ran.
        return tuple(item.clone() if isinstance(item, torch.Tensor) else item for item in initial)
    return tuple(carried)


def run_scan(
    body: Function, initial: Sequence[Any], sequences: Sequence[Any], captured: Sequence[Any]
) -> tuple[Any, ...]:
    if len(sequences[0]) == 0:  # Only a round tells the shapes of what is stacked.
        blanks = [whole.new_zeros(whole.shape[1:]) for whole in sequences]
        rest = list(leaves(body(*initial, *blanks, *captured)))[len(initial) :]
        stacked = [None if row is None else row.new_empty(0, *row.shape) for row in rest]
        return *[tensor.clone() for tensor in initial], *stacked
    carried, rounds = list(initial), []
    for rows in zip(*sequences, strict=True):
        results = list(leaves(body(*carried, *rows, *captured)))
        carried = results[: len(initial)]
        rounds.append(results[len(initial) :])
    columns = zip(*rounds, strict=True)
    return *carried, *[None if column[0] is None else torch.stack(column) for column in columns]


def run_map(body: Function, sequences: Sequence[Any], captured: Sequence[Any]) -> tuple[Any, ...]:
    return run_scan(body, (), sequences, captured)


STRUCTURED: dict[str, Function] = {
    "cond": run_cond,
    "while_loop": run_while_loop,
    "scan": run_scan,
    "map_impl": run_map,
}

CHECKPOINT = "tag_activation_checkpoint"
# Operators that, without gradients, just call their first argument; and where its operands start.
INLINED = {CHECKPOINT: 1, "wrap": 1, "invoke_subgraph": 2}
