"""Exports small modules, and runs the firesteel command on them."""

import copy
import json
import subprocess
import zipfile
from pathlib import Path

import numpy
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import firesteel

CHECKOUT = Path(__file__).parents[3]
BUILD = CHECKOUT / "build" / "dev"
CONSUMERS = CHECKOUT / "tests" / "consumers"
DATA = CHECKOUT / "tests" / "data"
ARCHIVES = DATA / "archives"
VISION = ARCHIVES / "2.14" / "vision.pt2"
TEXT = ARCHIVES / "2.14" / "text.pt2"


class Function(torch.nn.Module):
    """A module of a function, which gets the module and so its attributes first if it has any."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        self.takes_module = bool(attributes)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(*[self] * self.takes_module, *args, **kwargs)


def save(path, module, args, kwargs=None, *, sizes=None, decompose=False, strict=False):
    """`sizes` has the dynamic axes of each positional argument."""
    if not isinstance(module, torch.nn.Module):
        module = Function(module)
    if sizes is not None and isinstance(module, Function):
        sizes = (sizes,)
    program = torch.export.export(
        copy.deepcopy(module), copy.deepcopy(args), kwargs, dynamic_shapes=sizes, strict=strict
    )
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


def assert_same(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor | numpy.ndarray):
            assert (type(ours), ours) == (type(theirs), theirs)
            continue
        theirs = torch.as_tensor(theirs).detach()
        theirs = theirs.float() if theirs.dtype == torch.bfloat16 else theirs
        torch.testing.assert_close(torch.as_tensor(ours), theirs, rtol=tolerance, atol=tolerance)


def check(folder, module, example, *others, tolerance=1e-5, **options):
    """Exports on `example`, and holds that call and the others, inputs included, against eager."""
    if not isinstance(module, torch.nn.Module):
        module = Function(module)
    program = firesteel.load(save(folder / "model.pt2", module, example, **options))
    for args in (example, *others):
        theirs = copy.deepcopy(args)
        ours = tree_map_only(torch.Tensor, lambda tensor: tensor.clone().numpy(), args)
        assert_same(program(*ours), module(*theirs), tolerance)
        assert_same(ours, theirs, tolerance)
    return program


def recorded(archive):
    """The inputs and eager's outputs that belong to a committed archive."""
    arrays = numpy.load(archive.with_suffix(".npz"))
    return [[arrays[name] for name in arrays if name.startswith(side)] for side in ("in", "out")]


def rewrite(source, destination, change, ending="models/model.json", method=zipfile.ZIP_STORED):
    """Copies an archive, with `change` applied to the JSON of the entry that has this ending."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(destination, "w", method) as new:
        for name in old.namelist():
            contents = old.read(name)
            if name.endswith(ending):
                parsed = json.loads(contents)
                contents = change(parsed) or json.dumps(parsed)
            new.writestr(name, contents)
    return destination


def execute(*words, status=0, **options):
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def command(*words, **options):
    return execute(BUILD / "firesteel", *words, **options)
