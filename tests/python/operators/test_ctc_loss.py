"""The loss of connectionist temporal classification. Dynamo does not capture it."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from direct import check_directly, evaluated
from harness import Activity

import firesteel

aten = torch.ops.aten

# With a repeated label, an empty target, no frames, too few frames, and a blank as the last label.
TARGETS = [[1, 2, 2, 3], [], [], [4, 4, 1], [3], [2, 0], [1]]
FRAMES = [9, 5, 0, 3, 1, 8, 0]


def sequences(is_padded, dtype=torch.float32):
    logs = torch.randn(9, len(TARGETS), 5, dtype=dtype).log_softmax(2)
    padded = torch.tensor([own + [-100] * (6 - len(own)) for own in TARGETS])
    targets = padded if is_padded else padded[padded >= 0].int()
    return logs, targets, FRAMES, [len(own) for own in TARGETS]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("is_padded", [False, True])
def test_every_form_and_the_backward_operator(is_padded, dtype):
    logs, targets, *lists = sequences(is_padded, dtype)
    logs[2, 0, 4] = -math.inf
    tensors = [torch.tensor(own) for own in lists]
    for reduction, zero_infinity in itertools.product(range(3), [False, True]):
        check_directly(aten.ctc_loss.IntList, logs, targets, *lists, 0, reduction, zero_infinity)
        check_directly(aten.ctc_loss.Tensor, logs, targets, *tensors, 0, reduction, zero_infinity)
    check_directly(aten.ctc_loss.IntList, logs[:, 0], targets.flatten()[:4], [9], [4], 4, 0)

    losses, forward = aten._ctc_loss(logs, targets, *lists)
    ours = evaluated(aten._ctc_loss.default, logs, targets, *lists)
    assert ours[1].shape == forward.shape
    torch.testing.assert_close((ours[0], ours[1][0]), (losses, forward[0]))
    upstream = torch.randn_like(losses)
    backward = aten._ctc_loss_backward
    for operator, lengths, zero_infinity in (
        (backward.default, lists, False),
        (backward.Tensor, tensors, True),
    ):
        check_directly(
            operator, upstream, logs, targets, *lengths, losses, forward, 0, zero_infinity
        )


def test_long_sequences_keep_their_digits():
    def loss(logs, targets):
        return F.ctc_loss(logs, targets, [600], [150], reduction="sum")

    logs = torch.randn(600, 1, 4).mul(9).log_softmax(2).requires_grad_()
    targets = torch.randint(1, 4, (1, 150))
    results = firesteel.compile(loss)(logs, targets), loss(logs.double(), targets).float()
    torch.testing.assert_close(*[(y, torch.autograd.grad(y, logs)) for y in results])


@pytest.mark.parametrize("is_padded", [False, True])
def test_training_at_any_size(is_padded):
    def loss(logits, *rest):
        return F.ctc_loss(logits.log_softmax(2).transpose(0, 1), *rest, zero_infinity=True)

    activity, compiled = Activity(), firesteel.compile(loss, dynamic=True)
    for batch, frames, classes, most in ((3, 12, 5, 7), (6, 30, 9, 20), (4, 8, 11, 10)):
        logits = torch.randn(batch, frames, classes, requires_grad=True)
        counts = torch.randint(most // 2, most + 1, (batch,))
        targets = torch.randint(1, classes, (batch, most) if is_padded else (int(counts.sum()),))
        rest = targets, torch.randint(frames // 2, frames + 1, (batch,)), counts
        results = [function(logits, *rest) for function in (compiled, loss)]
        torch.testing.assert_close(*[(y, torch.autograd.grad(y, logits)) for y in results])
    assert (activity.graphs, activity.fallbacks) == (1, set())


def test_bad_lengths_and_labels_are_errors():
    logs, padded = torch.randn(5, 2, 4), torch.ones(2, 3, dtype=torch.int64)
    for complaint, targets, frames, counts, blank in [
        ("input_lengths must be between", padded, [6, 5], [1, 1], 0),
        ("input_lengths must be between", padded, [5, -1], [1, 1], 0),
        ("input_lengths must be of size", padded, [5], [1, 1], 0),
        ("input_lengths must be integral", padded, [5.0, 5.0], [1, 1], 0),
        ("target_lengths must be between", padded, [5, 5], [4, 1], 0),
        ("target_lengths must", padded[0], [5, 5], [-1, 4], 0),
        ("target_lengths must", padded[0], [5, 5], [2**62, 2**62], 0),
        ("target_lengths must add up", padded[0], [5, 5], [1, 1], 0),
        ("blank must be in label range", padded, [5, 5], [1, 1], 4),
        ("no class", padded * 4, [5, 5], [1, 1], 0),
        ("no class", -padded, [5, 5], [1, 1], 0),
    ]:
        lengths = torch.tensor(frames), torch.tensor(counts)
        with pytest.raises((RuntimeError, ValueError), match=complaint):
            evaluated(aten.ctc_loss.Tensor, logs, targets, *lengths, blank)
