"""Inputs of any strides are read where they lie, and outputs have eager's strides."""

import pytest
import torch
import torch.nn.functional as F
from harness import Activity, check, compile_strictly

LAYOUTS = {
    "contiguous": lambda: torch.randn(2, 5, 6, 7),
    "channels last": lambda: torch.randn(2, 5, 6, 7).contiguous(memory_format=torch.channels_last),
    "permuted": lambda: torch.randn(7, 2, 6, 5).permute(1, 3, 2, 0),
    "stepped": lambda: torch.randn(2, 5, 12, 21)[:, :, ::2, ::3],
    "offset": lambda: torch.randn(3, 5, 6, 9)[1:, :, :, 1:8],
    "expanded": lambda: torch.randn(1, 5, 1, 7).expand(2, 5, 6, 7),
    "self-overlapping": lambda: torch.randn(64).as_strided((2, 5, 6, 7), (9, 3, 2, 1), 4),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_of_every_layout(layout, dynamic):
    def function(x, weight):
        return x * 2 + 1, x.sum(2), x.softmax(1), F.conv2d(x, weight), x @ x.mT, x.flatten(1) + 1

    check(function, (LAYOUTS[layout](), torch.randn(4, 5, 3, 3)), dynamic=dynamic, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8])
def test_elements_that_lie_a_few_apart(dtype):
    def function(x):
        return [x[step % 3 :: step] + 1 for step in (2, 3, 4, 5, 7, 9, 10)]

    check(function, (torch.randint(200, (1000,)).to(dtype),))


def test_the_offset_may_change_between_calls():
    data = torch.randn(40)
    check(lambda x: x.cumsum(0) * 2, (data[:17],), (data[1:18],), (data[23:],), graphs=1)


def test_as_strided_counts_from_the_storage_not_from_the_argument():
    data = torch.randn(40)
    check(lambda x: x.as_strided((3, 2), (2, 1), 5) + 1, (data[3:20],))


def test_as_strided_sees_a_new_offset():
    data = torch.randn(40)
    check(
        lambda x: x.as_strided((3, 2), (2, 1), 5) + 1,
        (data[3:20],),
        (data[4:21],),
        fallbacks={"as_strided"},
    )


def test_outputs_keep_gaps_that_were_asked_for():
    def function(x):
        spaced = torch.empty_strided((3, 4), (1, 7))
        spaced.copy_(x.exp())
        return spaced, (x + 1)[:, ::2], (x * 3).t(), x.sin()[1]

    check(function, (torch.randn(3, 4),), (torch.randn(4, 3).t(),))


def test_memory_formats_that_are_asked_for():
    def function(x):
        last = x.contiguous(memory_format=torch.channels_last)
        return last, last.relu().contiguous(), torch.zeros_like(last), last.clone().to(torch.half)

    check(function, (torch.randn(2, 3, 4, 5),))


def test_an_expanded_output_stays_expanded():
    check(lambda x: (x + 1).expand(4, 3, 5), (torch.randn(3, 1),))


def test_outputs_that_are_inputs_or_views_of_them():
    def function(x, y):
        return x, x[1:], y.t(), y.detach(), x.contiguous(), y.reshape(-1), x + 1

    check(function, (torch.randn(6), torch.randn(3, 4)), (torch.randn(6), torch.randn(4, 3).t()))


def test_outputs_that_share_memory_with_each_other():
    def function(x):
        y = x * 2
        return y, y, y[0], *y.chunk(2, 1), y.view(torch.int32)

    check(function, (torch.randn(3, 4),))


def test_equal_outputs_do_not_share_memory():
    check(
        lambda x: (x + 1, x + 1, x.clone(), x * 1, torch.ones(3), torch.ones(3)), (torch.ones(3),)
    )


def test_each_call_returns_memory_of_its_own():
    activity = Activity()
    compiled = compile_strictly(lambda x: (x + 1, torch.tensor([1.0, 2.0])))
    first = compiled(torch.zeros(2))
    first[1].zero_()
    second = compiled(torch.ones(2))
    assert [t.tolist() for t in (*first, *second)] == [[1, 1], [0, 0], [2, 2], [1, 2]]
    assert activity.native_calls == 2


def test_a_lazily_negated_input():
    values = torch.randn(5, dtype=torch.complex64)
    compiled = compile_strictly(lambda x, y: x + y.exp())
    activity = Activity()
    y = torch.randn(5)
    for x in (values.imag, values.conj().imag):
        torch.testing.assert_close(compiled(x, y), x + y.exp())
    assert activity.native_calls == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (0, 0)])
def test_sizes_zero_and_one(shape, dynamic):
    def function(x):
        joined = torch.cat([x, x + 1])
        return joined, x.sum(0), x.mean(1), x.t() @ x, x.prod(), x.softmax(1), x[:0].reshape(0, 3)

    check(function, (torch.randn(shape),), dynamic=dynamic)


def reversed_axes(*shape):
    return torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])


def channels_last(*shape):
    return torch.randn(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


@pytest.mark.parametrize("layout", [reversed_axes, channels_last])
def test_strides_are_eagers_where_fake_tensors_have_others(layout):
    def function(line, image, volume, plain, labels):
        statistics = plain[0, :, 0, 0].abs(), plain[1, :, 0, 0].abs()
        results = [
            F.logsigmoid(image),
            F.batch_norm(line, *statistics),
            F.batch_norm(image, None, None, training=True),
            F.group_norm(image, 2),
            F.channel_shuffle(image, 2),
            F.interpolate(line, scale_factor=2),
            F.pad(volume, (1,) * 6, "reflect"),
            F.pad(volume, (1,) * 6, "replicate"),
            F.cross_entropy(image, labels, reduction="none"),
            F.binary_cross_entropy(image.sigmoid(), plain.sigmoid(), reduction="none"),
            F.one_hot(labels, 4),
            plain.ldexp(image),
            image.ldexp(plain),
            image // 2,
            image.copysign(plain),
            plain.xlogy(image.abs()),
        ]
        return results, [result.sin() for result in results]

    shapes = (2, 4, 3), (2, 4, 3, 5), (2, 4, 3, 2, 3)
    args = *(layout(*shape) for shape in shapes), torch.randn(2, 4, 3, 5)
    check(function, (*args, reversed_axes(2, 3, 5).abs().long().clamp(max=3)), tolerance=1e-4)
