"""The same work on widecol and on HBase. Both run throughout, and take turns."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .figures import CHARTED, Figures
from .servers import ROOT, Hbase, Report, Server, Widecol

# HBase at its fastest, and with its default durability. widecol has one encoding, whatever is asked.
FAMILY = (
    "{NAME => 'f', VERSIONS => 1, COMPRESSION => 'NONE', BLOCKSIZE => 16384, DATA_BLOCK_ENCODING => 'ROW_INDEX_V1'}"
)
MEMORY_GIB = 8
# The order that YCSB recommends.
WORKLOADS = "abcfde"
# HBase's batched gets can stay level for a while, and then double.
FIRST_WARMING_SECONDS = 45
MAX_WARMING_RUNS = 8
OWN_CLIENT, SAME_PROTOCOL = CHARTED


@dataclass(frozen=True)
class Way:
    """How a load reaches a server."""

    name: str
    server: Server
    flags: tuple[object, ...] = ()
    durability: str = "SYNC_WAL"


@dataclass
class Contest:
    figures: Figures
    ours: Widecol
    theirs: Hbase
    records: int
    seconds: int
    rounds: int
    workloads: str
    best_only: bool

    def __post_init__(self) -> None:
        self.servers = [self.ours, self.theirs]
        self.native = Way("widecol", self.ours)
        self.synced = Way("widecol with fsync", self.ours, durability="FSYNC_WAL")
        self.gateway = Way("widecol over HBase RPC", self.ours, ("--hbase", self.ours.address))
        self.single = Way("HBase", self.theirs, ("--hbase", self.theirs.address))
        self.batched = Way("HBase in batches", self.theirs, (*self.single.flags, "--batch", 100, "--concurrency", 400))
        self.ways = [self.synced, self.gateway, self.single, self.native, self.batched]
        if self.best_only:
            self.ways = [self.native, self.batched]
        self.is_warm = False

    def bench(self, way: Way, command: str, *flags: object) -> Report:
        if way.server is self.ours:
            self.ours.shell(f"alter 'usertable', DURABILITY => '{way.durability}'")
        report = way.server.bench(command, "--records", self.records, *way.flags, *flags)
        way.server.settle()
        return report

    def run(self, way: Way, workload: str, *flags: object) -> Report:
        return self.bench(way, "run", "--workload", workload, "--seconds", self.seconds, *flags)

    def load(self, way: Way) -> float:
        way.server.create_table(FAMILY)
        way.server.settle()
        return float(self.bench(way, "load")["ops_per_second"])

    def warm(self, way: Way, workload: str) -> None:
        """Until two runs in a row gain under 5% on all before them."""
        rates: list[float] = []
        while len(rates) < MAX_WARMING_RUNS and (len(rates) < 3 or max(rates[-2:]) > 1.05 * max(rates[:-2])):
            rates.append(self.run(way, workload)["ops_per_second"])

    def tidy(self) -> None:
        """Leaves both with all rows in one file for each region, and in their caches."""
        for way in [self.native, self.single]:
            if not way.server.has_table:
                self.load(way)
            way.server.shell("flush 'usertable'\nmajor_compact 'usertable'")
            way.server.settle()
            self.bench(way, "count")

    def prepare(self) -> None:
        """Also has HBase's code compiled."""
        self.tidy()
        for way in [] if self.is_warm else [self.batched, self.single]:
            self.bench(way, "run", "--workload", "c", "--seconds", FIRST_WARMING_SECONDS)
        self.is_warm = True

    def compare(self, row: str, rate: Callable[[Way], float], ways: list[Way]) -> None:
        rates: dict[Way, list[float]] = {way: [] for way in ways}
        for _ in range(self.rounds):
            for way in ways:
                rates[way].append(rate(way))
                print(f"{row}, {way.name}: {rates[way][-1]:,.0f} a second", flush=True)
        best = max((way for way in ways if way.server is self.theirs), key=lambda way: median(rates[way]))
        pairs = [(OWN_CLIENT, self.native, best), (SAME_PROTOCOL, self.gateway, self.single)]
        for table, *pair in [*pairs, ("Our client with fsync, against HBase at its best", self.synced, best)]:
            for way in pair if pair[0] in ways else []:
                self.figures.tables[table][row][way.server.name] = rates[way]

    def loads(self) -> None:
        self.compare("Load", self.load, self.ways)

    def throughput(self) -> None:
        for workload in self.workloads:
            self.prepare()
            # No batch holds a scan, and workload C has nothing to sync.
            ways = [way for way in self.ways if (workload, way) not in [("e", self.batched), ("c", self.synced)]]
            if all(way.server is self.ours for way in ways):
                ways.append(self.single)
            for way in ways:
                if way.server is self.theirs:
                    self.warm(way, workload)

            def rate(way: Way, workload: str = workload) -> float:
                return float(self.run(way, workload)["ops_per_second"])

            self.compare(workload.upper(), rate, ways)

    def scans(self) -> None:
        """The count comes first, as it fills the block caches and a full scan does not."""
        self.prepare()
        for command, row in [("count", "Filtered count"), ("scan", "Full scan")]:
            for way in [self.native, self.single]:
                self.bench(way, command)
            for way in [self.native, self.single] * self.rounds:
                self.figures.add("Rows a second", row, way.name, self.bench(way, command)["rows_per_second"])

    def latency(self) -> None:
        """Small memstores keep both servers flushing and compacting."""
        self.prepare()
        tops = {way: self.run(way, "a")["ops_per_second"] for way in [self.single, self.batched] * 2}
        best = max(tops, key=lambda way: tops[way])
        target = round(tops[best] / 2)
        for server in self.servers:
            server.shell(f"alter 'usertable', MEMSTORE_FLUSHSIZE => {2 << 20}")
        self.run(best, "a", "--target", target)
        for way in [self.native, best] * self.rounds:
            for operation, report in self.run(way, "a", "--target", target)["by_operation"].items():
                for name, field in [("p99", "p99_us"), ("p99.9", "p999_us")]:
                    table = f"Workload A at {target:,} a second, ms"
                    self.figures.add(table, f"{operation}, {name}", way.server.name, report[field] / 1000)
        for server in self.servers:
            server.shell(f"alter 'usertable', MEMSTORE_FLUSHSIZE => {128 << 20}")

    def java(self) -> None:
        """The loads come last, as they begin with an empty table."""
        self.prepare()
        self.ours.shell("alter 'usertable', DURABILITY => 'SYNC_WAL'")
        self.ycsb(self.theirs, "a")
        for phase in [*self.workloads, "load"]:
            self.cpu_per_row(f"YCSB {phase.capitalize()}", phase, self.ycsb)
        for phase in ["load", "scan", "c", "a"]:
            self.cpu_per_row(f"Batches of 100, {phase.capitalize()}", phase, self.batches)

    def cpu_per_row(self, row: str, phase: str, client: Callable[[Server, str], float]) -> None:
        for server in self.servers * self.rounds:
            if phase == "load":
                server.create_table(f"{FAMILY}, DURABILITY => 'SYNC_WAL'")
            server.settle()
            self.figures.add(
                "The server's CPU time under the Java client, µs a row", row, server.name, client(server, phase)
            )

    def ycsb(self, server: Server, phase: str) -> float:
        properties = [f"recordcount={self.records}", f"maxexecutiontime={2 * self.seconds}"]
        flags = ["-threads", "32", *(word for pair in properties for word in ["-p", pair])]
        before = server.cpu_seconds()
        output = server.peer("ycsb", *(["load", "a"] if phase == "load" else ["run", phase]), *flags)
        server.settle()
        if set(re.findall(r"Return=(\w+)", output)) != {"OK"}:
            raise RuntimeError(f"operations of YCSB have failed on {server.name}:\n{output}")
        time_ms, rate = (float(value) for value in re.findall(r"\[OVERALL\], \S+, (\S+)", output))
        return (server.cpu_seconds() - before) * 1e9 / (time_ms * rate)

    def batches(self, server: Server, phase: str) -> float:
        program = [ROOT / "tests/peers/Batched.java", server.process.pid, self.records, self.seconds]
        warming = {"load": [], "c": ["scan", "c"]}.get(phase, [phase])
        return float(server.peer("java", *program, *warming, phase).split()[-1])


def footprint(figures: Figures, directory: Path, rounds: int) -> None:
    for server in [Widecol(directory, MEMORY_GIB), Hbase(directory, MEMORY_GIB)] * rounds:
        with server:
            server.settle()
            time.sleep(5)
            figures.add("From an empty start", "Seconds to the first write", server.name, server.seconds_to_first_write)
            figures.add("From an empty start", "Resident MiB when idle", server.name, server.memory_mib("VmRSS"))
