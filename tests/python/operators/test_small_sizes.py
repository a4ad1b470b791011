"""Each operator, exported with dynamic sizes, gives eager's result or an error at 0, 1 and 2.

Export takes no size to be 0 or 1 and yet lets a caller pass them, so the file has no guard there.
"""

import collections
import random

import pytest
import torch
from agreement import Reference
from expectations import SKIPS
from samples import ENTRIES, SCOPE, SEED, Sample, inputs_of, is_selected
from torch.export import Dim
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import firesteel

pytestmark = pytest.mark.filterwarnings("ignore")

# These must run at every small size at which eager does, so that refusing all cannot pass.
NEVER_REFUSED = """abs add amax argmax cat clone cumsum flatten flip log_softmax logsumexp matmul
    mean mm mul nn.functional.gelu nn.functional.linear permute roll softmax sort stack sum
    transpose tril unsqueeze var where"""

NOT_AT_ZERO = {
    "addmv": "without rows, eager gives the shape of the addend",
    "bincount": "without labels, eager gives int64 whatever the weights",
    "nn.functional.batch_norm": "eager trips over its own first channel",
    "nn.functional.bilinear": "eager trips over a reshape of its own",
    "nn.functional.embedding_bag": "eager crashes",
    "nn.functional.multi_margin_loss": "eager's mean of no rows is uninitialised",
    "nn.functional.multilabel_margin_loss": "eager's mean of no rows is uninitialised",
} | {name: "MKL refuses an empty batch" for name in ENTRIES if name.startswith("fft.")}
LEFT_OUT = SKIPS | {
    "_segment_reduce.lengths": "eager reads outside the data where the lengths do not fit it",
    "_segment_reduce.offsets": "eager reads outside the data where the offsets do not fit it",
    "bfloat16": "NumPy has no bfloat16",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu": "eager divides by zero",
}


class Call(torch.nn.Module):
    """An entry's function of the tensors of a sample alone."""

    def __init__(self, function, sample):
        super().__init__()
        self.function = function
        self.leaves, self.tree = tree_flatten(tuple(sample))

    def sample(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return Sample(*tree_unflatten(leaves, self.tree))

    def forward(self, *tensors):
        args, kwargs = self.sample(tensors)
        return tree_leaves(self.function(*args, **kwargs))


def tensors_of(sample):
    return [x for x in tree_leaves(tuple(sample)) if isinstance(x, torch.Tensor)]


def choose_samples(name, dtype, count):
    """Those with the most axes that can be dynamic."""
    samples = [Sample((s.input, *s.args), s.kwargs) for s in inputs_of(ENTRIES[name], dtype)]
    samples = [
        sample
        for sample in samples
        if all(x.layout == torch.strided and not x.is_complex() for x in tensors_of(sample))
        and any(size > 1 for x in tensors_of(sample) for size in x.shape)
        and all(0 < x.numel() < 5000 for x in tensors_of(sample))
    ]
    random.Random(f"{SEED} {name}").shuffle(samples)
    samples.sort(key=lambda s: -min(sum(n > 1 for x in tensors_of(s) for n in x.shape), 2))
    return samples[:count]


def small_shapes(program, small):
    """Each symbol at 0, 1 and 2 with the others as in the example, and then all at once."""
    values = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    users = values[len(values) - len(program.graph_signature.user_inputs) :]
    sizes = [size.node for x in users for size in x.shape if isinstance(size, torch.SymInt)]
    examples = {size.expr: size.hint for size in sizes if size.expr.is_Symbol}
    choices = [{symbol: n} for symbol in examples for n in small]
    choices += [dict.fromkeys(examples, n) for n in small]

    def at(size, choice):
        return (
            size if isinstance(size, int) else max(int(size.node.expr.subs(examples | choice)), 0)
        )

    return list(
        dict.fromkeys(tuple(tuple(at(n, c) for n in x.shape) for x in users) for c in choices)
    )


def resized(tensor, shape):
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.size(axis))
    return tensor.contiguous()


def outcome_at(name, call, program, loaded, tensors):
    is_elementwise = isinstance(ENTRIES[name], UnaryUfuncInfo | BinaryUfuncInfo)
    sample = call.sample(tensors)
    ours = sample.copy()
    try:
        results = tree_map_only(object, as_torch, loaded(*tensors_of(ours)))
    except (ValueError, IndexError, RuntimeError) as error:
        results, is_guard = None, "the condition" in str(error) and "L[" in str(error)
    try:
        reference = Reference(name, call.function, sample, is_elementwise)
    except Exception as error:
        if results is None:
            return "invalid"
        # A check in Python, above the operators, leaves no trace in the file.
        assert graph_runs(program, sample), f"we give a result for {sample}, but: {error}"
        return "unchecked"
    if results is None:
        return "outside the file's guards" if is_guard else "refused"
    try:
        reference.check(tuple(results), ours)
    except AssertionError as error:
        raise AssertionError(f"{error}\nfor the arguments {sample}") from None
    return "right"


def graph_runs(program, sample):
    try:
        program.module(check_guards=False)(*tensors_of(sample.copy()))
    except (ValueError, IndexError, RuntimeError):
        return False
    return True


def as_torch(value):
    return torch.as_tensor(value) if hasattr(value, "dtype") else value


def sweep(name, sample, path):
    """Counts the outcomes, or gives nothing if PyTorch or the table lacks the operator."""
    call, example = (
        Call(ENTRIES[name].op, sample),
        tuple(x.contiguous() for x in tensors_of(sample)),
    )
    sizes = tuple(dict.fromkeys(range(x.dim()), Dim.AUTO) for x in example)
    try:
        program = torch.export.export(call, example, dynamic_shapes=(sizes,))
        program.example_inputs = None
        # As a named Dim has them. Dim.AUTO writes 2, and tolerates the guards that others do not.
        for symbol, bounds in program.range_constraints.items():
            if bounds.lower == 2:
                program.range_constraints[symbol] = type(bounds)(0, bounds.upper)
        torch.export.save(program, path)
    except Exception:
        return {}
    try:
        loaded = firesteel.load(path, threads=1)
    except NotImplementedError:
        return {}
    outcomes = collections.Counter()
    assert outcome_at(name, call, program, loaded, example) == "right"
    for shapes in small_shapes(program, (1, 2) if name in NOT_AT_ZERO else (0, 1, 2)):
        tensors = list(map(resized, example, shapes))
        outcomes[outcome_at(name, call, program, loaded, tensors)] += 1
    return outcomes


@pytest.mark.parametrize(
    "name",
    [name for name in ENTRIES if name in NEVER_REFUSED.split() or is_selected(name, "exported")],
)
def test_an_export_is_right_or_refused(name, tmp_path):
    if name in LEFT_OUT:
        pytest.skip(LEFT_OUT[name])
    entry = ENTRIES[name]
    dtypes = [d for d in (torch.float32, torch.int64) if d in entry.supported_dtypes("cpu")]
    count = 1 if SCOPE == "slice" or isinstance(entry, UnaryUfuncInfo | BinaryUfuncInfo) else 2
    outcomes = collections.Counter()
    for sample in choose_samples(name, dtypes[0], count) if dtypes else []:
        outcomes.update(sweep(name, sample, tmp_path / "model.pt2"))
    if name in NEVER_REFUSED.split():
        assert outcomes["right"] >= 3 and not outcomes["refused"], outcomes
    elif not outcomes:
        pytest.skip("it cannot be exported with dynamic sizes, or has no lowering")
