"""firesteel/_torch.py is the only way to PyTorch's private interfaces, and says if one is gone."""

import ast
import re
import runpy
from pathlib import Path

import pytest
import torch
from harness import run_script

import firesteel
from firesteel import _torch

ROOT = Path(__file__).parents[3]
PYTHON = ROOT / "python"
TABLES = (_torch._OBJECTS, _torch._VARIABLES, _torch._ATTRIBUTES, _torch._NAMES)
OF_TUPLES_AND_ENUMS = {"_asdict", "_fields", "_make", "_replace", "_missing_", "_name_", "_value_"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in OF_TUPLES_AND_ENUMS


def private_uses(source):
    """Private attributes of what the file does not define, and private imports from PyTorch."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    names = [node.attr for node in attributes if node.attr not in own]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
            parts = [path.strip(".").split(".") for path in paths]
            names += [part for path in parts if path[0] == "torch" for part in path]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("attr", "attrgetter")):
            given = [arg.value for arg in node.args if isinstance(arg, ast.Constant)]
            names += [name for name in given if isinstance(name, str)]
    return sorted(filter(is_private, names))


def test_private_uses_are_recognised():
    source = (
        "import torch._C, firesteel._core\n"
        "from torch.utils._pytree import tree_map\n"
        "from torch import _guards\n"
        "getattr(x, '_base', x._version), self._own, other._own, x.__name__, x._replace()"
    )
    assert private_uses(source) == ["_C", "_base", "_guards", "_pytree", "_version"]


def test_no_other_file_names_a_private_interface():
    found = {path: private_uses(path.read_text()) for path in PYTHON.glob("firesteel/**/*.py")}
    del found[PYTHON / "firesteel/_torch.py"]
    for path in PYTHON.glob("src/*"):
        found[path] = re.findall(r'"((?:torch[\w.]*\.)?_[A-Za-z]\w*)[\w.]*"', path.read_text())
    assert {path.name: names for path, names in found.items() if names} == {}


def test_this_pytorch_has_every_interface():
    names = [name for table in TABLES for name in table]
    assert len(names) == len(set(names))
    assert all(getattr(_torch, name) is not None for name in names)


def test_one_range_is_stated_and_tested():
    oldest, newest = _torch.OLDEST, _torch.NEWEST
    makefile = (ROOT / "Makefile").read_text()
    assert re.findall(r"torch==(\d+\.\d+)", makefile) == [oldest, newest]
    assert f'"torch>={oldest}"' in (ROOT / "pyproject.toml").read_text()
    assert f"PyTorch {oldest} to {newest}" in (ROOT / "docs/torch-compile.md").read_text()


def test_an_older_release_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(firesteel.UnsupportedTorchError, match=r"2\.9\.1\+cpu is too old"):
        runpy.run_path(_torch.__file__)


def test_lowering_and_training_do_not_import_dynamo_or_sympy():
    result = run_script(
        "import sys, torch\n"
        "before = set(sys.modules)\n"
        "import firesteel._compiler.runner, firesteel._training.routes, firesteel._tracing.writes\n"
        "print([m for m in set(sys.modules) - before if m.startswith(('torch', 'sympy'))])"
    )
    assert result.stdout == "[]\n"


@pytest.mark.parametrize(
    ("name", "autodiff"),
    [
        ("empty_strided_cpu", "firesteel"),  # Looked up by C++.
        ("ExcludeDispatchKey", "firesteel"),  # Where other errors make an operator fall back.
        ("min_cut_partition", "torch"),  # Where they make the graph fall back.
    ],
)
def test_a_missing_interface_is_an_error_and_not_a_fallback(monkeypatch, name, autodiff):
    getattr(_torch, name)
    monkeypatch.delitem(vars(_torch), name)
    monkeypatch.setitem(_torch._OBJECTS, name, "torch._C:_gone")
    options = {"autodiff": autodiff}
    compiled = torch.compile(lambda x: x.flatten().sin(), backend="firesteel", options=options)
    message = rf"lacks torch\._C\._gone.* {_torch.OLDEST} to {_torch.NEWEST}"
    with pytest.raises(Exception, match=message):
        compiled(torch.randn(2, 3, requires_grad=True))


def test_a_missing_attribute_is_named():
    with pytest.raises(firesteel.UnsupportedTorchError, match=r"lacks OpOverload\._schema"):
        _torch.schema_of(object())
