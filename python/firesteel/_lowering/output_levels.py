"""Finds the outputs that other outputs are computed from.

The gradient of such an output has a part that arises inside the graph. A tap marks where later
calls read it, so that a backward pass can hand that part to autograd.

    features = f(x); logits = g(features)   ->   features has level 0 and a tap, logits level 1
"""

from collections import defaultdict
from dataclasses import dataclass, field

from firesteel._tracing.tape import Call, Slot, Step, Storage, Tape, slots_in


@dataclass
class OutputLevels:
    taps_before: dict[Step, list[Slot]] = field(default_factory=dict)
    levels: defaultdict[Storage, int] = field(default_factory=lambda: defaultdict(int))
    """The most taps on a path from the inputs."""


def find_output_levels(tape: Tape) -> OutputLevels:
    found = OutputLevels()
    untapped = tape.differentiable.difference(tape.inputs)
    if len({slot.storage for slot in untapped}) < 2:
        return found
    calls = [step for step in tape.steps if isinstance(step, Call)]
    last_writes = {slot.storage: i for i, call in enumerate(calls) for slot in call.writes}
    bases: dict[Storage, Slot] = {}
    tapped: set[Storage] = set()
    for position, call in enumerate(calls):
        level = 0
        for slot in call.reads:
            # A view that is older than the last write has its history from its base.
            for output in (bases.setdefault(slot.storage, slot), slot):
                if output in untapped and position > last_writes.get(slot.storage, -1):
                    untapped.remove(output)
                    tapped.add(slot.storage)
                    found.taps_before.setdefault(call, []).append(output)
            level = max(level, found.levels[slot.storage] + (slot.storage in tapped))
        if not call.no_grad:
            made = {slot.storage for slot in slots_in(call.result)}
            made -= {slot.storage for slot in call.reads}
            found.levels.update(dict.fromkeys(made | {s.storage for s in call.writes}, level))
    return found
