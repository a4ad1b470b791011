"""examples/recommend.py: a DLRM's training step compiles whole, and is eager's."""

import copy

import pytest
import recommend
import torch
from harness import Activity

from benchmarks.workloads.recommender import TorchRecModel, eager_step

TABLE_ROWS = [50, 7, 2000]


def own_model():
    return recommend.DLRM(TABLE_ROWS, 8, 16)


def torchrecs_model():
    return TorchRecModel(TABLE_ROWS, 8, 16)


@pytest.mark.parametrize(
    ("new_model", "adagrad"),
    [
        (own_model, True),
        pytest.param(own_model, False, marks=pytest.mark.long),
        pytest.param(torchrecs_model, True, marks=pytest.mark.long),
        pytest.param(torchrecs_model, False, marks=pytest.mark.long),
    ],
)
def test_steps_on_jagged_batches_reach_eagers_weights(new_model, adagrad):
    model = new_model()
    twin = copy.deepcopy(model)
    tables = [p for p in model.parameters() if p.dim() == 2 and len(p) in TABLE_ROWS]
    step = recommend.compile_step(model, model.loss, tables, 0.05, adagrad, fallback=False)
    expected_step = eager_step(twin, 0.05, adagrad)
    for number in range(6):
        batch, activity = recommend.made_up_batch(TABLE_ROWS, 12, longest=3), Activity()
        torch.testing.assert_close(step(batch), expected_step(batch))
        # Forward, backward, the dense update and one for each table.
        assert (activity.native_calls, activity.fallbacks) == (3 + len(tables), set())
        assert number < 3 or activity.graphs == 0
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-4)

    # One feature has no ids at all, and another a single one.
    lengths = torch.zeros_like(batch.lengths)
    lengths[0, 3], lengths[2] = 1, 2
    batch = batch._replace(ids=torch.randint(50, (25,)), lengths=lengths)
    torch.testing.assert_close(step(batch), expected_step(batch))
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.long
def test_the_example_learns():
    losses = recommend.main(
        ["--tables=3", "--rows=100", "--hidden=32", "--batch=256", "--steps=150"]
    )
    assert sum(losses[-10:]) < 0.9 * sum(losses[:10])
