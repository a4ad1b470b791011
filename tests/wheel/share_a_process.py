"""Usage: share_a_process.py ARCHIVE numba|triton before|after

Compiles with Firesteel and with another LLVM in turn. Every library's symbols are global, which is
the worst case.
"""

import os
import sys

import numpy

archive, neighbour, order = sys.argv[1:]
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)


def use_firesteel(_):
    import firesteel

    tokens, bias, logits, _ = numpy.load(archive.removesuffix(".pt2") + ".npz").values()
    outputs = firesteel.load(archive)(tokens, bias=bias)
    numpy.testing.assert_allclose(outputs["logits"], logits, rtol=1e-5, atol=1e-5)


def use_numba(size):
    import numba

    assert numba.njit(lambda x: x * x + size)(3) == 9 + size


def use_triton(size):
    global language
    import triton
    from triton import language
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def square(numbers, size: language.constexpr):
        places = numbers + language.arange(0, size)
        language.store(places, language.load(places) * language.load(places))

    types = {"numbers": "*fp32", "size": "constexpr"}
    source = triton.compiler.ASTSource(square, types, {"size": size})
    assert "mul.f32" in triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]


users = [use_firesteel, {"numba": use_numba, "triton": use_triton}[neighbour]]
for size in (32, 64):
    for use in users if order == "after" else reversed(users):
        use(size)
