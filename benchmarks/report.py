"""What the sections are asked for, and the tables that they print."""

import math
import statistics
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

Row = dict[str, float]
Rows = dict[str, Row]

MEAN = "geometric mean"


@dataclass(frozen=True)
class Request:
    models: Sequence[str]
    compilers: Sequence[str]
    rounds: int

    def among(self, models: Container[str], compilers: Container[str]) -> "Request":
        """The part that a section can serve."""
        return Request(
            [name for name in self.models if name in models],
            [name for name in self.compilers if name in compilers],
            self.rounds,
        )


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    form: str = "{:.1f}"
    averaged: bool = False


RATIO = "{:.2f}x"


def add_ratio(row: Row, key: str, numerator: str, denominator: str) -> None:
    """Does nothing if either figure was not asked for."""
    if numerator in row and denominator in row:
        row[key] = row[numerator] / row[denominator]


def tabulate(title: str, columns: Sequence[Column], rows: Iterable[tuple[str, Row]]) -> Rows:
    """Prints a Markdown table, each row as soon as it is measured, and returns its figures.

    NaN stands for a peer that failed. It is left out of the means and of the result.
    """
    print(f"\n## {title}\n", flush=True)
    table: Rows = {}
    for name, row in rows:
        if not table:
            columns = [column for column in columns if column.key in row]
            _print_line("", [column.heading for column in columns], columns)
            _print_line("-" * len(MEAN), ["-" * _width(c) for c in columns], columns)
        table[name] = {key: figure for key, figure in row.items() if not math.isnan(figure)}
        _print_row(name, row, columns)
    averaged = {
        column.key: [row[column.key] for row in table.values() if column.key in row]
        for column in columns
        if column.averaged
    }
    if averaged and len(table) > 1:
        table[MEAN] = {key: statistics.geometric_mean(xs) for key, xs in averaged.items() if xs}
        _print_row(MEAN, table[MEAN], columns)
    return table


def _width(column: Column) -> int:
    return max(len(column.heading), 7)


def _print_row(name: str, row: Mapping[str, float], columns: Sequence[Column]) -> None:
    _print_line(name, [_cell(c, row[c.key]) if c.key in row else "" for c in columns], columns)


def _cell(column: Column, figure: float) -> str:
    return "failed" if math.isnan(figure) else column.form.format(figure)


def _print_line(name: str, cells: Sequence[str], columns: Sequence[Column]) -> None:
    padded = [cell.rjust(_width(column)) for cell, column in zip(cells, columns, strict=True)]
    print("|", " | ".join([name.ljust(len(MEAN)), *padded]), "|", flush=True)
