"""Sizes that depend on the data, and the operators around a model, on the quick path."""

import pytest
import torch
from capturing import check, compile_whole, quietly, runs_python
from harness import Activity, check_call
from torch import nn
from torch.testing import assert_close

import firesteel


def scores(count, length=8):
    """Of which `count` are positive."""
    signs = torch.where(torch.randperm(length) < count, 1, -1)
    return (torch.rand(length) + 0.1) * signs


def with_boxes(*counts):
    return [(scores(count), torch.randn(8, 4)) for count in counts]


def best_boxes(x, boxes):
    keep = x > 0
    kept = boxes[keep].reshape(-1, 4) * x[keep, None]
    best = x[keep].topk(torch.sym_min(kept.shape[0], 3)).indices
    return kept[best], kept.mean(0), kept[1:], keep.nonzero(), len(kept)


@pytest.mark.parametrize("first", [0, pytest.param(1, marks=pytest.mark.long), 5])
def test_one_version_serves_every_count(first):
    check(best_boxes, *with_boxes(first, 4, 0, 1, 8), graphs=1)


def test_a_comparison_of_a_count_is_a_guard():
    def function(x, total):
        total += 1
        kept = x[x > 0]
        return kept.max() if kept.numel() > 0 else x.sum()

    check(function, *[(scores(n), torch.zeros(())) for n in (3, 0, 5, 1, 0)], graphs=2)


def test_what_means_something_else_at_one_element_gets_a_version():
    def function(x, boxes):
        return boxes[x > 0].squeeze() * 2

    check(function, *with_boxes(3, 1, 5, 0, 1), graphs=2)


def test_counts_that_python_keeps_needing_lead_to_the_slow_path():
    def function(x):
        return sum(x[x > 0], torch.zeros(()))

    compiled, activity = firesteel.compile(function), Activity()
    with quietly():
        for count in (2, 3, 2, 4):
            check_call(function, compiled, (scores(count),))
    assert "capture" in activity.fallbacks


def test_a_count_outlives_the_graph_that_finds_it():
    def function(x, boxes):
        kept = boxes[x > 0]
        scale = 2 if boxes.abs().sum() > 0 else 3
        return kept * scale + torch.ones(len(kept), 1)

    check(function, *with_boxes(3, 1, 0, 6), graphs=1)


def test_the_places_of_a_split_are_read_anew():
    def function(x, places):
        return [piece * 2 for piece in torch.tensor_split(x, places)]

    check(function, *[(torch.randn(6), torch.tensor([place])) for place in (2, 4)], graphs=2)


def test_a_random_count_is_not_drawn_until_it_fits():
    def function(x):
        return x + (len(x[torch.rand_like(x) > 0.5]) > 2)

    with pytest.raises(NotImplementedError, match="random"):
        compile_whole(function)(torch.ones(4))


def test_gradients_pass_found_sizes():
    def function(x, boxes):
        kept = boxes[x > 0]
        return kept.sin(), kept.square().sum()

    compiled, activity = compile_whole(function), Activity()
    for x, boxes in with_boxes(3, 0, 6):
        boxes.requires_grad_()
        ours, theirs = (
            torch.autograd.grad(sum(map(torch.sum, f(x, boxes))), boxes)
            for f in (compiled, function)
        )
        assert_close(ours, theirs)
    assert activity.graphs == 1


def test_symbols_and_found_sizes_meet():
    def function(labels):
        runs = torch.unique_consecutive(labels, dim=0)
        values, counts = runs[runs != 0].unique(return_counts=True)
        return values.repeat_interleave(counts), labels.bincount() / len(labels)

    calls = [(torch.randint(4, (length,)),) for length in (9, 2, 30)]
    check(function, *calls, graphs=1, dynamic=True)


@pytest.mark.long
def test_suppression_and_pooling_take_the_quick_path():
    ops = pytest.importorskip("torchvision").ops

    def function(x, corners, image):
        boxes = torch.cat([corners, corners + 4], 1)[x > 0]
        kept = boxes[ops.nms(boxes, x[x > 0], 0.3)[:5]]
        return kept, ops.roi_align(image, [kept], 2)

    calls = [(scores(n), torch.rand(8, 2) * 8, torch.randn(1, 2, 12, 12)) for n in (4, 0, 8, 1)]
    check(function, *calls, graphs=1)


@pytest.mark.long
def test_spectra_and_solvers_take_the_quick_path():
    def function(x):
        spectrum = torch.fft.rfft(x)
        gram = x @ x.T + torch.eye(3)
        return spectrum, torch.fft.irfft(spectrum * spectrum.conj()), torch.linalg.solve(gram, x)

    check(function, *[(torch.rand(3, length),) for length in (8, 14)], graphs=1, dynamic=True)


@pytest.mark.long
def test_a_recurrent_layer_takes_any_length():
    layer = nn.LSTM(3, 4, bidirectional=True).eval()
    compiled = check(layer, *[(torch.randn(n, 2, 3),) for n in (5, 6, 11)], graphs=2)
    with torch.no_grad():
        assert not runs_python(nn.LSTM.forward, lambda: compiled(torch.randn(7, 2, 3)))


@pytest.mark.long
def test_branches_and_loops_are_right():
    def function(x):
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.while_loop(lambda y: y.abs().sum() < 20, lambda y: (y * 2,), (x,))[0]

    compiled, activity = firesteel.compile(function), Activity()
    with quietly():
        for count in (8, 0, 3):
            check_call(function, compiled, (scores(count),))
    assert activity.native_calls > 0
