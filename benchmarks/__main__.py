"""Measures Firesteel beside eager PyTorch and other engines. Wrong outputs stop the run."""

import argparse
import json
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import (
    bfloat16,
    cpp,
    diffusion,
    dynamic,
    first_call,
    flex,
    further_models,
    generation,
    int4,
    int8,
    kernels,
    limits,
    llm,
    memory,
    programs,
    scaling,
    shuffling_models,
    start,
    steady,
    threads,
)
from benchmarks.models import MODELS
from benchmarks.report import Request, Rows
from benchmarks.runners import COMPILERS, PEERS, inductor_vector_set
from benchmarks.training import first_step, lora, losses, steps
from benchmarks.workloads import ppo, recommender, speech

# First calls and steps come before the later ones, which reuse what Inductor compiled for them.
SECTIONS: dict[str, Callable[[Request], Rows]] = {
    "limits": limits.run,
    "first-call": first_call.run,
    "start": start.run,
    "chat": start.run_chat,
    "detector": start.run_detector,
    "calls": start.run_calls,
    "steady": steady.run,
    "batch": steady.run_large_batch,
    "shuffling": steady.run_shuffling,
    "further": steady.run_further,
    "kernels": kernels.run,
    "programs": programs.run,
    "flex": flex.run,
    "threads": threads.run,
    "dynamic": dynamic.run,
    "scaling": scaling.run,
    "memory": memory.run,
    "generation": generation.run,
    "llm": llm.run,
    "pretrained": generation.run_pretrained,
    "int8": int8.run,
    "int8-accuracy": int8.run_accuracy,
    "int4": int4.run,
    "int4-accuracy": int4.run_accuracy,
    "bfloat16": bfloat16.run,
    "bfloat16-models": bfloat16.run_twins,
    "autocast": bfloat16.run_training,
    "diffusion": diffusion.run,
    "first-step": first_step.run,
    "training": steps.run,
    "losses": losses.run,
    "lora": lora.run,
    "cpp": cpp.run,
    "speech": speech.run,
    "ppo": ppo.run,
    "dlrm": recommender.run,
}
WITH_PEERS = {
    "first-call",
    "steady",
    "batch",
    "shuffling",
    "further",
    "kernels",
    "flex",
    "first-step",
    "training",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    models = MODELS | shuffling_models.MODELS | further_models.MODELS
    for flag, choices in (("sections", SECTIONS), ("models", models), ("compilers", COMPILERS)):
        parser.add_argument(
            f"--{flag}",
            nargs="+",
            choices=list(choices),
            default=list(choices),
            metavar="NAME",
            help=f"any of {', '.join(choices)} (default: all)",
        )
    parser.add_argument("--rounds", type=positive, default=15, help="turns for each contestant")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    parser.add_argument("--json", type=Path, help="a file for the figures")
    return parser.parse_args()


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    request = Request(arguments.models, arguments.compilers, arguments.rounds)

    setting = {"processor": processor(), "threads": arguments.threads, "torch": torch.__version__}
    if set(PEERS) & set(request.compilers) and WITH_PEERS & set(arguments.sections):
        setting["Inductor's vectors"] = inductor_vector_set()
    print(", ".join(f"{name}: {value}" for name, value in setting.items()))

    figures: dict[str, object] = {"setting": setting}

    def save() -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=2) + "\n")

    save()  # A path that cannot be written should fail now, not after the first section.
    for name, section in SECTIONS.items():
        if name in arguments.sections:
            figures[name] = section(request)
            save()


if __name__ == "__main__":
    main()
