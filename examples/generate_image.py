"""Makes a picture from a description, with a compiled diffusion pipeline.

python examples/generate_image.py "a campfire at dusk" --output fire.png
python examples/generate_image.py "in winter" --image fire.png --output winter.png
python examples/generate_image.py "a tent" --image fire.png --mask corner.png --output tent.png
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import diffusers
import torch
from pictures import check_output, read_picture

import firesteel


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Makes a picture from a description.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="segmind/tiny-sd", help="a hub name or a folder")
    parser.add_argument("--output", type=Path, default=Path("image.png"))
    parser.add_argument("--image", type=Path, help="a picture to start from")
    parser.add_argument("--mask", type=Path, help="white where --image is to be painted over")
    parser.add_argument("--size", type=int, help="the longer side in pixels (default: the model's)")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--guidance", type=float, default=7.5)
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args(arguments)
    if settings.mask and not settings.image:
        parser.error("--mask needs --image")
    if settings.steps < 1:
        parser.error("--steps must be positive")
    return settings


def compile_pipeline(pipeline: Any) -> None:
    """This is all that differs from running the pipeline in eager PyTorch."""
    text_encoders = [model for name, model in pipeline.components.items() if "text_encoder" in name]
    for model in (pipeline.unet, pipeline.vae.encoder, pipeline.vae.decoder, *text_encoders):
        if model is not None:
            model.forward = firesteel.compile(model.forward, freeze=True)
    sampler = pipeline.scheduler
    sampler.step = torch.compile(sampler.step, backend="firesteel", dynamic=True)


def main(arguments: Sequence[str] | None = None) -> None:
    settings = parse(arguments)
    check_output(settings.output, settings.image, settings.mask)
    paths = {"image": settings.image, "mask_image": settings.mask}
    pictures = {name: read_picture(path) for name, path in paths.items() if path}
    task = (
        diffusers.AutoPipelineForText2Image,
        diffusers.AutoPipelineForImage2Image,
        diffusers.AutoPipelineForInpainting,
    )[len(pictures)]
    try:
        pipeline = task.from_pretrained(settings.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {settings.model}: {error}")
    if not hasattr(pipeline, "unet") or not hasattr(pipeline, "vae"):
        sys.exit(f"{settings.model} is not a pipeline with a U-Net and a VAE")
    compile_pipeline(pipeline)

    # The pipeline wants multiples of 8. A picture keeps its proportions.
    size = settings.size or pipeline.unet.config.sample_size * pipeline.vae_scale_factor
    sides = pictures["image"].size if pictures else (1, 1)
    width, height = (max(round(size * side / max(sides) / 8), 1) * 8 for side in sides)
    inputs: dict[str, Any] = {name: it.resize((width, height)) for name, it in pictures.items()}
    if len(pictures) != 1:
        inputs |= {"width": width, "height": height}

    print("The first steps wait for the compiler.", file=sys.stderr)
    try:
        result = pipeline(
            settings.prompt,
            num_inference_steps=settings.steps,
            guidance_scale=settings.guidance,
            generator=torch.Generator().manual_seed(settings.seed),
            **inputs,
        )
    except ValueError as error:
        sys.exit(str(error))
    result.images[0].save(settings.output)
    print(f"Wrote {settings.output}.", file=sys.stderr)


if __name__ == "__main__":
    main()
