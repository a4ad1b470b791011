"""Code that was compiled for dynamic sizes is right at sizes other than those it was shown."""

import pytest
import torch
import torch.nn.functional as F
from harness import ONCE_IF_RECENT, check


def grid_for(x):
    return x[:, :2].permute(0, 2, 3, 1).sin() * 1.3


# Each takes a tensor of shape [batch, 4, height, width].
FUNCTIONS = {
    "slices": lambda x: x[:, :, 1:-1, -3:] + x[:, :, 2:, :1],
    "stepped_slice": lambda x: x[..., 1::3] * 2,
    "roll_and_flip": lambda x: x.roll((2, -3), (2, 3)).flip(2),
    "triangle": lambda x: x.triu(1) + x.tril(-2),
    "unfold": lambda x: x.unfold(3, 3, 2).sum(-1),
    "repeat": lambda x: x.repeat(2, 1, 1, 3).repeat_interleave(2, 2),
    "pads": lambda x: F.pad(F.pad(x, (2, 1, 0, 3), "reflect"), (1, -1, 2, 0), value=3.0),
    "replicate": lambda x: F.pad(x, (2, 1, 0, 3), "replicate"),
    "statistics": lambda x: (*torch.var_mean(x, (2, 3)), x.logsumexp(2), x.norm(dim=3)),
    "extremes": lambda x: (*x.max(2), x.argmin(), *x.cummax(3)),
    "scans": lambda x: (x.cumsum(2), x.sigmoid().cumprod(3), x.logcumsumexp(1)),
    "order": lambda x: (*x.sort(3), *x.topk(3, 2), *x.median(3)),
    "search": lambda x: torch.searchsorted(x[0, 0, 0].sort().values, x),
    "norms": lambda x: F.group_norm(x, 2) + F.layer_norm(x, x.shape[3:]) + F.instance_norm(x),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "average_pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive_pools": lambda x: F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_max_pool2d(x, (3, 4)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2.0),
    "nearest_to_size": lambda x: F.interpolate(x, (12, 9)),
    "bilinear": lambda x: F.interpolate(x, (12, 9), mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, (12, 9), mode="bicubic", align_corners=True),
    "antialiased": lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
    "grid_sample": lambda x: F.grid_sample(x, grid_for(x), "bilinear", "reflection", False),
    "transposed_conv": lambda x: F.conv_transpose2d(x, x[:2, :, :4, :3].transpose(0, 1), stride=2),
    "einsum": lambda x: torch.einsum("bchw,bdhw->bcd", x, x.cos()),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmin(1), label_smoothing=0.1),
    "sequences": lambda x: x * torch.eye(x.size(2), x.size(3)) + torch.arange(x.size(3), 0, -1),
}
SHAPES = [(2, 4, 7, 10), (3, 4, 12, 9), (5, 4, 6, 18), (2, 4, 19, 7)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_compile_serves_every_size(name):
    calls = [(torch.randn(shape),) for shape in SHAPES]
    for axis in (0, 2, 3):
        torch._dynamo.mark_dynamic(calls[0][0], axis)
    graphs = ONCE_IF_RECENT if name in ("max_pool", "average_pool") else 1
    check(FUNCTIONS[name], *calls, graphs=graphs, tolerance=1e-4)
