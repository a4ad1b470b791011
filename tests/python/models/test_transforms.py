"""torchvision's transforms, on images of bytes as a decoder gives them."""

import random

import pytest
import torch
import torch.nn.functional as F
from harness import Activity, check, compile_strictly
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

long = pytest.mark.long

FILTERS = {
    "bilinear": {"mode": "bilinear"},
    "bicubic": {"mode": "bicubic"},
    "bilinear_antialiased": {"mode": "bilinear", "antialias": True},
    "bicubic_antialiased": {"mode": "bicubic", "antialias": True},
    "lanczos": {"mode": "lanczos", "antialias": True},
}
if torch.__version__ < "2.12":
    del FILTERS["lanczos"]  # PyTorch lacks it.


def decoded(height, width, channels=3):
    return torch.randint(256, (height, width, channels), dtype=torch.uint8).permute(2, 0, 1)


def test_every_filter_gives_eagers_bytes():
    def resize(x):
        return [F.interpolate(x, (50, 13), **settings) for settings in FILTERS.values()]

    check(resize, (decoded(23, 41)[None].contiguous(),))


@pytest.mark.parametrize("align_corners", [False, pytest.param(True, marks=long)])
@pytest.mark.parametrize(
    "name", [name if name == "bicubic" else pytest.param(name, marks=long) for name in FILTERS]
)
def test_one_compile_gives_eagers_bytes_at_every_size(name, align_corners):
    settings = FILTERS[name] | {"align_corners": align_corners and name != "lanczos"}
    draw = random.Random(0)

    def call(*sizes):
        return decoded(*sizes[:2])[None].contiguous(), torch.empty(sizes[2:])

    calls = [call(23, 41, 50, 13), call(23, 41, 23, 82), call(600, 2, 2, 600)]
    calls += [call(*[draw.randint(2, 90) for _ in range(4)]) for _ in range(200)]
    check(lambda x, like: F.interpolate(x, like.shape, **settings), *calls, dynamic=True, graphs=1)


@long
@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_scale_factors_and_single_pixels(name, dtype):
    def resize(x):
        scaled = [F.interpolate(x, None, f, **FILTERS[name]) for f in ((0.37, 1.01), (2.6, 0.5))]
        pixel = F.interpolate(x, (1, 1), **FILTERS[name])
        return *scaled, pixel, F.interpolate(pixel, (3, 5), **FILTERS[name])

    image = torch.stack([decoded(19, 30, channels=5)] * 2).to(dtype)
    check(resize, (image,), tolerance=0 if dtype == torch.uint8 else 1e-3)


PREPARE = v2.Compose(
    [
        v2.Resize(32),
        v2.CenterCrop(28),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


@pytest.mark.parametrize("kind", [torch.as_tensor, pytest.param(tv_tensors.Image, marks=long)])
def test_the_preparation_of_a_photograph(kind):
    check(PREPARE, (kind(decoded(45, 61)),), fullgraph=False)


f = v2.functional
BILINEAR = InterpolationMode.BILINEAR
CORNERS = [[0, 0], [44, 0], [44, 36], [0, 36]], [[3, 2], [40, 5], [41, 33], [1, 30]]
EXACT_STEPS = {
    "resized_crop": lambda x: f.resized_crop(x, 3, 4, 20, 30, [16, 16]),
    "nearest": lambda x: f.resize(x, [24], InterpolationMode.NEAREST),
    "flips": lambda x: f.vertical_flip(f.horizontal_flip(x)),
    "pad": lambda x: f.pad(f.pad(f.pad(x, [3], 7), [2], None, "reflect"), [2], None, "symmetric"),
    "erase": lambda x: f.erase(x, 2, 3, 9, 9, torch.zeros(3, 1, 1)),
    "equalize": f.equalize,
    "autocontrast": f.autocontrast,
    "posterize_solarize_invert": lambda x: f.invert(f.solarize(f.posterize(x, 3), 100)),
    "brightness": lambda x: f.adjust_brightness(x, 1.3),
}
# These go through floats, whose last digit may decide which byte they round to.
ROUNDED_STEPS = {
    "grayscale": lambda x: f.rgb_to_grayscale(x, 3),
    "contrast": lambda x: f.adjust_contrast(x, 0.7),
    "saturation": lambda x: f.adjust_saturation(x, 1.3),
    "hue": lambda x: f.adjust_hue(x, 0.1),
    "sharpness": lambda x: f.adjust_sharpness(x, 2.0),
    "blur": lambda x: f.gaussian_blur(x, [5, 5], [1.2, 1.2]),
    "rotate": lambda x: f.rotate(x, 25.0, BILINEAR),
    "affine": lambda x: f.affine(x, 10.0, [2, 1], 1.1, [5.0, 0.0], BILINEAR),
    "perspective": lambda x: f.perspective(x, *CORNERS),
}


@long
@pytest.mark.parametrize("kind", [torch.as_tensor, tv_tensors.Image])
@pytest.mark.parametrize("name", EXACT_STEPS | ROUNDED_STEPS)
def test_the_steps_of_augmentation(name, kind):
    step, image = (EXACT_STEPS | ROUNDED_STEPS)[name], kind(decoded(37, 45))
    activity = Activity()
    actual, expected = compile_strictly(step, fullgraph=False)(image), step(image)
    assert activity.native_calls > 0
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=int(name in ROUNDED_STEPS))
    assert (actual != expected).float().mean() < 0.01
