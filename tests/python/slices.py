"""Which part of PyTorch's operator tests `make test` runs."""

import os
import subprocess
from pathlib import Path

# A slice has one in this many pairs of an entry and a variant.
SLICES = 24


def _slice_of_commit():
    """Each commit has its own, so that a run can be repeated and every slice comes up."""
    words = ["git", "rev-parse", "HEAD"]
    found = subprocess.run(words, cwd=Path(__file__).parent, capture_output=True, text=True)
    return int(found.stdout, 16) if found.returncode == 0 else 0


SLICE = int(os.environ.get("FIRESTEEL_TEST_SLICE") or _slice_of_commit()) % SLICES
