"""Each operator through firesteel.compile with symbolic sizes, at those of a sample and others."""

import pytest
import torch
from agreement import Reference
from samples import ENTRIES, is_selected
from test_small_sizes import LEFT_OUT, Call, choose_samples, resized, tensors_of
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves
from uniqueness import MAY_BE_SINGULAR

import firesteel

pytestmark = pytest.mark.filterwarnings("ignore")

NOT_RESIZED = {
    "nn.functional.embedding_bag": "eager does not check that the offsets are in order",
}
NAMES = [
    name
    for name, entry in ENTRIES.items()
    if name not in LEFT_OUT | NOT_RESIZED
    and torch.float32 in entry.supported_dtypes("cpu")
    and is_selected(name, "captured")
]
# Equal sizes stay equal, and then part.
GROWTHS = (lambda size, axis: size, lambda size, axis: size + 3, lambda size, axis: size + axis)
# Eager leaves it to their callers to check that sizes agree, and writes out of bounds if not.
UNCHECKED = ("_", "native_", "torch.ops.", "grid_sampler_")


@pytest.mark.parametrize("name", NAMES)
def test_results_and_errors_are_eagers(name):
    is_elementwise = isinstance(ENTRIES[name], UnaryUfuncInfo | BinaryUfuncInfo)
    for example in choose_samples(name, torch.float32, 1):
        call = Call(ENTRIES[name].op, example)
        compiled = firesteel.compile(ENTRIES[name].op, dynamic=True)
        for grown in GROWTHS[:2] if name.startswith(UNCHECKED) else GROWTHS:
            sample = call.sample(
                resized(x, [n if n == 1 else grown(n, axis) for axis, n in enumerate(x.shape)])
                for x in tensors_of(example)
            )
            if name in MAY_BE_SINGULAR:  # A tensor grows by repeating its rows.
                tensors = tensors_of(sample)
                sample = call.sample(
                    x + torch.rand_like(x) if x.is_floating_point() else x for x in tensors
                )
            ours = sample.copy()
            try:
                reference = Reference(name, call.function, sample, is_elementwise)
            except Exception as error:
                with pytest.raises(type(error)):
                    compiled(*ours.args, **ours.kwargs)
                continue
            before = firesteel.statistics().fallbacks.get("capture")
            reference.check(tuple(tree_leaves(compiled(*ours.args, **ours.kwargs))), ours)
            if firesteel.statistics().fallbacks.get("capture") != before:
                break  # From here on it is torch.compile's.
