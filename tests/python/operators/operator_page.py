"""Writes docs/operators.md from the operator table. Run this file after changing the table."""

import textwrap
from collections import defaultdict
from pathlib import Path

from expectations import FALLBACKS

from firesteel import _core

PATH = Path(__file__).parents[3] / "docs" / "operators.md"
MARK = "<!-- tests/python/operators/operator_page.py writes everything below this line. -->"


def _paragraph(words):
    return textwrap.fill(", ".join(words), 100, break_long_words=False, break_on_hyphens=False)


def _families():
    families = defaultdict(lambda: defaultdict(list))
    for name, _, family in _core.list_operators():
        operator, _, overload = name.removeprefix("aten.").rpartition(".")
        families[family][operator].append(overload)
    for family, operators in sorted(families.items()):
        yield f"### {family}"
        yield _paragraph(
            f"`{operator}`" + ("" if overloads == ["default"] else f" ({' '.join(overloads)})")
            for operator, overloads in sorted(operators.items())
        )


def _fallbacks():
    names = defaultdict(list)
    for name, reason in FALLBACKS.items():
        if "-" not in name:
            names[reason].append(f"`{name}`")
    rows = [f"| {reason} | {', '.join(sorted(listed))} |" for reason, listed in names.items()]
    return "\n".join(["| Because | Entries |", "|---|---|", *rows])


def render():
    introduction, mark, _ = PATH.read_text().partition(MARK)
    parts = [
        introduction + mark,
        "## Left to PyTorch",
        "These entries of PyTorch's operator tests need the fallback for some or all arguments.",
        _fallbacks(),
        "## The table",
        "Overloads other than `default` alone are given in brackets.",
        *_families(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
