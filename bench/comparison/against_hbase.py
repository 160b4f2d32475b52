"""The same work on widecol and on HBase, through `widecol bench`."""

import time
from dataclasses import replace
from pathlib import Path

from .contest import MEMORY_GIB, Contest, Pairing, Sizes, Way
from .figures import OWN_CLIENT, SAME_PROTOCOL, Figures, Throughput
from .servers import Hbase, Widecol

# The order that YCSB recommends.
WORKLOADS = "abcfde"
UNIFORM = ("-p", "requestdistribution=uniform")
SMALL_MEMORY_GIB = 1
# With a million rows of 1 KB, this makes eight times SMALL_MEMORY_GIB.
LARGE_TABLE_FACTOR = 8
SHELL_COMMANDS = 2000


def uncompressed_pairings(contest: Contest, best_only: bool) -> list[Pairing]:
    if best_only:
        return [Pairing(OWN_CLIENT, contest.native, [contest.batched])]
    return [
        Pairing(OWN_CLIENT, contest.native, contest.hbase_ways),
        Pairing(SAME_PROTOCOL, contest.gateway, [contest.single]),
    ]


def loads(contest: Contest, pairings: list[Pairing]) -> None:
    """HBase's first load is not counted, because its code has yet to be compiled."""
    contest.load(contest.batched)
    contest.compare("Load", pairings, contest.load)


def throughput(contest: Contest, pairings: list[Pairing], workloads: str) -> None:
    for workload in workloads:
        contest.prepare()
        contest.compare_workload(workload.upper(), pairings, workload)


def scans(contest: Contest) -> None:
    """The count comes first, because it fills the block caches and a full scan does not."""
    contest.prepare()
    pairing = Pairing("Rows a second", contest.native, [contest.single])
    for command, row in [("count", "Filtered count"), ("scan", "Full scan")]:

        def run(way: Way, command: str = command) -> Throughput:
            return contest.measure(way, command)

        run(contest.native)
        run(contest.single)
        contest.compare(row, [pairing], run)


def latency(contest: Contest) -> None:
    """Workload A at half of HBase's top rate. Small memstores keep both servers flushing and compacting."""
    contest.prepare()
    top_rates = {way: contest.run(way, "a").rows_per_second for way in contest.hbase_ways * 2}
    best = max(top_rates, key=lambda way: top_rates[way])
    target = round(top_rates[best] / 2)
    table = f"Workload A at {target:,} a second, ms"

    set_flush_size(contest, 2 << 20)
    contest.run(best, "a", "--target", target)
    flags = ["--workload", "a", "--seconds", contest.sizes.seconds, "--target", target]
    for way in [contest.native, best] * contest.sizes.rounds:
        report = way.server.bench(*contest.arguments(way, "run", *flags))
        way.server.settle()
        for operation, latencies in report["by_operation"].items():
            for name, field in [("p99", "p99_us"), ("p99.9", "p999_us")]:
                contest.figures.add(table, f"{operation}, {name}", way.server.name, latencies[field] / 1000)
    set_flush_size(contest, 128 << 20)


def set_flush_size(contest: Contest, size_bytes: int) -> None:
    for server in [contest.ours, contest.theirs]:
        server.shell(f"alter 'usertable', MEMSTORE_FLUSHSIZE => {size_bytes}")


def shells(contest: Contest) -> None:
    """Runs each script in a new shell. The times include the start of that shell, which the first script measures."""
    contest.load_missing_tables()
    scripts = {
        "One command": "exists 'usertable'",
        f"{SHELL_COMMANDS:,} puts": "".join(f"put 'usertable', 'r{n}', 'f:q', '{n}'\n" for n in range(SHELL_COMMANDS)),
        f"{SHELL_COMMANDS:,} gets": "".join(f"get 'usertable', 'r{n}'\n" for n in range(SHELL_COMMANDS)),
        f"A scan that prints {SHELL_COMMANDS:,} rows": f"scan 'usertable', STARTROW => 'user', LIMIT => {SHELL_COMMANDS}",
        "`count`": "count 'usertable', CACHE => 1000",
    }
    for name, script in scripts.items():
        for server in [contest.ours, contest.theirs] * contest.sizes.rounds:
            began = time.monotonic()
            server.shell(script)
            contest.figures.add("In the shell, seconds", name, server.name, time.monotonic() - began)


def defaults(figures: Figures, directory: Path, sizes: Sizes, workloads: str, best_only: bool) -> None:
    """widecol compresses and syncs, as it does by default. HBase compresses too, but never syncs."""
    with Widecol(directory, MEMORY_GIB) as ours, Hbase(directory, MEMORY_GIB) as theirs:
        contest = Contest(figures, ours, theirs, sizes, "ZSTD")
        their_ways = [contest.batched] if best_only else contest.hbase_ways
        pairings = [Pairing("With zstd and fsync, against HBase with zstd", contest.synced, their_ways)]
        loads(contest, pairings)
        throughput(contest, pairings, workloads)


def beyond_memory(figures: Figures, directory: Path, sizes: Sizes) -> None:
    """Both servers compress, and have the same memory."""
    large_sizes = replace(sizes, records=LARGE_TABLE_FACTOR * sizes.records)
    table = f"{large_sizes.records / 1e6:g} GB, {SMALL_MEMORY_GIB} GiB for each server, and an unlimited page cache"
    with Widecol(directory, SMALL_MEMORY_GIB) as ours, Hbase(directory, SMALL_MEMORY_GIB) as theirs:
        contest = Contest(figures, ours, theirs, large_sizes, "ZSTD")
        contest.warms_widecol_too = True
        contest.prepare()
        pairings = [Pairing(table, contest.native, contest.hbase_ways)]
        contest.compare_workload("Uniform gets", pairings, "c", *UNIFORM)
        contest.compare_workload("Uniform short scans", pairings, "e", *UNIFORM, "-p", "insertproportion=0")


def footprint(figures: Figures, directory: Path, sizes: Sizes) -> None:
    for server in [Widecol(directory, MEMORY_GIB), Hbase(directory, MEMORY_GIB)] * sizes.rounds:
        with server:
            server.settle()
            time.sleep(5)
            figures.add("From an empty start", "Seconds to the first write", server.name, server.seconds_to_first_write)
            figures.add("From an empty start", "Resident MiB when idle", server.name, server.memory_mib("VmRSS"))
