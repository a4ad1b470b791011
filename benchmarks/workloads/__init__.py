"""Whole jobs, as the programs of examples/ do them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "examples"))
