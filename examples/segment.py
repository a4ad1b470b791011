"""Finds the class of each pixel of a photo, and lays a colour for each class over it.

python examples/segment.py photo.jpg --output overlay.png
"""

import argparse
import colorsys
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from pictures import check_output, read_picture
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForSemanticSegmentation

import firesteel

# Steps of this much around the colour wheel keep any few hues far apart.
GOLDEN_TURN = 0.381966


def colour_of(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * GOLDEN_TURN % 1, 0.8, 1))


@torch.no_grad()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Segments a photo.")
    parser.add_argument("photo", type=Path)
    parser.add_argument(
        "--model", default="openmmlab/upernet-convnext-tiny", help="a hub name or a folder"
    )
    parser.add_argument("--output", type=Path, default=Path("overlay.png"))
    settings = parser.parse_args(arguments)
    check_output(settings.output, settings.photo)
    photo = read_picture(settings.photo)
    try:
        processor = AutoImageProcessor.from_pretrained(settings.model)
        model = AutoModelForSemanticSegmentation.from_pretrained(
            settings.model, dtype=torch.float32
        )
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {settings.model}: {error}")

    print("Compiling and running the model.", file=sys.stderr)
    compiled = firesteel.compile(model, freeze=True)
    pixels = processor(images=photo, return_tensors="pt").pixel_values
    # The scores of every class at a camera's resolution would take gigabytes.
    [labels] = processor.post_process_semantic_segmentation(compiled(pixels), [pixels.shape[2:]])

    palette = torch.tensor([colour_of(i) for i in range(labels.max() + 1)], dtype=torch.uint8)
    colours = Image.fromarray(palette[labels].numpy()).resize(photo.size, Image.Resampling.NEAREST)
    Image.blend(photo, colours, 0.5).save(settings.output)
    shares = labels.flatten().bincount() / labels.numel()
    for label in shares.argsort(descending=True)[: shares.count_nonzero()].tolist():
        name = model.config.id2label[label]
        print(f"{shares[label]:6.1%}  #{bytes(colour_of(label)).hex()}  {name}")
    print(f"Wrote {settings.output}.", file=sys.stderr)


if __name__ == "__main__":
    main()
