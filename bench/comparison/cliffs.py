"""What widecol loses when the data is not cached, has just been rewritten, or travels over TLS."""

from pathlib import Path

from .against_hbase import LARGE_TABLE_FACTOR, SMALL_MEMORY_GIB, UNIFORM
from .contest import MEMORY_GIB, TIDY, Sizes, family
from .figures import Figures
from .servers import SecureWidecol, Widecol

UNIFORM_GETS = ("run", "--workload", "c", *UNIFORM)
# This many gets meet each block of a table several times, and take under a second.
GETS_PER_ROW_AFTER_REWRITE = 0.5


def uncached_gets(figures: Figures, directory: Path, sizes: Sizes) -> None:
    """The server has the same memory in both cases. The small table fits into its block cache."""
    table = "Uniform gets with zstd"
    for name, rows in [("Cached", sizes.records // 2), ("Uncached", LARGE_TABLE_FACTOR * sizes.records)]:
        with Widecol(directory, SMALL_MEMORY_GIB) as server:
            server.create_table(f"{family('ZSTD')}, DURABILITY => 'SKIP_WAL'")
            server.bench("load", "--records", rows)
            server.shell(TIDY)
            server.settle()
            server.bench("count")
            for _ in range(sizes.rounds):
                run = server.throughput(*UNIFORM_GETS, "--records", rows, "--seconds", sizes.seconds)
                figures.add_throughput(table, name, server.name, run)


def gets_after_rewrites(figures: Figures, directory: Path, sizes: Sizes) -> None:
    """The table is small enough to stay in the memstores until it is flushed."""
    rows = sizes.records // 4
    gets = (*UNIFORM_GETS, "--records", rows, "--operations", round(GETS_PER_ROW_AFTER_REWRITE * rows))
    steps = [
        ("Just after a flush", "flush 'usertable'"),
        ("Just after a compaction", "major_compact 'usertable'"),
        ("Later", ""),
    ]
    with Widecol(directory, MEMORY_GIB) as server:
        for _ in range(sizes.rounds):
            server.create_table(family("ZSTD"))
            server.bench("load", "--records", rows)
            server.bench(*gets)
            for name, command in steps:
                server.shell(command)
                server.settle()
                figures.add_throughput("Gets around rewrites", name, server.name, server.throughput(*gets))


def tls(figures: Figures, directory: Path, sizes: Sizes) -> None:
    with SecureWidecol(directory, MEMORY_GIB) as secure, Widecol(directory, MEMORY_GIB) as plain:
        timed = ("run", "--seconds", sizes.seconds, "--workload")
        for name, command in [("Load", ("load",)), ("C", (*timed, "c")), ("A", (*timed, "a")), ("Scan", ("scan",))]:
            for server in [secure, plain] * sizes.rounds:
                if name == "Load":
                    server.create_table(family("ZSTD"))
                run = server.throughput(*command, "--records", sizes.records)
                figures.add_throughput("With the default settings", name, server.name, run)
