"""Runs clang-tidy on C++ sources, many to a translation unit.

    python scripts/tidy.py build/dev src/ir/graph/*.cpp

Alone, a file spends most of its time on headers. So the files of a layer are included in one unit,
and those whose private names clash there go to another. From release 22, clang-tidy passes over
the system's headers, which makes it three times as fast.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"
COMPILER = "clang++-22"

UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# As clang-format lays them out: a type, or else a function or a constant.
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum class) (\w+)|(?!using |template |TEST)\w[^(={\n]*?(\w+) ?[(={])",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Command:
    directory: str
    flags: tuple[str, ...]
    header: str | None
    """The source of the precompiled header. Only the build's own compiler can read its result."""


def read_commands(build: Path) -> dict[Path, Command]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        words = words[1 : words.index("-o")]
        header = next((word for word in words if word.endswith("cmake_pch.hxx")), None)
        flags = tuple(word for word in words if not re.search("^-Xclang|^-include|pch", word))
        commands[Path(entry["file"]).resolve()] = Command(entry["directory"], flags, header)
    return commands


def private_names(file: Path) -> set[str]:
    blocks = UNNAMED_NAMESPACE.findall(file.read_text())
    return {kind or other for block in blocks for kind, other in DEFINITION.findall(block)}


def pack(files: list[Path]) -> list[list[Path]]:
    """Units in each of which no private name stands twice."""
    units: list[tuple[list[Path], set[str]]] = []
    for file in files:
        names = private_names(file)
        unit = next((unit for unit in units if not names & unit[1]), None)
        if unit is None:
            units.append(unit := ([], set()))
        unit[0].append(file)
        unit[1].update(names)
    return [members for members, _ in units]


def precompile(command: Command, result: Path) -> list[str]:
    """Gives the flags that include it."""
    assert command.header is not None
    words = [COMPILER, *command.flags, "-fpch-instantiate-templates", "-w", "-x", "c++-header"]
    subprocess.run([*words, command.header, "-o", result], cwd=command.directory, check=True)
    return ["-include-pch", str(result)]


def tidy(files: list[Path], command: Command, more_flags: list[str]) -> bool:
    """Prints the findings, and says whether there were none."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.write("".join(f'#include "{file}"\n' for file in files))
        unit.flush()
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        flags = [*command.flags, *more_flags, "-ferror-limit=0"]
        result = subprocess.run(
            [TIDY, *options, unit.name, "--", *flags],
            cwd=command.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    blamed = re.findall(r"^(.+?):\d+:\d+: .*\[clang-diagnostic-error\]$", result.stdout, re.M)
    if blamed and len(files) > 1:
        # They clash in a way that `pack` did not see.
        apart = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2 :]
        parts = [file for file in files if file not in apart], apart
        return min(tidy(part, command, more_flags) for part in parts)
    print(result.stdout, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs clang-tidy on C++ sources.")
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    commands = read_commands(arguments.build)
    groups: dict[tuple[tuple[str, ...], Command], list[Path]] = defaultdict(list)
    for file in sorted({path.resolve() for path in arguments.files}):
        if file not in commands:
            parser.error(f"{file} is not a source of the build in {arguments.build}")
        groups[file.parent.relative_to(ROOT).parts[:3], commands[file]].append(file)
    units = [(unit, command) for (_, command), files in groups.items() for unit in pack(files)]
    units.sort(key=lambda unit: -len(unit[0]))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        headers: dict[str | None, list[str]] = {None: []}
        for _, command in units:
            if command.header not in headers:
                headers[command.header] = precompile(command, Path(folder, f"{len(headers)}.pch"))
        runs = [
            pool.submit(tidy, unit, command, headers[command.header]) for unit, command in units
        ]
    if not all(run.result() for run in runs):
        sys.exit("clang-tidy found the problems above.")
    print(f"clang-tidy passed {sum(map(len, groups.values()))} files")


if __name__ == "__main__":
    main()
