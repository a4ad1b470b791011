"""Reading and writing pictures, for the examples that need it."""

import sys
from pathlib import Path

from PIL import Image, ImageOps


def read_picture(path: Path) -> Image.Image:
    """In RGB, and turned the way up that the camera noted."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith("I;16"):  # Converting would clip these to white.
                picture = picture.point(lambda level: level / 257)
            return picture.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"cannot read {path}: {error}")


def check_output(path: Path, *inputs: Path | None) -> None:
    """Finds out before the work what would make saving fail, or lose an input."""
    if path.suffix.lower() != ".png":
        sys.exit(f"{path} must end in .png")
    if path.is_dir() or not path.parent.is_dir():
        sys.exit(f"cannot write {path}: it must be a file in a folder that exists")
    if any(other is not None and other.resolve() == path.resolve() for other in inputs):
        sys.exit(f"writing {path} would overwrite an input")
