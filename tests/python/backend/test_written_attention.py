"""Attention that is written out becomes one kernel, and keeps the written form's answers."""

import math

import pytest
import torch
from harness import check

import firesteel


def masked(filler, biased=True):
    def attend(q, k, v, bias, mask):
        scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
        scores = scores + bias if biased else scores
        return scores.masked_fill(mask, filler).softmax(-1) @ v

    return attend


def added(q, k, v, bias, mask):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, q.shape[:2])
    return (torch.where(mask, -math.inf, bias) + scores * 0.2).softmax(-1) @ v


@pytest.mark.parametrize("attend", [masked(-math.inf), masked(-3e38), masked(-1e9, False), added])
def test_a_query_that_sees_nothing_gets_eagers_answer(attend):
    mask = torch.rand(2, 1, 70, 65) < 0.3
    mask[1, 0, 4] = True
    bias = torch.randn(3, 70, 65)
    bias[2, 9] = -math.inf
    q, k, v = torch.randn(2, 3, 70, 12), torch.randn(2, 3, 65, 12), torch.randn(2, 3, 65, 5)
    check(attend, (q, k, v, bias, mask))
    kernels = firesteel.explain(attend, q, k, v, bias, mask, runs=1, quiet=True).kernels
    assert sum(kernel.name.startswith("attention") for kernel in kernels) == 1
