"""Runs the parts that are asked for, and leaves the figures in target/comparison. WIDECOL_ variables reach the server."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import against_hbase, alone, cliffs, java, object_storage, tools
from .clusters import slow_minio
from .contest import MEMORY_GIB, Contest, Sizes
from .figures import Figures
from .gateways import gateways
from .servers import OUTPUT, Hbase, Widecol

# These parts share one pair of servers.
CONTEST_PARTS = ["loads", "throughput", "scans", "latency", "shells", "batches", "ycsb"]
# These parts start their own servers.
SEPARATE_PARTS: dict[str, Callable[[Figures, Path, Sizes], None]] = {
    "beyond_memory": against_hbase.beyond_memory,
    "footprint": against_hbase.footprint,
    "gateways": gateways,
    "limits": alone.limits,
    "growth": alone.growth,
    "shapes": alone.shapes,
    "uncached_gets": cliffs.uncached_gets,
    "gets_after_rewrites": cliffs.gets_after_rewrites,
    "tls": cliffs.tls,
    "transfers": tools.transfers,
    "aggregates": tools.aggregates,
}
PARTS = [*CONTEST_PARTS, "defaults", *SEPARATE_PARTS, *object_storage.PARTS]


def run_contest(contest: Contest, parts: list[str], options: argparse.Namespace) -> None:
    pairings = against_hbase.uncompressed_pairings(contest, options.best_only)
    if "loads" in parts:
        against_hbase.loads(contest, pairings)
    if "throughput" in parts:
        against_hbase.throughput(contest, pairings, options.workloads)
    if "scans" in parts:
        against_hbase.scans(contest)
    if "latency" in parts:
        against_hbase.latency(contest)
    if "shells" in parts:
        against_hbase.shells(contest)
    if "batches" in parts:
        java.batches(contest)
    if "ycsb" in parts:
        java.ycsb(contest, options.workloads)


def measure(options: argparse.Namespace, figures: Figures, directory: Path) -> None:
    parts = options.parts or PARTS
    sizes = Sizes(options.records, options.seconds, options.rounds)
    if any(part in CONTEST_PARTS for part in parts):
        with Widecol(directory, MEMORY_GIB) as ours, Hbase(directory, MEMORY_GIB) as theirs:
            run_contest(Contest(figures, ours, theirs, sizes, "NONE"), parts, options)

    for part in parts:
        if part == "defaults":
            against_hbase.defaults(figures, directory, sizes, options.workloads, options.best_only)
        elif part in SEPARATE_PARTS:
            SEPARATE_PARTS[part](figures, directory, sizes)
        elif part in object_storage.PARTS:
            with slow_minio(directory) as minio:
                getattr(object_storage.ObjectStorage(figures, directory, minio, sizes), part)()


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--records", type=int, default=1_000_000, help="rows of 1 KB (default: %(default)s)")
    parser.add_argument("--seconds", type=int, default=10, help="of each run (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="runs for each median (default: %(default)s)")
    parser.add_argument("--workloads", default=against_hbase.WORKLOADS, help="their letters (default: %(default)s)")
    parser.add_argument("--best-only", action="store_true", help="only our client against HBase in batches")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")

    figures = Figures()
    OUTPUT.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=OUTPUT) as directory:
            measure(options, figures, Path(directory))
    finally:
        print(figures.markdown())
        figures.save(OUTPUT)


main()
