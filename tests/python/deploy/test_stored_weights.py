"""Weights files that users have stored keep opening, in libraries that are built later."""

import numpy
import pytest
from exporting import CONSUMERS, DATA, command, execute, recorded

ARCHIVE = DATA / "weights_format_1" / "perceptron.pt2"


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
