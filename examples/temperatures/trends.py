"""Prints the linear trends of the table `temperatures` in kelvin per decade, as CSV, from the servers' monthly sums."""

import calendar
import json
import subprocess
import sys
import time
from collections import defaultdict
from statistics import linear_regression

QUERY = "aggregate 'temperatures', 't:kelvin', GROUP_FIELDS => 3, SEPARATOR => '#'"
# Month 0 is the December before.
SEASONS = {"DJF": [0, 1, 2], "MAM": [3, 4, 5], "JJA": [6, 7, 8], "SON": [9, 10, 11]}
PERIODS = {calendar.month_abbr[month]: [month] for month in range(1, 13)} | SEASONS | {"Year": list(range(1, 13))}

# The sum and the count, by year and month.
Months = dict[tuple[int, int], tuple[float, int]]


def monthly_sums() -> dict[tuple[str, int], Months]:
    began = time.monotonic()
    shell = subprocess.run(
        ["widecol", "shell", "-n", "--json"], input=QUERY, text=True, capture_output=True, check=False
    )
    if shell.returncode != 0:
        sys.exit(shell.stdout + shell.stderr)
    print(f"the query took {time.monotonic() - began:.2f} s", file=sys.stderr)
    series: dict[tuple[str, int], Months] = defaultdict(dict)
    for record in map(json.loads, shell.stdout.splitlines()):
        if record["type"] == "summary":
            place, level, when, _ = record["group"].split("#")
            year, month = map(int, when.split("-"))
            series[place, int(level)][year, month] = float(record["sum"]), record["count"]
    return series


def trend(months: Months, period: list[int]) -> float:
    """Of the period's mean, over the years that have all of it."""
    means = {}
    for year in sorted({year for year, _ in months}):
        wanted = [(year, month) if month > 0 else (year - 1, 12) for month in period]
        if all(month in months for month in wanted):
            means[year] = sum(months[month][0] for month in wanted) / sum(months[month][1] for month in wanted)
    return 10 * linear_regression(list(means), list(means.values())).slope


def main() -> None:
    series = monthly_sums()
    print("place,level", *PERIODS, sep=",")
    for (place, level), months in sorted(series.items()):
        print(place, level, *(f"{trend(months, period):.4f}" for period in PERIODS.values()), sep=",")


if __name__ == "__main__":
    main()
