"""Side-by-side timing on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

# Short enough that all contestants meet the same noise; long enough that a small model is mostly
# timed with its own weights in the caches.
TURN_SECONDS = 0.1
# An engine's threads spin for a while after a call, and would slow the next contestant.
IDLE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 1.0


def take_turns(
    contestants: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
    warm_up: bool = True,
) -> dict[str, float]:
    """The median milliseconds of a call of each contestant. The order rotates between rounds."""
    names = list(contestants)
    turns: dict[str, list[float]] = {name: [] for name in names}
    with torch.compiler.set_stance("fail_on_recompile"):
        for call in contestants.values() if warm_up else ():
            call()
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                _wait_for_threads_to_sleep()
                turns[name].append(_turn(contestants[name], clock))
    return {name: 1e3 * statistics.median(seconds) for name, seconds in turns.items()}


def _wait_for_threads_to_sleep() -> None:
    for _ in range(round(LONGEST_PAUSE_SECONDS / IDLE_SECONDS)):
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - before < IDLE_SECONDS / 10:
            return


def _turn(call: Callable[[], object], clock: Callable[[], float]) -> float:
    seconds: list[float] = []
    while sum(seconds) < TURN_SECONDS:
        start = clock()
        call()
        seconds.append(clock() - start)
    return statistics.median(seconds)
