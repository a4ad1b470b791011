"""One infinity or NaN among ordinary numbers reaches the results that it reaches in eager."""

import math

import torch
import torch.nn.functional as F
from harness import compile_strictly


def of_image(x, w):
    """`x` is [2, 4, 6, 6], and `w` [4, 4, 3, 3]."""
    rows, labels = x.flatten(0, 2), torch.arange(48) % 6
    grid = torch.linspace(-0.9, 0.8, 36).view(2, 3, 3, 2)
    return {
        "convolution": F.conv2d(x, w, padding=1),
        "strided convolution": F.conv2d(x, w, stride=2),
        "depthwise": F.conv2d(x, w[:, :1], padding=1, groups=4),
        "transposed convolution": F.conv_transpose2d(x, w, stride=2),
        "product": rows[:, :3] @ w[0, 0],
        "average pool": F.avg_pool2d(x, 3, 2, 1),
        "adaptive pool": F.adaptive_avg_pool2d(x, 4),
        "max pool": F.max_pool2d(x, 3, 2, 1),
        "adaptive max pool": F.adaptive_max_pool2d(x, 4),
        "nearest": F.interpolate(x, scale_factor=2),
        "bilinear": F.interpolate(x, size=(8, 10), mode="bilinear"),
        "bicubic": F.interpolate(x, size=(8, 10), mode="bicubic"),
        "antialiased": F.interpolate(x, size=(4, 4), mode="bilinear", antialias=True),
        "grid sample": F.grid_sample(x, grid, align_corners=False),
        "fold": F.fold(F.unfold(x, 3, padding=1), 6, 3, padding=1),
        "triangle": x.tril(),
        "diagonal": torch.diag_embed(rows),
        "trace": x[0, 1].trace(),
        "softmax": rows.softmax(1),
        "log softmax": rows.log_softmax(1),
        "logsumexp": rows.logsumexp(1),
        "logcumsumexp": rows.logcumsumexp(1),
        "cumsum": rows.cumsum(1),
        "cumprod": rows.cumprod(1),
        "cummax": rows.cummax(1).values,
        "cross entropy": F.cross_entropy(rows, labels, reduction="none"),
        "ignored label": F.nll_loss(rows, labels, ignore_index=2),
        "layer norm": F.layer_norm(rows, [6]),
        "rms norm": F.rms_norm(rows, [6]),
        "variance": rows.var(1),
        "norm": rows.norm(dim=1),
        "mean": rows.mean(1),
        "nanmean": rows.nanmean(1),
        "median": rows.median(1).values,
        "distances": ((rows[:, None, :3] - rows[None, :, :3]) ** 2).sum(2),
        "bag": F.embedding_bag(labels.view(8, 6) + 6, rows, mode="sum", padding_idx=8),
        "addmm": torch.addmm(rows, rows.nan_to_num(0, 0, 0), w.view(-1, 6)[:6], beta=0),
    }


def test_operators_over_many_elements():
    compiled = compile_strictly(of_image)
    differing = []
    for number in (math.inf, -math.inf, math.nan):
        for position in ((0, 0, 2, 2), (0, 1, 0, 5)):
            x, w = torch.randn(2, 4, 6, 6), torch.randn(4, 4, 3, 3)
            x[position] = number
            actual = compiled(x, w)
            differing += [
                (name, number, position)
                for name, expected in of_image(x, w).items()
                if not torch.allclose(actual[name], expected, 1e-4, 1e-4, equal_nan=True)
            ]
    assert not differing
