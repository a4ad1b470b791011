"""torchvision's operators against its own kernels."""

import math

import pytest
import torch
from direct import check_directly, evaluated
from harness import Activity, check_call, compile_strictly

import firesteel

torchvision = pytest.importorskip("torchvision")
ops, kernels = torchvision.ops, torch.ops.torchvision

AWKWARD_BOXES = [
    [0, 4, 4, 4, 4],
    [1, -9, -7, 3, 5],
    [0, 10, 8, 40, 50],
    [1, 90, 90, 99, 99],
    [0, -30, -30, -20, -20],
    [0, -1, -1, 1, 1],
    [1, 0, 0, 22, 18],
    [0, 1, 3, 5, 9],
    [1, -3000, 2, 3000, 7],
]
# The operator, what follows the output size, and the channels that a bin reads.
POOLINGS = {
    "align": (kernels.roi_align.default, (2, False), 1),
    "align_adaptively": (kernels.roi_align.default, (0, False), 1),
    "aligned": (kernels.roi_align.default, (3, True), 1),
    "aligned_adaptively": (kernels.roi_align.default, (-1, True), 1),
    "maximum": (kernels.roi_pool.default, (), 1),
    "sensitive_align": (kernels.ps_roi_align.default, (2,), 6),
    "sensitive_align_adaptively": (kernels.ps_roi_align.default, (-1,), 6),
    "sensitive_mean": (kernels.ps_roi_pool.default, (), 6),
}


def random_boxes(count, images=2, side=20):
    corners = torch.rand(count, 2) * side - 2
    sizes = torch.rand(count, 2) * side
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + sizes], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", POOLINGS)
def test_regions_and_their_backward_operators(name, dtype):
    operator, settings, planes = POOLINGS[name]
    backward = getattr(kernels, f"_{operator.overloadpacket.__name__}_backward").default
    many = torch.cat([random_boxes(8), torch.tensor(AWKWARD_BOXES)]).to(dtype)
    for boxes, channels in ((many, 37), (many[:1], 5), (many[:0], 2), (many, 0)):
        x = torch.randn(2, channels * planes, 9, 11, dtype=dtype).mul(2).round()
        bins, *rest = check_directly(operator, x, boxes, 0.5, 2, 3, *settings)
        sizes = (*settings, *x.shape) if planes > 1 else (*x.shape, *settings)
        check_directly(backward, torch.randn_like(bins), boxes, *rest, 0.5, 2, 3, *sizes)


@pytest.mark.parametrize("name", POOLINGS)
def test_regions_with_pixels_that_are_not_finite(name):
    operator, settings, planes = POOLINGS[name]
    x = torch.randn(2, 3, planes, 9, 11)
    for channel, number in enumerate([math.nan, math.inf, -math.inf]):
        x[0, channel, :, 0, 0] = x[:, channel, :, 3, 2] = x[1, channel, :, 8, 10] = number
    check_directly(
        operator, x.flatten(1, 2), torch.tensor(AWKWARD_BOXES).float(), 0.5, 2, 3, *settings
    )


@pytest.mark.parametrize(
    "name", ["align", "aligned", "maximum", "sensitive_align", "sensitive_mean"]
)
def test_boxes_that_are_inside_out(name):
    operator, settings, planes = POOLINGS[name]
    boxes = torch.tensor([[0, 15, 12, 3, 2], [0, 2, 12, 9, 2.5]])
    check_directly(operator, torch.randn(1, planes, 9, 11), boxes, 0.5, 2, 3, *settings)


