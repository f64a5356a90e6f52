"""Markdown tables, a row at a time, so that a long run shows its progress."""

from collections.abc import Iterable, Sequence

Row = tuple[str, Iterable[float | str]]  # its name and its cells


def print_table(headers: Sequence[str], rows: Iterable[Row]) -> None:
    _print_line(headers)
    _print_line(["---"] * len(headers))
    for name, cells in rows:
        _print_line([name, *(cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)])
    print(flush=True)


def _print_line(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
