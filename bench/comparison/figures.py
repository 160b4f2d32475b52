"""Keeps what has been measured, and shows it as tables and as a chart."""

import json
from collections import defaultdict
from html import escape
from pathlib import Path
from statistics import median

CHARTED = {"Our client, against HBase at its best": "#1f6feb", "Both over HBase RPC, one call each": "#8fb8f5"}


class Figures:
    """Samples by table, row and column. A table of two columns also gets their ratio."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )

    def add(self, table: str, row: str, column: str, sample: float) -> None:
        self.tables[table][row][column].append(sample)

    def markdown(self) -> str:
        lines = []
        for title, rows in self.tables.items():
            columns = list(dict.fromkeys(column for row in rows.values() for column in row))
            heads = [title, *columns, *["Ratio"] * (len(columns) == 2)]
            lines += ["", f"| {' | '.join(heads)} |", "|" + "---|" * len(heads)]
            for name, row in rows.items():
                cells = [summary(row[column]) if column in row else "" for column in columns]
                ratios = [number(ratio(row)) if len(row) == 2 else ""] * (len(columns) == 2)
                lines.append(f"| {' | '.join([name, *cells, *ratios])} |")
        return "\n".join(lines)

    def chart(self) -> str:
        names, left, per_ratio = list(self.tables[next(iter(CHARTED))]), 70, 48
        ratios = {title: [ratio(self.tables[title][name]) for name in names] for title in CHARTED}
        width, height = left + 60 + per_ratio * max(9, *map(max, ratios.values())), 84 + 36 * len(names)
        parts = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']
        for series, (title, colour) in enumerate(CHARTED.items()):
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
        (directory / "samples.json").write_text(json.dumps(self.tables, indent=1))
        (directory / "figures.md").write_text(self.markdown())
        if all(title in self.tables for title in CHARTED):
            (directory / "throughput.svg").write_text(self.chart())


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