@pytest.mark.parametrize("name", POOLINGS)
def test_boxes_that_torchvision_cannot_take_give_a_result_or_an_error(name):
    operator, settings, planes = POOLINGS[name]
    x = torch.ones(2, planes, 9, 11)
    ends = [math.nan, math.inf, -math.inf, 3e38, -1e20, 4e9, -4e9, 3.0]
    boxes = torch.tensor([[1, a, a, b, b] for a in ends for b in ends])
    bins = evaluated(operator, x, boxes, 1.0, 2, 3, *settings)[0]
    assert ((bins >= 0) & (bins <= 1.001) | bins.isnan()).all()
    without_pixels = evaluated(operator, x[:, :, :0], boxes, 1.0, 2, 3, *settings)[0]
    assert not without_pixels.nan_to_num().any()
    without_channels = evaluated(operator, x[:, :0], boxes, 1.0, 2**40, 3, *settings)[0]
    assert without_channels.numel() == 0
    for image in (2, -1, math.nan, 1e30):
        with pytest.raises(IndexError, match="not in the batch"):
            evaluated(operator, x, torch.tensor([[image, 0, 0, 4.0, 4]]), 1.0, 2, 3, *settings)


def pool_in_every_way(x, boxes):
    return (
        ops.roi_align(x, boxes, (2, 3), 0.5, -1, True),
        ops.roi_align(x.sin(), boxes, 3, 0.5, 2),
        ops.roi_pool(x, boxes, (2, 3), 0.5),
        ops.ps_roi_align(x, boxes, (2, 3), 0.5, 2),
        ops.ps_roi_pool(x, boxes, (2, 3), 0.5),
    )


def with_gradients(function, *args):
    results = function(*args)
    generator = torch.Generator().manual_seed(1)
    upstreams = [torch.randn(y.shape, generator=generator) for y in results]
    variables = [x for x in args if x.requires_grad]
    return results, torch.autograd.grad(results, variables, upstreams)


def check_gradients(function, calls, autodiff):
    activity = Activity()
    compiled = compile_strictly(function, autodiff=autodiff)
    for args in calls:
        actual, expected = with_gradients(compiled, *args), with_gradients(function, *args)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert (activity.graphs, activity.fallbacks) == (1, set())
    return compiled


ROUTES = ["firesteel", pytest.param("torch", marks=pytest.mark.long)]


@pytest.mark.parametrize("autodiff", ROUTES)
def test_regions_train_at_any_size_and_on_any_threads(autodiff):
    calls = [
        (torch.randn(images, 42, *sides, requires_grad=True), random_boxes(count, images))
        for images, sides, count in ((2, (9, 11), 7), (3, (14, 6), 150))
    ]
    torch._dynamo.mark_dynamic(calls[0][0], [0, 2, 3])
    torch._dynamo.mark_dynamic(calls[0][1], 0)
    compiled = check_gradients(pool_in_every_way, calls, autodiff)
    outcomes = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        outcomes.append(with_gradients(compiled, *calls[1]))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_suppression_with_ties_and_boxes_that_are_no_numbers():
    def suppress(boxes, scores):
        plain = [ops.nms(boxes, scores, limit) for limit in (0.0, 0.2, 1 / 3, 0.5)]
        return *plain, ops.nms(boxes.double(), scores.double(), 0.2)

    # Not through Dynamo, which torchvision tells that at least two boxes are kept.
    activity, compiled = Activity(), firesteel.compile(suppress, dynamic=True)
    for count in (40, 7, 500, 1, 0):
        boxes, scores = torch.randint(9, (count, 4)).float(), torch.randint(9, (count,)).float()
        boxes[:, 2:] += boxes[:, :2] - 1
        scores[1:4:2], boxes[2:3, 1], boxes[4:5, 2] = math.nan, math.nan, math.inf
        check_call(suppress, compiled, (boxes, scores))
    assert activity.native_calls >= 5
    assert not activity.fallbacks


