"""Gives PyTorch the two GPUs of tests/cpp/cuda_double, in a process that has preloaded it.

Tensors, streams, the allocator, autocast and autograd are then the real ones. Only PyTorch's own
CUDA kernels cannot run, so `install` puts the CPU's in their place.
"""

import ctypes
import functools
import os
import re
import warnings
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

LIBRARY = Path(__file__).parents[3] / "build/dev/tests/cpp/cuda_double/libcuda.so.1"
IS_LOADED = str(LIBRARY) in os.environ.get("LD_PRELOAD", "")

# These launch no kernel.
_NATIVE = re.compile(
    "_efficientzerotensor|_local_scalar_dense|_reshape_alias|as_strided|empty(_strided)?|is_set_to"
    "|record_stream|resize_|set_|unfold|view(_as_complex|_as_real)?"
)


@functools.cache
def _library():
    library = ctypes.CDLL(LIBRARY)
    library.double_count.restype = library.double_waiting.restype = ctypes.c_int64
    library.double_waiting.argtypes = library.double_on_host.argtypes = [ctypes.c_void_p]
    library.double_on_host.restype = ctypes.c_void_p
    library.double_take_misuses.restype = ctypes.c_char_p
    return library


def count(function):
    """How often one of NVIDIA's functions has been called."""
    return _library().double_count(function.encode())


def waiting(stream):
    """How many pieces of work have been put in the stream and have not run."""
    return _library().double_waiting(stream.cuda_stream)


def take_misuses():
    return _library().double_take_misuses().decode()


@contextmanager
def told(word):
    """The double's sources say what each word does."""
    os.environ["FIRESTEEL_DOUBLE"] = word
    try:
        yield
    finally:
        del os.environ["FIRESTEEL_DOUBLE"]


def _on_host(tensor):
    """A CPU tensor over the same memory."""
    torch.cuda.current_stream(tensor.device).synchronize()
    storage = tensor.untyped_storage()
    address = _library().double_on_host(storage.data_ptr()) or 0
    alias = torch._C._construct_storage_from_data_pointer(
        address, torch.device("cpu"), storage.nbytes()
    )
    empty = torch.empty(0, dtype=tensor.dtype)
    empty.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(empty, tensor.is_conj())
    torch._C._set_neg(empty, tensor.is_neg())
    return empty


@contextmanager
def _drawing_from(device):
    generator = torch.cuda.default_generators[device.index]
    with torch.random.fork_rng(devices=[]):
        seed = hash((generator.initial_seed(), generator.get_offset(), device.index))
        torch.default_generator.manual_seed(seed)
        generator.set_offset(generator.get_offset() + 4)
        yield


def _run_on_host(operator, *args, **kwargs):
    leaves = tree_leaves((args, kwargs))
    devices = [getattr(leaf, "device", leaf) for leaf in leaves]
    device = next(d for d in devices if isinstance(d, torch.device) and d.type == "cuda")
    device = torch.device("cuda", torch.cuda._get_device_index(device, optional=True))
    originals = {}

    def to_host(leaf):
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf is kwargs.get("out") and leaf.numel() == 0:
            alias = torch.empty(0, dtype=leaf.dtype)  # It may grow.
        else:
            alias = _on_host(leaf) if leaf.is_cuda else leaf
        originals[id(alias)] = leaf
        return alias

    def to_device(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        target = originals.get(id(leaf))
        if target is None:
            target = torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device=device)
        elif target.shape == leaf.shape:
            return target
        _on_host(target if target.shape == leaf.shape else target.resize_(leaf.shape)).copy_(leaf)
        return target

    args, kwargs_on_host = tree_map(to_host, (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return tree_map(to_device, operator(*args, **kwargs_on_host))
        with _drawing_from(device):
            return tree_map(to_device, operator(*args, **kwargs_on_host))


def _softmax(x, axis, widens):
    return _run_on_host(torch.ops.aten._softmax.default, x.float() if widens else x, axis, False)


def _batch_norm(x, *others):
    results = torch.native_batch_norm(x, *others)
    return *results, x.new_empty(0, dtype=torch.uint8)


# The CPU has no kernel that takes these calls.
_SPECIAL = {"_softmax": _softmax, "cudnn_batch_norm": _batch_norm}


@functools.cache
def install():
    """The cache keeps the registrations alive."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
        if name.startswith("aten::") and has_kernel(name, "CPU")
    ]
    kernels = torch.library.Library("aten", "IMPL")

    def kernel_for(packet, overload):
        def kernel(*args, **kwargs):
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            return _run_on_host(operator, *args, **kwargs)

        return torch.compiler.disable(kernel)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of overriding kernels.
        for name in {*names, *_SPECIAL, "copy_", "convolution", "convolution_backward"}:
            packet, _, overload = name.partition(".")
            if not _NATIVE.fullmatch(packet):
                kernels.impl(name, _SPECIAL.get(name) or kernel_for(packet, overload), "CUDA")
    return kernels


def avoid_fused_attention():
    """For eager, since the CPU has nothing in the place of those kernels."""
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)


@contextmanager
def multiplying_sparse():
    """Stands in for cuSPARSELt, and gives a list of its calls. What is compressed stays aside."""
    calls, dense = [], {}

    def compress(matrix):
        assert (matrix.cpu().view(-1, 4) != 0).sum(1).max() <= 2
        packed = matrix.new_empty(matrix.shape[0], matrix.shape[1] * 9 // 16)
        dense[packed.data_ptr()] = matrix.cpu()
        return packed

    def multiply(packed, other, bias=None, alpha=None, out_dtype=None, transposes=False, *_, **__):
        calls.append(other.shape)
        result = dense[packed.data_ptr()].float() @ other.cpu().float()
        result += 0 if bias is None else bias.cpu()[:, None]
        return (result.T if transposes else result).contiguous().to(other)

    with torch.library._scoped_library("aten", "IMPL") as kernels, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kernels.impl("_cslt_compress", compress, "CUDA")
        kernels.impl("_cslt_sparse_mm", multiply, "CUDA")
        yield calls
