"""torch.compile's mode and options, and the environment variables."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from firesteel import _core

# PyTorch's modes, so that switching backends changes one word. Two of them time schedules.
MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
AUTODIFFS = ("firesteel", "torch")
FLAGS = {"check": False, "fallback": True, "freeze": False}


@dataclass(frozen=True)
class Settings:
    freeze: bool
    fallback: bool
    quantize: bool
    autotune: bool
    autodiff: str
    cpu: str
    """A named target, or empty for the host."""
    cache_directory: str
    log_topics: frozenset[str]
    reference: bool
    """For developers: run graphs through the reference evaluator instead of compiling them."""
    check: bool
    observer: Callable[..., object] | None = None
    """For a report: makes the native call of a graph, its compiled form and its weights."""


def read_settings(mode: object, options: Mapping[str, object] | None) -> Settings:
    given = dict(options or {})
    modes = (mode, given.pop("mode", None))
    for chosen in modes:
        if chosen is not None and chosen not in MODES:
            raise ValueError(f"unknown mode {chosen!r}; Firesteel's modes are {', '.join(MODES)}")
    autodiff = given.pop("autodiff", AUTODIFFS[0])
    if autodiff not in AUTODIFFS:
        valid = " or ".join(map(repr, AUTODIFFS))
        raise ValueError(f"the option 'autodiff' must be {valid}, not {autodiff!r}")
    quantize = wants_int8(given.pop("quantize", None))
    if quantize and given.setdefault("freeze", True) == 0:
        raise ValueError("the option 'quantize' needs frozen weights, so 'freeze' cannot be False")
    for name, value in given.items():
        if name not in FLAGS:
            valid = ", ".join(["autodiff", *FLAGS, "mode", "quantize"])
            raise ValueError(f"unknown option {name!r}; Firesteel's options are {valid}")
        if not isinstance(value, int) or value not in (0, 1):
            raise ValueError(f"the option {name!r} must be True or False, not {value!r}")
    flags = {name: bool(given.get(name, default)) for name, default in FLAGS.items()}
    if flags["check"] and quantize:
        raise ValueError("the option 'check' cannot go with 'quantize', which changes the results")
    return Settings(
        freeze=flags["freeze"],
        fallback=flags["fallback"],
        quantize=quantize,
        autotune=any(str(chosen).startswith("max-autotune") for chosen in modes),
        autodiff=str(autodiff),
        cpu=_chosen_cpu(),
        cache_directory=_cache_directory(),
        log_topics=frozenset(os.environ.get("FIRESTEEL_LOG", "").replace(" ", "").split(",")),
        reference=os.environ.get("_FIRESTEEL_REFERENCE") == "1",
        check=flags["check"],
    )


def wants_int8(scheme: object) -> bool:
    if scheme is not None and scheme != "int8":
        raise ValueError(f"the option 'quantize' must be 'int8', or None, not {scheme!r}")
    return scheme is not None


def _chosen_cpu() -> str:
    name = os.environ.get("FIRESTEEL_CPU", "")
    if not name:
        return name
    try:
        wanted = _core.named_target(name)
    except RuntimeError as error:
        raise ValueError(f"FIRESTEEL_CPU: {error}") from None
    host = _core.host_target()
    architecture = host.triple.partition("-")[0]
    if not wanted.triple.startswith(architecture):
        raise ValueError(f"FIRESTEEL_CPU={name} cannot run on this {architecture} machine")
    # NEON is part of every AArch64 CPU, listed or not.
    missing = set(wanted.features.split(",")) - {"", "+neon", *host.features.split(",")}
    if missing:
        lacking = ", ".join(sorted(feature[1:] for feature in missing))
        raise ValueError(f"FIRESTEEL_CPU={name} cannot run on this machine, which lacks {lacking}")
    return name


def _cache_directory() -> str:
    chosen = os.environ.get("FIRESTEEL_CACHE_DIR")
    if chosen is not None:
        return chosen and os.path.abspath(os.path.expanduser(chosen))
    # The XDG specification has relative paths ignored.
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return os.path.join(base, "firesteel")
    return ""
