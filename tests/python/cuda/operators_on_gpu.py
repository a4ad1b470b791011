"""A plugin with which operators/test_op_db.py runs its compiled calls on a GPU, real or double.

pytest -p operators_on_gpu tests/python/operators/test_op_db.py
"""

import double
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


class _Moved(torch.autograd.Function):
    """With the same strides and offset, and all the memory around it."""

    @staticmethod
    def forward(_, tensor):
        memory = tensor.new_empty(0).set_(tensor.untyped_storage()).cuda()
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).data

    @staticmethod
    def backward(_, upstream):
        return upstream.cpu()


def _to_gpu(leaf):
    if isinstance(leaf, str | torch.device):
        return torch.device("cuda") if str(leaf) == "cpu" else leaf
    if not isinstance(leaf, torch.Tensor):
        return leaf
    is_plain = leaf.layout == torch.strided and not (leaf.is_conj() or leaf.is_neg())
    return _Moved.apply(leaf) if is_plain else leaf.cuda()


def _compile_for_gpu(compile_function, function, options, **settings):
    compiled = compile_function(function, options=options | {"device": "cuda"}, **settings)

    def call(calls):
        moved = tree_map(_to_gpu, calls)
        results = compiled(moved)
        for original, twin in zip(tree_leaves(calls), tree_leaves(moved), strict=True):
            # A write to running statistics moves no version.
            if isinstance(twin, torch.Tensor) and not twin.requires_grad:
                original.data = twin.detach().cpu()
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

    return call


def _minding_gpus_generator(initialize):
    """Once there is a GPU, some samples ask eager for random numbers on it."""

    def initialize_reference(reference, *args):
        state = torch.cuda.get_rng_state()
        initialize(reference, *args)
        reference._is_defined &= torch.equal(state, torch.cuda.get_rng_state())

    return initialize_reference


@pytest.fixture(autouse=True)
def on_gpu(request, monkeypatch):
    from agreement import Reference

    if request.node.callspec.params["name"] in ("native_batch_norm", "_native_batch_norm_legit"):
        pytest.skip("outside training, its results have other shapes on CUDA, so it falls back")
    monkeypatch.setattr(Reference, "__init__", _minding_gpus_generator(Reference.__init__))
    compile_function = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **settings: _compile_for_gpu(compile_function, f, **settings)
    )
    if double.IS_LOADED:
        double.install()
    # Each tensor is then an allocation of its own, whose bounds the double knows.
    torch.cuda.memory.caching_allocator_enable(False)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.cuda.synchronize()
    assert not (double.IS_LOADED and double.take_misuses())
