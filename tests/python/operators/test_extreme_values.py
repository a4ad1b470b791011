"""Functions of one and two numbers at the ends of their ranges, where formulas tend to break."""

import itertools

import outcomes
import pytest
import torch
from agreement import Reference
from expectations import DIFFERENT_AT_EXTREMES, FALLBACKS, SKIPS
from samples import ENTRIES, Sample, inputs_of, is_selected
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

pytestmark = pytest.mark.filterwarnings("ignore")

MAGNITUDES = [0.0, 1e-30, 1e-6, 0.5, 0.999, 1.0, 2.0, 2.5, 19.25, 87.0, 1000.5, 1e18, float("inf")]
FLOATS = [float("nan"), *MAGNITUDES, *[-x for x in MAGNITUDES]]
INTEGERS = [1, 2, 3, 7, 64, 127, -1, -2, -7, -127]
NUMBERS = {"float32": FLOATS, "float64": FLOATS, "int8": INTEGERS}

CASES = [
    pytest.param(name, dtype, id=f"{name}-{dtype}")
    for name, entry in ENTRIES.items()
    if isinstance(entry, UnaryUfuncInfo | BinaryUfuncInfo) and name not in FALLBACKS | SKIPS
    for dtype in NUMBERS
    if getattr(torch, dtype) in entry.supported_dtypes("cpu") and is_selected(name, dtype)
]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_function_agrees_with_eager(name, dtype):
    if reason := DIFFERENT_AT_EXTREMES.get(name) or SKIPS.get(f"{name}-{dtype}"):
        pytest.skip(reason)
    entry = ENTRIES[name]
    arity = 1 if isinstance(entry, UnaryUfuncInfo) else 2
    rows = list(itertools.product(NUMBERS[dtype], repeat=arity))
    args = tuple(torch.tensor(rows, dtype=getattr(torch, dtype)).t().contiguous())
    first = next(iter(inputs_of(entry, args[0].dtype)))
    sample = Sample((*args, *first.args[arity - 1 :]), first.kwargs)
    reference = Reference(name, entry.op, sample, is_elementwise=True)
    assert outcomes.run(entry.op, [reference]) == (outcomes.Outcome.NATIVE, "")
