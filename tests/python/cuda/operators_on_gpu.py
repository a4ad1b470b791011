"""A plugin with which operators/test_op_db.py runs its compiled calls on a GPU, real or double.

pytest -p operators_on_gpu tests/python/operators/test_op_db.py
"""

import double
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


def _to_gpu(leaf):
    """With the same strides and offset."""
    if isinstance(leaf, str | torch.device):
        return torch.device("cuda") if str(leaf) == "cpu" else leaf
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if leaf.requires_grad or leaf.layout != torch.strided or leaf.is_conj() or leaf.is_neg():
        return leaf.cuda()
    memory = leaf.new_empty(0).set_(leaf.untyped_storage()).cuda()
    return memory.as_strided(leaf.shape, leaf.stride(), leaf.storage_offset()).detach()


def _compile_for_gpu(compile_function, function, options, **settings):
    compiled = compile_function(function, options=options | {"device": "cuda"}, **settings)

    def call(calls):
        moved = tree_map(_to_gpu, calls)
        results = compiled(moved)
        for original, twin in zip(tree_leaves(calls), tree_leaves(moved), strict=True):
            if isinstance(twin, torch.Tensor) and twin._version > 0:
                original.data = twin.detach().cpu()
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

    return call


@pytest.fixture(autouse=True)
def on_gpu(monkeypatch):
    compile_function = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **settings: _compile_for_gpu(compile_function, f, **settings)
    )
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if double.IS_LOADED:
        double.install()
    # Each tensor is then an allocation of its own, whose bounds the double knows.
    torch.cuda.memory.caching_allocator_enable(False)
    yield
    torch.cuda.synchronize()
    assert not (double.IS_LOADED and double.take_misuses())
