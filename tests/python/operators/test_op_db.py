"""PyTorch's table of operator tests against eager. docs/operators.md says how to run all of it."""

import outcomes
import pytest
import torch
from agreement import GradientReference, Reference
from expectations import ANY_TIE, DIFFERENT_AT_EXTREMES, FALLBACKS, SKIPS
from harness import IS_PINNED_TORCH
from outcomes import Outcome
from samples import ENTRIES, VARIANTS, draw, is_selected
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from uniqueness import MAY_BE_SINGULAR

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = [
    pytest.param(name, variant, id=f"{name}-{variant}")
    for name, entry in ENTRIES.items()
    for variant in VARIANTS
    if VARIANTS[variant].applies_to(entry) and is_selected(name, variant)
]


def references_for(name, function, samples, kind):
    is_elementwise = isinstance(ENTRIES[name], UnaryUfuncInfo | BinaryUfuncInfo)
    references = []
    for sample in samples:
        try:
            references.append(kind(name, function, sample, is_elementwise))
        except (RuntimeError, TypeError):  # Such as an in-place form that would change the dtype.
            continue
    return references


@pytest.mark.parametrize(("name", "variant"), CASES)
def test_entry_agrees_with_eager(name, variant, request):
    if reason := SKIPS.get(name) or SKIPS.get(f"{name}-{variant}"):
        pytest.skip(reason)
    if variant == "gradient_at_kinks" and name in ANY_TIE:
        pytest.skip("the gradient goes to whichever of the equal elements is chosen")
    if variant == "gradient_at_kinks" and name in MAY_BE_SINGULAR:
        pytest.skip("a matrix of small whole numbers is often singular, and has no gradient there")
    if variant in ("gradient_at_kinks", "int64") and name in DIFFERENT_AT_EXTREMES:
        pytest.skip(DIFFERENT_AT_EXTREMES[name])
    function = VARIANTS[variant].function(ENTRIES[name])
    route = VARIANTS[variant].autodiff
    kind, options = (GradientReference, {"autodiff": route}) if route else (Reference, {})
    with torch.set_grad_enabled(bool(route)):
        references = references_for(name, function, draw(name, variant), kind)
        outcome, cause = outcomes.run(function, references, VARIANTS[variant].dynamic, **options)
    request.node.user_properties += [("variant", variant), ("outcome", outcome.name)]
    if outcome is Outcome.NOT_CAPTURED:
        pytest.skip(f"Dynamo does not capture it: {cause}")
    if outcome is Outcome.FALLBACK:
        is_listed = name in FALLBACKS or f"{name}-{variant}" in FALLBACKS
        if VARIANTS[variant].dtype.is_complex and not is_listed:
            pytest.skip(f"only some operators take complex numbers: {cause}")
        if not is_listed and not IS_PINNED_TORCH:
            pytest.skip(f"this release has other entries and definitions: {cause}")
        assert is_listed, cause
