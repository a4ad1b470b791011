"""Weights files that users have stored keep opening, in libraries that are built later."""

import numpy
import pytest
import safetensors.torch
import torch
from built import Library
from exporting import CONSUMERS, DATA, command, execute, recorded

ARCHIVE = DATA / "weights_format_1" / "perceptron.pt2"
SPELLER = DATA / "weights_format_2" / "speller.pt2"


@pytest.mark.parametrize(("options", "bound"), [((), 1e-5), (("--quantize", "int8"), 2e-2)])
def test_a_file_of_format_1_from_the_first_release(tmp_path, options, bound):
    command("build", ARCHIVE, "--output", tmp_path, "--cpu", "native", *options)
    program, library = tmp_path / "program", tmp_path / "libperceptron.so"
    source = CONSUMERS / "run_perceptron.c"
    execute("cc", "-I", tmp_path, source, library, "-o", program, f"-Wl,-rpath,{tmp_path}")

    [x], [expected] = recorded(ARCHIVE)
    x.tofile(tmp_path / "x")
    execute(program, ARCHIVE.with_suffix(".safetensors"), tmp_path / "x", tmp_path / "y")
    error = numpy.fromfile(tmp_path / "y", "float32") - expected.ravel()
    assert numpy.linalg.norm(error) < bound * numpy.linalg.norm(expected)


def decoded(file, name, depth):
    """A rounded weight, as deploying.md defines it."""
    scales = file[f"{name}.scales"].float()[..., None]
    if f"{name}.bytes" in file:
        numbers = file[f"{name}.bytes"].unflatten(-1, (-1, 64))
    else:
        pairs = file[f"{name}.nibbles"].unflatten(-1, (-1, 16)).int()
        numbers = torch.cat([pairs % 16, pairs // 16], -1) - 8
    weight = (numbers * scales).flatten(-2)[..., :depth]
    if f"{name}.spread" not in file:
        return weight
    return weight * file[f"{name}.spread"] + file[f"{name}.share"] * file[f"{name}.centre"]


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_a_file_of_format_2_means_what_is_documented(tmp_path, scheme):
    path = SPELLER.with_name(f"{scheme}.safetensors")
    file = safetensors.torch.load_file(path)
    weights = {
        "halves": torch.cat([decoded(file, "halves", 40), decoded(file, "halves.1", 40)]),
        "convolution.weight": decoded(file, "convolution.weight", 48).transpose(1, 2),
        "mix": decoded(file, "mix", 64).t(),
    }
    if scheme == "int4":
        weights |= {name: decoded(file, name, 40) for name in ("letters.weight", "kinds.weight")}
    module = torch.export.load(SPELLER).module()
    assert not module.load_state_dict(weights, strict=False).unexpected_keys

    [ids], [of_floats] = recorded(SPELLER)
    actual = Library(SPELLER, tmp_path, "--quantize", scheme, "--cpu", "native")(ids, path)
    of_rounded = module(torch.tensor(ids)).detach().numpy()
    for expected, bound in ((of_rounded, 0.03), (of_floats, 0.2)):
        assert numpy.linalg.norm(actual - expected) < bound * numpy.linalg.norm(expected)
