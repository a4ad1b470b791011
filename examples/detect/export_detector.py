"""Writes detector.pt2, which takes a photo to its final boxes with DETR."""

import argparse
from pathlib import Path

import torch
import torchvision
import transformers
from torch import Tensor, nn


class Detector(nn.Module):
    """From an RGB image of any size, as bytes, to the objects that score above a threshold."""

    def __init__(self, network: nn.Module, names: list[str], side: int = 800) -> None:
        super().__init__()
        self.network = network
        self.side = side
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.deviation = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        rows = [torch.tensor([*name.encode(), 0], dtype=torch.uint8) for name in names]
        self.names = nn.Buffer(nn.utils.rnn.pad_sequence(rows, batch_first=True))

    def forward(self, image: Tensor, threshold: Tensor) -> dict[str, Tensor]:
        """The best come first. A box is left, top, right and bottom, and a name is a C string."""
        height, width, _ = image.shape
        planes = image.permute(2, 0, 1).unsqueeze(0) / 255
        square = nn.functional.interpolate(planes, self.side, mode="bilinear")
        found = self.network((square - self.mean) / self.deviation)
        scores, classes = found.logits[0].softmax(1)[:, :-1].max(1)  # The last is "no object".
        corners = torchvision.ops.box_convert(found.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)
        # batched_nms can be exported only for a known number of boxes, so it comes first. No box
        # suppresses a better one, so the result is the same.
        kept = torchvision.ops.batched_nms(corners, scores, classes, 0.7)
        kept = kept[scores[kept] > threshold]
        boxes = corners[kept] * torch.tensor([width, height, width, height])
        return {"boxes": boxes, "scores": scores[kept], "names": self.names[classes[kept]]}


def export(detector: Detector, path: Path) -> None:
    example = torch.zeros(300, 400, 3, dtype=torch.uint8), torch.tensor(0.9)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(detector.eval(), example, dynamic_shapes=(sizes, None))
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--folder", type=Path, default=Path())
    arguments = parser.parse_args()
    network = transformers.DetrForObjectDetection.from_pretrained(arguments.model)
    names = [name for _, name in sorted(network.config.id2label.items())]
    export(Detector(network, names), arguments.folder / "detector.pt2")


if __name__ == "__main__":
    main()
