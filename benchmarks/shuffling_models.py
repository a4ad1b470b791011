"""Four architectures that group, shuffle, join or partition their channels and pixels.

With the ten of benchmarks.models, they are the half that the compiler is tuned on.
"""

from benchmarks.models import image
from benchmarks.workload import Builder, Workload


def resnext50() -> Workload:
    from torchvision import models

    return Workload(models.resnext50_32x4d(), (image(224),))


def shufflenet() -> Workload:
    from torchvision import models

    return Workload(models.shufflenet_v2_x1_0(), (image(224),))


def densenet() -> Workload:
    from torchvision import models

    return Workload(models.densenet121(), (image(224),))


def swin() -> Workload:
    from torchvision import models

    return Workload(models.swin_t(), (image(224),))


MODELS: dict[str, Builder] = {
    builder.__name__: builder for builder in (resnext50, shufflenet, densenet, swin)
}
