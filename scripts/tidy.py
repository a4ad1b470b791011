"""Runs clang-tidy on C++ sources, several to a translation unit.

    python scripts/tidy.py build/dev src/graph/*.cpp

Alone, a file spends nine tenths of its time on the standard headers. So the files of a folder are
included in one unit, and those whose private names clash there go on to a further one.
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

CONFIGURATION = Path(__file__).resolve().parent.parent / ".clang-tidy"


@dataclass(frozen=True)
class Command:
    directory: str
    compiler: str
    flags: tuple[str, ...]


def read_commands(build: Path) -> dict[Path, Command]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        flags = tuple(words[: words.index("-o")])
        commands[Path(entry["file"]).resolve()] = Command(entry["directory"], compiler, flags)
    return commands


def write_unit(unit: Path, files: list[Path]) -> None:
    unit.write_text("".join(f'#include "{file}"\n' for file in files))


def clashing(unit: Path, files: list[Path], command: Command) -> list[Path]:
    """Files to take out of the unit; none if it compiles, and never the first."""
    if len(files) == 1:
        return []
    check = [command.compiler, *command.flags, "-fsyntax-only", "-w", "-ferror-limit=0"]
    result = subprocess.run([*check, unit], cwd=command.directory, capture_output=True, text=True)
    if result.returncode == 0:
        return []
    blamed = set(re.findall(r"^(.+?):\d+:\d+: error:", result.stderr, re.MULTILINE))
    return [file for file in files[1:] if str(file) in blamed] or files[1:]


def tidy(files: list[Path], command: Command, program: str) -> bool:
    """Prints the findings, and says whether there were none."""
    clean = True
    with tempfile.TemporaryDirectory() as folder:
        unit = Path(folder, "unit.cpp")
        while files:
            write_unit(unit, files)
            later: list[Path] = []
            while removed := clashing(unit, files, command):
                later += removed
                files = [file for file in files if file not in removed]
                write_unit(unit, files)
            options = ["--quiet", f"--config-file={CONFIGURATION}"]
            result = subprocess.run(
                [program, *options, unit, "--", *command.flags, "-fno-caret-diagnostics"],
                cwd=command.directory,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            print(result.stdout, end="", flush=True)
            clean &= result.returncode == 0
            files = later
    return clean


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs clang-tidy on C++ sources.")
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--program", default="clang-tidy-19")
    arguments = parser.parse_args()

    commands = read_commands(arguments.build)
    groups: dict[tuple[Path, Command], list[Path]] = defaultdict(list)
    for file in sorted({path.resolve() for path in arguments.files}):
        if file not in commands:
            parser.error(f"{file} is not a source of the build in {arguments.build}")
        groups[file.parent, commands[file]].append(file)

    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [
            pool.submit(tidy, files, command, arguments.program)
            for (_, command), files in largest_first
        ]
    if not all(run.result() for run in runs):
        sys.exit("clang-tidy found the problems above.")
    print(f"clang-tidy passed {sum(map(len, groups.values()))} files")


if __name__ == "__main__":
    main()
