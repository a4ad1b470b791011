"""The comparison behind test_op_db.py must notice wrong results."""

import pytest
import samples
import torch
from agreement import Reference
from samples import Sample


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y * (1 + 1e-4),
        lambda y: y.double(),
        lambda y: y[None],
        lambda y: y.index_fill(0, torch.tensor([3]), float("nan")),
    ],
)
def test_a_wrong_result_is_refused(spoil):
    sample = Sample((torch.randn(9),), {})
    reference = Reference("exp", torch.exp, sample)
    reference.check(sample.args[0].exp(), sample)
    with pytest.raises(AssertionError):
        reference.check(spoil(sample.args[0].exp()), sample)


def test_a_nan_scalar_agrees_only_with_nan():
    nan = float("nan")
    for given, wrong in ((1.0, nan), (nan, 1.0)):
        sample = Sample((torch.tensor(given),), {})
        reference = Reference("item", torch.Tensor.item, sample)
        reference.check(given, sample)
        with pytest.raises(AssertionError):
            reference.check(wrong, sample)


def test_the_slices_cover_the_table_once(monkeypatch):
    taken = []
    for number in range(samples.SLICES):
        monkeypatch.setattr(samples, "SCOPE", "slice")
        monkeypatch.setattr(samples, "SLICE", number)
        taken += [name for name in samples.ENTRIES if samples.is_selected(name, "float32")]
    assert sorted(taken) == sorted(samples.ENTRIES)


def test_a_changed_argument_is_refused():
    sample = Sample((torch.randn(9),), {})
    with pytest.raises(AssertionError):
        Reference("exp", torch.exp, sample).check(
            sample.args[0].exp(), Sample((torch.zeros(9),), {})
        )


def test_a_tie_may_name_any_equal_element_but_no_other():
    sample = Sample((torch.tensor([5, 1, 5, 0]), 1), {})
    reference = Reference("topk", torch.topk, sample)
    for index in (0, 2):
        reference.check((torch.tensor([5]), torch.tensor([index])), sample)
    with pytest.raises(AssertionError):
        reference.check((torch.tensor([5]), torch.tensor([1])), sample)
