"""Compiles torchvision's ResNet-50, with random weights, and compares it with eager PyTorch."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torchvision

import firesteel

TOLERANCE = 1e-4


def seconds(call: Callable[[torch.Tensor], object], image: torch.Tensor) -> float:
    start = time.perf_counter()
    call(image)
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = torchvision.models.resnet50().eval()
    image = torch.randn(1, 3, 224, 224)

    # `freeze` treats the weights as constants. With `fallback` off, nothing is left to PyTorch.
    compiled = firesteel.compile(model, freeze=True, fallback=False, fullgraph=True)

    first_call = seconds(compiled, image)

    # Taking turns keeps the comparison fair on a busy machine.
    turns = [(seconds(model, image), seconds(compiled, image)) for _ in range(20)]
    eager, ours = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))

    expected = model(image)
    error = float((compiled(image) - expected).norm() / expected.norm())

    print(f"ResNet-50, one 224 px image, {torch.get_num_threads()} threads")
    print(f"  first call  {first_call:6.1f} s")
    print(f"  eager       {eager:6.1f} ms")
    print(f"  Firesteel   {ours:6.1f} ms  ({eager / ours:.2f}x)")
    print(f"  error       {error:9.1e}  (relative L2, against eager)")
    if not error <= TOLERANCE:
        sys.exit(f"The error is above {TOLERANCE:.0e}.")


if __name__ == "__main__":
    main()
