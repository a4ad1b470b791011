"""Draws the steady state of a run as the chart in docs/performance.md."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from benchmarks.peers import ONNX_RUNTIME, OPENVINO
from benchmarks.report import MEAN, Rows
from benchmarks.runners import EAGER, EXPORTED, FROZEN, INDUCTOR_FROZEN, INDUCTOR_TUNED

BARS = (
    (INDUCTOR_FROZEN, "Inductor, frozen", "#c3cad3"),
    (INDUCTOR_TUNED, "Inductor, max-autotune", "#8794a3"),
    (ONNX_RUNTIME, "ONNX Runtime", "#6fb1d9"),
    (OPENVINO, "OpenVINO", "#27628f"),
    (FROZEN, "Firesteel, torch.compile", "#f2a46f"),
    (EXPORTED, "Firesteel, .pt2", "#e0641a"),
)


def draw(rows: Rows, path: Path) -> None:
    rows = {name: row for name, row in rows.items() if name != MEAN}
    figure, axes = pyplot.subplots(figsize=(10, 3.6), layout="constrained")
    width = 1 / (len(BARS) + 1)
    for position, (key, label, colour) in enumerate(BARS):
        speeds = {at: row[EAGER] / row[key] for at, row in enumerate(rows.values()) if key in row}
        places = [at + (position - (len(BARS) - 1) / 2) * width for at in speeds]
        axes.bar(places, list(speeds.values()), width, label=label, color=colour)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set_ylabel("Speed, as a multiple of eager's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(BARS) // 2, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("figures", type=Path, help="from the benchmarks' --json")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    draw(json.loads(arguments.figures.read_text())["steady"], arguments.picture)
