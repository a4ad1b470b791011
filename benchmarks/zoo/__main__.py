"""Compiles each architecture with fallback off and compares it with eager."""

import argparse
import gc
import sys
import time
import traceback
from functools import partial

import torch

import firesteel
from benchmarks.runners import EAGER, LIVE, capture_firesteel, compile_firesteel, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Builder, build, require_meaningful
from benchmarks.zoo import sound_and_detection, text, vision

GROUPS: dict[str, dict[str, Builder]] = {
    "convolutional": dict(vision.CONVOLUTIONAL),
    "vision-transformers": dict(vision.TRANSFORMERS),
    "text": dict(text.MODELS),
    "sound-and-detection": dict(sound_and_detection.MODELS),
}
MODELS = {name: builder for group in GROUPS.values() for name, builder in group.items()}

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
ROUNDS = 3
SLOW_PATH = "runs its Python at each call"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.zoo",
        description=__doc__,
        epilog=" ".join(f"{group}: {', '.join(names)}." for group, names in GROUPS.items()),
    )
    parser.add_argument("names", nargs="*", help="models or groups (default: all)")
    parser.add_argument("--freeze", action="store_true", help="treat the weights as constants")
    parser.add_argument("--dynamic", action="store_true", help="compile for dynamic sizes")
    parser.add_argument("--capture", action="store_true", help="go through firesteel.compile")
    parser.add_argument("--time", choices=CLOCKS, help="also time eager and Firesteel")
    parser.add_argument("--verbose", action="store_true", help="print the traceback of a failure")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS and name not in GROUPS]:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {parser.epilog}")
    return arguments


def check(name: str, arguments: argparse.Namespace) -> str:
    """A line of figures for a model that agrees with eager. Raises for any other."""
    torch.compiler.reset()
    gc.collect()
    workload = build(MODELS[name])
    expected = workload.run()
    require_meaningful(expected)

    before = firesteel.statistics()
    door = capture_firesteel if arguments.capture else compile_firesteel
    compiled = door(workload, freeze=arguments.freeze, dynamic=arguments.dynamic)
    after = firesteel.statistics()
    error = max(
        require_agreement("the first call", compiled.outputs, expected),
        require_agreement("the second call", workload.run(compiled.model), expected),
    )
    line = (
        f"error {error:.1e}  graphs {after.graphs - before.graphs:2}  "
        f"first call {compiled.first_call_seconds:5.1f} s  "
        f"our compiling {after.compile_seconds - before.compile_seconds:5.2f} s"
    )
    if firesteel.statistics().fallbacks != before.fallbacks:
        line += f"  {SLOW_PATH}"
    if arguments.time:
        calls = {EAGER: partial(workload.run), LIVE: partial(workload.run, compiled.model)}
        eager, ours = take_turns(calls, ROUNDS, CLOCKS[arguments.time]).values()
        line += f"  eager {eager:6.1f} ms  Firesteel {ours:6.1f} ms  {eager / ours:5.2f}x"
    return line


def main() -> None:
    arguments = parse_arguments()
    names = [name for chosen in arguments.names or GROUPS for name in GROUPS.get(chosen, [chosen])]
    failed, slow_count = [], 0
    for name in names:
        try:
            line = check(name, arguments)
            slow_count += SLOW_PATH in line
            print(f"{name:13} ok  {line}", flush=True)
        except Exception as error:
            failed.append(name)
            cause = str(error).strip().split("\n\n")[0]
            print(f"{name:13} FAILED  {type(error).__name__}: {cause}", flush=True)
            if arguments.verbose:
                traceback.print_exc()
    print(f"\n{len(names) - len(failed)} of {len(names)} agree with eager, with fallback off.")
    if arguments.capture:
        print(f"{len(names) - len(failed) - slow_count} take the quick path.")
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
