"""Fails if a source includes a layer that cmake/layers.cmake does not let it build on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# All else knows a device by backends/backend.h alone.
BACK_ENDS = ("backends/cpu/", "backends/vector_ir/")
LIST_OF_BACK_ENDS = "compiler/backends.cpp"

Layers = dict[str, set[str]]


def read_layers(table: str) -> Layers:
    """Each layer with all that it may include. The table lists a layer after those under it."""
    layers: Layers = {}
    for arguments in re.findall(r"^firesteel_layer\((.*?)\)", table, re.MULTILINE | re.DOTALL):
        words = arguments.split("LINKS")[0].split()
        name, *below = (word for word in words if word not in ("FLAT", "ON"))
        layers[name] = {name}.union(*(layers[other] for other in below))
    return layers


def layer_of(path: str, layers: Layers) -> str | None:
    return max((name for name in layers if path.startswith(f"{name}/")), key=len, default=None)


def includes_in(text: str) -> list[str]:
    return re.findall(r'^#include ["<](.*)[">]', text, re.MULTILINE)


def back_ends_named(file: Path) -> Iterator[str]:
    for header in includes_in(file.read_text()):
        if header.startswith(BACK_ENDS):
            yield f"{file.relative_to(ROOT)} includes {header}; go through backends/backend.h"


def wrong_includes(path: str, text: str, layers: Layers) -> Iterator[str]:
    """`path` counts from src/."""
    own = layer_of(path, layers)
    if own is None:
        yield f"src/{path} is in no layer"
        return
    for header in includes_in(text):
        if ".." in header.split("/"):
            yield f"src/{path} includes {header}; name a header by its path from src/"
        other = layer_of(header, layers)
        if other is not None and other not in layers[own]:
            yield f"src/{path} includes {header}, but {own} does not build on {other}"
        if header.startswith("llvm/") and own != "backends/llvm":
            yield f"src/{path} includes {header}, which only backends/llvm may"


def main() -> None:
    layers = read_layers((ROOT / "cmake" / "layers.cmake").read_text())
    source = ROOT / "src"
    files = sorted([*source.rglob("*.h"), *source.rglob("*.cpp")])
    findings = [
        finding
        for file in files
        for finding in wrong_includes(str(file.relative_to(source)), file.read_text(), layers)
    ]
    for file in [*files, *sorted((ROOT / "python" / "src").glob("*"))]:
        if not file.is_relative_to(source / "backends") and file != source / LIST_OF_BACK_ENDS:
            findings += back_ends_named(file)
    if findings:
        sys.exit("\n".join(findings))


if __name__ == "__main__":
    main()
