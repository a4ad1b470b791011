"""Checks built libraries, and calls those of one input and one float32 output in this process."""

import ctypes
import re

import numpy
from exporting import command, execute

STRICT_C = ("-std=c99", "-D_POSIX_C_SOURCE=200809", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
BAD_WEIGHTS = 2
DTYPES = {"int64": 5, "float32": 8}


def assert_fits_glibc_2_28(library):
    """The limits are those of manylinux_2_28."""
    newest = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
    listing = execute("readelf", "--dyn-syms", "--wide", library).stdout
    needed = re.findall(r"GLOBAL +DEFAULT +UND (\S+)", listing)
    needed += re.findall(r"WEAK +DEFAULT +UND (\S+@\S+)", listing)
    assert len(needed) > 50
    for symbol in needed:
        family, version = symbol.partition("@")[2].split("_")
        assert tuple(map(int, version.split("."))) <= newest[family], symbol
    versions = execute("readelf", "--version-info", library).stdout
    assert {"libdl.so.2", "libpthread.so.0"} < set(re.findall(r"File: (\S+)", versions))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


class Library:
    def __init__(self, archive, folder, *options):
        command("build", archive, "--output", folder, "--name", "net", *options)
        self.weights = folder / "net.safetensors"
        self.c = ctypes.CDLL(folder / "libnet.so")
        self.c.net_last_error.restype = ctypes.c_char_p

    def __call__(self, x, weights=None):
        """Raises ValueError if the file `weights` is refused."""
        c, model, context = self.c, ctypes.c_void_p(), ctypes.c_void_p()
        if status := c.net_load(bytes(weights or self.weights), ctypes.byref(model)):
            assert status == BAD_WEIGHTS
            raise ValueError(c.net_last_error().decode(errors="replace"))
        shape = (ctypes.c_int64 * x.ndim)(*x.shape)
        given, y = Tensor(x.ctypes.data, x.nbytes, DTYPES[x.dtype.name], x.ndim, shape), Tensor()
        one = ctypes.c_size_t(1)
        assert c.net_context_create(model, 1, ctypes.byref(context)) == 0
        status = c.net_run(context, ctypes.byref(given), one, ctypes.byref(y), one)
        assert status == 0, c.net_last_error()
        result = numpy.frombuffer(ctypes.string_at(y.data, y.bytes), "float32")
        result = result.reshape(y.shape[: y.rank]).copy()
        c.net_context_free(context)
        c.net_free(model)
        return result
