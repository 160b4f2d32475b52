"""What every comparison with HBase shares. Both servers run throughout, and take turns."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .figures import Figures, Throughput
from .servers import Hbase, Server, Widecol

MEMORY_GIB = 8
TIDY = "flush 'usertable'\nmajor_compact 'usertable'"
# HBase's batched gets can stay level for a while, and then double.
FIRST_WARMING_SECONDS = 45
MIN_WARMING_RUNS = 3
MAX_WARMING_RUNS = 8
# HBase gets four batches at once, and our client as many operations. Single calls are fewer, because HBase's call queue
# refuses more than 300.
MANY_IN_FLIGHT = 400
SINGLE_CALLS_IN_FLIGHT = 256


def family(compression: str) -> str:
    """The column family with which HBase is fastest. widecol has one encoding, whatever is asked."""
    blocks = "BLOCKSIZE => 16384, DATA_BLOCK_ENCODING => 'ROW_INDEX_V1'"
    return f"{{NAME => 'f', VERSIONS => 1, COMPRESSION => '{compression}', {blocks}}}"


@dataclass(frozen=True)
class Sizes:
    """The size of the table, and the length and the number of the runs."""

    records: int
    seconds: int
    rounds: int


@dataclass(frozen=True)
class Way:
    """How a load reaches a server."""

    name: str
    server: Server
    flags: tuple[object, ...] = ()
    durability: str = "SYNC_WAL"
    in_flight: int = MANY_IN_FLIGHT


@dataclass(frozen=True)
class Pairing:
    """One table of the result. It compares one of our ways with the fastest of some of HBase's ways."""

    table: str
    ours: Way
    theirs: list[Way]


class Contest:
    def __init__(self, figures: Figures, ours: Widecol, theirs: Hbase, sizes: Sizes, compression: str) -> None:
        self.figures = figures
        self.ours = ours
        self.theirs = theirs
        self.sizes = sizes
        self.family = family(compression)
        self.regions = 4
        self.is_warm = False
        # A table that is larger than the block cache has to come back into the kernel's page cache first.
        self.warms_widecol_too = False

        self.native = Way("widecol", ours)
        self.synced = Way("widecol with fsync", ours, durability="FSYNC_WAL")
        self.gateway = Way("widecol over HBase RPC", ours, ("--hbase", ours.address), in_flight=SINGLE_CALLS_IN_FLIGHT)
        self.single = Way("HBase", theirs, ("--hbase", theirs.address), in_flight=SINGLE_CALLS_IN_FLIGHT)
        self.batched = Way("HBase in batches", theirs, (*self.single.flags, "--batch", 100))
        self.hbase_ways = [self.single, self.batched]

    def arguments(self, way: Way, command: str, *flags: object) -> list[object]:
        """Sets the durability of `way`, and returns the arguments of `widecol bench` for it."""
        if way.server is self.ours:
            self.ours.shell(f"alter 'usertable', DURABILITY => '{way.durability}'")
        arguments = [command, "--records", self.sizes.records, *way.flags, *flags]
        if command in ["load", "run"]:
            arguments += ["--concurrency", way.in_flight]
        return arguments

    def measure(self, way: Way, command: str, *flags: object) -> Throughput:
        return way.server.throughput(*self.arguments(way, command, *flags))

    def run(self, way: Way, workload: str, *flags: object) -> Throughput:
        return self.measure(way, "run", "--workload", workload, "--seconds", self.sizes.seconds, *flags)

    def load(self, way: Way) -> Throughput:
        way.server.create_table(self.family, self.regions)
        way.server.settle()
        return self.measure(way, "load")

    def load_missing_tables(self) -> None:
        for way in [self.native, self.batched]:
            if not way.server.has_table:
                self.load(way)

    def prepare(self) -> None:
        """Leaves both servers with one file for each region, with full caches, and HBase with its code compiled."""
        self.load_missing_tables()
        for way in [self.native, self.single]:
            way.server.shell(TIDY)
            way.server.settle()
            self.measure(way, "count")

        if not self.is_warm:
            for way in [self.batched, self.single]:
                self.measure(way, "run", "--workload", "c", "--seconds", FIRST_WARMING_SECONDS)
            self.is_warm = True

    def compare_workload(self, row: str, pairings: list[Pairing], workload: str, *flags: object) -> None:
        def run(way: Way) -> Throughput:
            return self.run(way, workload, *flags)

        # No batch holds a scan.
        if workload == "e":
            pairings = [Pairing(pairing.table, pairing.ours, [self.single]) for pairing in pairings]
        for way in ways_of(pairings):
            if way.server is self.theirs:
                warm_up(way, run)
        if self.warms_widecol_too:
            warm_up(self.native, run)
        self.compare(row, pairings, run)

    def compare(self, row: str, pairings: list[Pairing], run: Callable[[Way], Throughput]) -> None:
        """Each round runs every way once, so that a change in the machine's speed affects all of them."""
        results: dict[Way, list[Throughput]] = {way: [] for way in ways_of(pairings)}
        for _ in range(self.sizes.rounds):
            for way, runs in results.items():
                runs.append(run(way))
                print(f"{row}, {way.name}: {runs[-1].rows_per_second:,.0f} a second", flush=True)

        for pairing in pairings:
            best = max(pairing.theirs, key=lambda way: median(result.rows_per_second for result in results[way]))
            for way in [pairing.ours, best]:
                for result in results[way]:
                    self.figures.add_throughput(pairing.table, row, way.server.name, result)


def ways_of(pairings: list[Pairing]) -> list[Way]:
    """Each way once, even if several pairings have it."""
    ways = [way for pairing in pairings for way in [pairing.ours, *pairing.theirs]]
    return list({way.name: way for way in ways}.values())


def warm_up(way: Way, run: Callable[[Way], Throughput]) -> None:
    """Runs until two runs in a row gain under 5% on all runs before them."""
    rates = [run(way).rows_per_second for _ in range(MIN_WARMING_RUNS)]
    while len(rates) < MAX_WARMING_RUNS and max(rates[-2:]) > 1.05 * max(rates[:-2]):
        rates.append(run(way).rows_per_second)
