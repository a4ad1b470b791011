"""Writes classifier.pt2, a ResNet-50 with its preprocessing, and labels.txt."""

import argparse
from pathlib import Path

import timm
import torch
from torch import Tensor, nn


class Classifier(nn.Module):
    """From an RGB image of any size, as bytes, to the probability of each class."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.deviation = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        planes = image.permute(2, 0, 1).unsqueeze(0) / 255
        square = nn.functional.interpolate(planes, (224, 224), mode="bilinear")
        scores: Tensor = self.network((square - self.mean) / self.deviation)
        return scores[0].softmax(0)


def export(network: nn.Module, path: Path) -> None:
    example = torch.zeros(300, 400, 3, dtype=torch.uint8)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Classifier(network).eval(), (example,), dynamic_shapes=(sizes,))
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path())
    folder = parser.parse_args().folder
    export(timm.create_model("resnet50.a1_in1k", pretrained=True), folder / "classifier.pt2")
    labels = timm.data.ImageNetInfo().label_descriptions()
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))


if __name__ == "__main__":
    main()
