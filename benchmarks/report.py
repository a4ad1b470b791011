"""What the sections are asked for, and the tables that they print."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

Row = dict[str, float]
Rows = dict[str, Row]

MEAN = "geometric mean"


@dataclass(frozen=True)
class Request:
    models: Sequence[str]
    compilers: Sequence[str]
    rounds: int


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
    """Prints a Markdown table, each row as soon as it is measured, and returns its figures."""
    print(f"\n## {title}\n", flush=True)
    table: Rows = {}
    for name, row in rows:
        if not table:
            columns = [column for column in columns if column.key in row]
            _print_line("", [column.heading for column in columns], columns)
            _print_line("-" * len(MEAN), ["-" * _width(c) for c in columns], columns)
        table[name] = row
        _print_row(name, row, columns)
    averaged = [column.key for column in columns if column.averaged]
    if averaged and len(table) > 1:
        table[MEAN] = {
            key: statistics.geometric_mean(row[key] for row in table.values()) for key in averaged
        }
        _print_row(MEAN, table[MEAN], columns)
    return table


def _width(column: Column) -> int:
    return max(len(column.heading), 7)


def _print_row(name: str, row: Mapping[str, float], columns: Sequence[Column]) -> None:
    _print_line(name, [c.form.format(row[c.key]) if c.key in row else "" for c in columns], columns)


def _print_line(name: str, cells: Sequence[str], columns: Sequence[Column]) -> None:
    padded = [cell.rjust(_width(column)) for cell, column in zip(cells, columns, strict=True)]
    print("|", " | ".join([name.ljust(len(MEAN)), *padded]), "|", flush=True)
