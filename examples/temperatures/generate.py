"""Writes synthetic six-hourly temperatures for 1960 to 2010 as CSV. They are made up, and say nothing about any climate."""

import math
import random
import sys
from datetime import UTC, datetime, timedelta

FIRST_YEAR, LAST_YEAR = 1960, 2010
PLACES = ["coast", "desert", "forest", "island", "plateau"]
LEVELS_HPA = [1000, 850, 500, 300, 100]
NOISE_KELVIN = 1.0


def trend(place: str, level_hpa: int) -> float:
    """The trend that is put into a series, in kelvin per decade."""
    return round(0.30 - 0.12 * LEVELS_HPA.index(level_hpa) + 0.03 * PLACES.index(place), 2)


def main() -> None:
    noise, start = random.Random(1), datetime(FIRST_YEAR, 1, 1, tzinfo=UTC)
    days = (datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC) - start).days
    series = [(f"{place},{level}", 200 + 0.09 * level, trend(place, level)) for place in PLACES for level in LEVELS_HPA]
    print("Synthetic temperatures: generated, not measured")
    print("place,level,month,day_and_hour,kelvin")
    for step in range(4 * days):
        time, years = start + timedelta(hours=6 * step), step / 4 / 365.2425
        cycles = -8 * math.cos(2 * math.pi * years) - 3 * math.cos(math.pi * step / 2)
        when = f"{time:%Y-%m},{time:%dT%H}"
        sys.stdout.writelines(
            f"{name},{when},{base + cycles + slope * years / 10 + noise.gauss(0, NOISE_KELVIN):.2f}\n"
            for name, base, slope in series
        )


if __name__ == "__main__":
    main()