def deformable_operands(batch, sides, groups, offset_groups, steps, dtype=torch.float32):
    stride, padding, dilation = steps
    x, weight = torch.randn(batch, 12, *sides), torch.randn(6, 12 // groups, 3, 2)
    outer = torch.conv2d(x, weight, None, stride, padding, dilation, groups).shape[2:]
    offset = torch.randn(batch, 12 * offset_groups, *outer) * 2
    offset[:, ::3] = offset[:, ::3].round()  # At whole pixels, the slope has a kink.
    mask = torch.rand(batch, 6 * offset_groups, *outer)
    return [own.to(dtype) for own in (x, weight, offset, mask, torch.randn(6))]


@pytest.mark.parametrize(
    ("batch", "groups", "offset_groups", "steps", "has_mask", "dtype"),
    [
        (1, 1, 1, ((1, 1), (1, 1), (1, 1)), False, torch.float32),
        (2, 2, 3, ((2, 1), (0, 2), (1, 2)), True, torch.float64),
        (0, 3, 2, ((1, 1), (0, 0), (1, 1)), True, torch.float32),
    ],
)
def test_deformable_convolution_and_its_backward_operator(
    batch, groups, offset_groups, steps, has_mask, dtype
):
    operands = deformable_operands(batch, (5, 4), groups, offset_groups, steps, dtype)
    if not has_mask:
        operands[3] = torch.zeros(batch, 1)
    settings = (*sum(steps, ()), groups, offset_groups, has_mask)
    (y,) = check_directly(kernels.deform_conv2d.default, *operands, *settings, tolerance=1e-4)
    backward = kernels._deform_conv2d_backward.default
    if batch > 0:  # Otherwise torchvision gives the bias a gradient of ones.
        check_directly(backward, torch.randn_like(y), *operands, *settings, tolerance=1e-4)


def test_offsets_far_outside_read_nothing():
    x, weight, offset, mask, bias = deformable_operands(1, (3, 2), 1, 1, (1, 0, 1))
    for number in (math.inf, -math.inf, 1e30, math.nan):
        operands = x, weight, torch.full_like(offset, number), mask, bias
        (y,) = evaluated(kernels.deform_conv2d.default, *operands, 1, 1, 0, 0, 1, 1, 1, 1, True)
        assert y.isnan().all() if math.isnan(number) else torch.equal(y.flatten(), bias)


@pytest.mark.parametrize("autodiff", ROUTES)
def test_deformable_convolution_trains_at_any_size(autodiff):
    def convolve(x, weight, offset, mask, bias):
        return [ops.deform_conv2d(x, offset, weight, bias, padding=1, mask=mask)]

    calls = [
        [own.requires_grad_() for own in deformable_operands(batch, sides, 2, 3, (1, 1, 1))]
        for batch, sides in ((2, (5, 7)), (3, (9, 4)))
    ]
    for position in (0, 2, 3):
        torch._dynamo.mark_dynamic(calls[0][position], [0, 2, 3])
    check_gradients(convolve, calls, autodiff)


def test_operands_that_do_not_fit_are_refused():
    x, weight, offset, mask, bias = deformable_operands(1, (5, 4), 1, 1, (1, 0, 1))
    settings = (1, 1, 0, 0, 1, 1, 1, 1, True)
    boxes = random_boxes(2, 1)
    for complaint, operator, *args in [
        ("the offset", kernels.deform_conv2d, x, weight, offset[..., 1:], mask, bias, *settings),
        ("the mask", kernels.deform_conv2d, x, weight, offset, mask[:, 1:], bias, *settings),
        ("the groups", kernels.deform_conv2d, x[:, 1:], weight, offset, mask, bias, *settings),
        ("rois", kernels.roi_align, x, boxes[:, 1:], 1.0, 2, 2, 2, True),
        ("sampling_ratio", kernels.roi_align, x, boxes, 1.0, 2, 2, 10**9, True),
        ("multiple", kernels.ps_roi_pool, x, boxes, 1.0, 5, 1),
        ("gradient", kernels._roi_align_backward, x, boxes, 1.0, 2, 2, 1, 12, 5, 4, 2, True),
        ("scores", kernels.nms, boxes[:, 1:], bias, 0.5),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=complaint):
            evaluated(operator.default, *args)
