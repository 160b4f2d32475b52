"""Keeps what has been measured, and shows it as tables and as a chart."""

import json
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import median

OWN_CLIENT = "Our client, against HBase at its best"
SAME_PROTOCOL = "Both over HBase RPC, one call each"
CHART_COLOURS = {OWN_CLIENT: "#1f6feb", SAME_PROTOCOL: "#8fb8f5"}

# The samples of each column, of each row, of each table.
Tables = dict[str, dict[str, dict[str, list[float]]]]


@dataclass(frozen=True)
class Throughput:
    """The result of one run."""

    rows_per_second: float
    server_microseconds_per_row: float


def new_tables() -> Tables:
    return defaultdict(lambda: defaultdict(lambda: defaultdict(list)))


class Figures:
    """Samples by table, row and column. A table of two columns also gets their ratio."""

    def __init__(self) -> None:
        self.tables = new_tables()
        self.cpu_times = new_tables()

    def add(self, table: str, row: str, column: str, sample: float) -> None:
        self.tables[table][row][column].append(sample)

    def add_throughput(self, table: str, row: str, column: str, run: Throughput) -> None:
        """Adds a rate, which is shown with the server's CPU time beside it."""
        self.add(table, row, column, run.rows_per_second)
        self.cpu_times[table][row][column].append(run.server_microseconds_per_row)

    def markdown(self) -> str:
        lines = []
        for title, rows in self.tables.items():
            columns = list(dict.fromkeys(column for row in rows.values() for column in row))
            has_ratio = len(columns) == 2
            heads = [title, *columns]
            if has_ratio:
                heads.append("Ratio")
            lines += ["", markdown_row(heads), "|" + "---|" * len(heads)]

            for name, row in rows.items():
                cells = [name, *(self.cell(title, name, column) for column in columns)]
                if has_ratio:
                    cells.append(number(ratio(row)) if len(row) == 2 else "")
                lines.append(markdown_row(cells))
        return "\n".join(lines)

    def cell(self, table: str, row: str, column: str) -> str:
        samples = self.tables[table][row].get(column)
        if not samples:
            return ""
        cpu_times = self.cpu_times[table][row].get(column)
        if not cpu_times:
            return summary(samples)
        return f"{summary(samples)} ({number(median(cpu_times))} µs)"

    def chart(self) -> str:
        names, left, per_ratio = list(self.tables[OWN_CLIENT]), 70, 48
        ratios = {title: [ratio(self.tables[title][name]) for name in names] for title in CHART_COLOURS}
        width, height = left + 60 + per_ratio * max(9, *map(max, ratios.values())), 84 + 36 * len(names)
        parts = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']
        for series, (title, colour) in enumerate(CHART_COLOURS.items()):
            parts.append(f'<rect x="{left}" y="{8 + 18 * series}" width="12" height="12" fill="{colour}"/>')
            parts.append(label(left + 18, 19 + 18 * series, title))
            for row, value in enumerate(ratios[title]):
                top, length = 56 + 36 * row + 15 * series, per_ratio * value
                parts.append(f'<rect x="{left}" y="{top}" width="{length:.0f}" height="14" fill="{colour}"/>')
                parts.append(label(left + length + 4, top + 12, f"{value:.1f} ×"))
        parts += [label(8, 75 + 36 * row, name) for row, name in enumerate(names)]
        parts.append(f'<path d="M{left + per_ratio} 50V{height - 26}" stroke="black" stroke-dasharray="3"/>')
        parts.append(label(left + per_ratio - 20, height - 10, "HBase's throughput"))
        head = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="13"'
        return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])

    def save(self, directory: Path) -> None:
        samples = {"figures": self.tables, "cpu_times": self.cpu_times}
        (directory / "samples.json").write_text(json.dumps(samples, indent=1))
        (directory / "figures.md").write_text(self.markdown())
        if all(title in self.tables for title in CHART_COLOURS):
            (directory / "throughput.svg").write_text(self.chart())


def markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def ratio(row: dict[str, list[float]]) -> float:
    ours, theirs = map(median, row.values())
    return ours / theirs


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def summary(samples: list[float]) -> str:
    """The median, and half of the range as a share of it."""
    middle = median(samples)
    spread = f" ±{(max(samples) - min(samples)) / 2 / middle:.0%}" if len(samples) > 1 and middle else ""
    return number(middle) + spread


def label(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'
