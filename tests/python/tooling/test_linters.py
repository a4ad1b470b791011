"""The project's own linters must notice what they are there for."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tidy

CHECKOUT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("path", "line", "finding"),
    [
        ("ir/graph/ops.cpp", '#include "ir/size/size.h"', ""),
        ("ir/size/size.cpp", '#include "ir/graph/ops.h"', "ir/size does not build on ir/graph"),
        ("runtime/plan/team.h", '#include "compiler/compile.h"', "does not build on compiler"),
        ("compiler/compile.cpp", "#include <llvm/IR/Module.h>", "only backends/llvm may"),
        ("compiler/backends.cpp", '#include "backends/cpu/cpu_backend.h"', ""),
        ("tools/report/page.cpp", '#include "backends/cpu/generate.h"', "go through backends/"),
        ("backends/llvm/host.cpp", '#include "backends/cpu/generate.h"', "not build on backends/"),
        ("backends/cpu/generate.h", '#include "runtime/plan/team.h"', "not build on runtime/plan"),
        ("support/text.cpp", '#include "../compiler/compile.h"', "by its path from src/"),
        ("stray/file.cpp", "", "is in no layer"),
    ],
)
def test_a_wrong_include_fails_the_lint(tmp_path, path, line, finding):
    for name in ("scripts/check_includes.py", "cmake/layers.cmake", f"src/{path}"):
        (tmp_path / name).parent.mkdir(parents=True)
        if not name.startswith("src"):
            shutil.copy(CHECKOUT / name, tmp_path / name)
    (tmp_path / "src" / path).write_text(f"{line}\n")
    script = tmp_path / "scripts" / "check_includes.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == bool(finding)
    assert finding in result.stderr


def test_tidy_keeps_files_with_the_same_private_name_apart(tmp_path):
    files = []
    for definition in ("int twice(int x) {", "struct Pair {", "constexpr int twice = 2;"):
        files.append(tmp_path / f"{len(files)}.cpp")
        files[-1].write_text(f"namespace {{\n{definition}\n}}  // namespace\n")
    assert tidy.pack(files) == [files[:2], files[2:]]
