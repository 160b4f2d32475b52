"""widecol against its own limits: the protocol, RocksDB, more data than memory, and awkward data."""

import re
import shutil
import subprocess
from pathlib import Path

from .contest import MEMORY_GIB, Sizes
from .figures import Figures
from .servers import DIST, PEER, Widecol, run

EXAMPLES = DIST / "examples"
IDLE_PORT = 17021
ONE_VERSION = "{NAME => 'f', VERSIONS => 1}"


def labelled(output: str) -> list[tuple[str, float]]:
    return [(name, float(value)) for name, value in (line.rsplit(": ", 1) for line in output.splitlines())]


def limits(figures: Figures, directory: Path, sizes: Sizes) -> None:
    idle_address = f"127.0.0.1:{IDLE_PORT}"
    with (
        Widecol(directory, MEMORY_GIB) as server,
        subprocess.Popen([EXAMPLES / "stream", "serve", idle_address]) as idle,
    ):
        try:
            run(PEER, "wait", IDLE_PORT)
            server.bench("load", "--records", sizes.records // 10)
            server.shell("flush 'usertable'")
            server.bench("count")
            for name, address in [("Cached gets", server.address), ("No-op calls", idle_address)] * sizes.rounds:
                rate = float(run(EXAMPLES / "stream", address, server.address, sizes.seconds))
                figures.add("On the client's stream", "Calls a second", name, rate)
        finally:
            idle.kill()

    table, data = "The engine alone, operations a second", directory / "engine"
    flags = f"""--db={data} --num={sizes.records} --key_size=24 --value_size=1000 --compression_type=none
        --bloom_bits=10 --cache_size={2 << 30} --threads=1 --batch_size=32 --seed=1""".split()
    steps = "filluniquerandom,waitforcompaction,readtocache,readrandom,seekrandom,readseq"
    for _ in range(sizes.rounds):
        for name, rate in labelled(run(EXAMPLES / "engine", data, sizes.records)):
            figures.add(table, f"`{name}`", "widecol", rate)
        shutil.rmtree(data)
        output = run("db_bench", *flags, f"--benchmarks={steps}")
        for name, digits in re.findall(r"^(\w+) +: .* (\d+) ops/sec", output, re.MULTILINE):
            if name != "readtocache":
                figures.add(table, f"`{name}`", "RocksDB", float(digits))
        shutil.rmtree(data)


def growth(figures: Figures, directory: Path, sizes: Sizes) -> None:
    for rows in [sizes.records, 10 * sizes.records]:
        with Widecol(directory, memory_gib=1) as server:
            for name, value in grown(server, rows, sizes.seconds).items():
                figures.add("With `--memory 1GiB`", name, f"{rows / 1e6:g} GB", value)


def grown(server: Widecol, rows: int, seconds: int) -> dict[str, float]:
    server.create_table(ONE_VERSION, regions=1)
    load = server.bench("load", "--records", rows)
    server.settle()
    written_bytes, loaded_bytes = server.written_bytes(), server.metric("wal_written_bytes_total")

    def blocks() -> float:
        return server.metric("blocks_read_total") + server.metric("block_cache_hits_total")

    uniform, blocks_before = ["--records", rows, "-p", "requestdistribution=uniform"], blocks()
    reads = server.bench("run", "--workload", "c", "--seconds", seconds, *uniform)
    blocks_per_read = (blocks() - blocks_before) / reads["operations"]
    overwrites = ["-p", "readproportion=0", "-p", "writeallfields=true", "--operations", rows // 10]
    stored_bytes = []
    for _ in range(10):
        server.bench("run", *uniform, *overwrites)
        server.settle()
        stored_bytes.append(server.stored_bytes())
    server.shell("major_compact 'usertable'")
    server.settle()
    return {
        "Load, rows a second": load["ops_per_second"],
        "Load, rows in its slowest second": min(load["by_second"]),
        "Bytes written for each byte loaded, the log included": written_bytes / loaded_bytes,
        "Uniform reads a second": reads["ops_per_second"],
        "Data blocks for each read": blocks_per_read,
        "Most space while as many rows are overwritten, to the least possible": max(stored_bytes)
        / server.stored_bytes(),
        "Peak resident MiB": server.memory_mib("VmHWM"),
    }


def shapes(figures: Figures, directory: Path, sizes: Sizes) -> None:
    for name, rows, regions, flags in [
        ("Rows of 1 KB", sizes.records, 4, ""),
        ("Keys in order", sizes.records, 1, "-p insertorder=ordered -p zeropadding=12"),
        ("1,000 regions", sizes.records, 1000, ""),
        ("Rows of 8 bytes", sizes.records, 4, "-p fieldcount=1 -p fieldlength=8"),
        ("Cells of 1 MB", sizes.records // 1000, 4, "-p fieldcount=1 -p fieldlength=1000000 --concurrency 16"),
        ("One call in flight", sizes.records // 20, 4, "--concurrency 1"),
    ]:
        with Widecol(directory, MEMORY_GIB) as server:
            server.create_table(ONE_VERSION, regions)
            timed = ["--seconds", str(sizes.seconds), "--workload"]
            for phase, command in [("Load", ["load"]), ("C", ["run", *timed, "c"]), ("A", ["run", *timed, "a"])]:
                rate = server.bench(*command, "--records", rows, *flags.split())["ops_per_second"]
                figures.add("Operations a second", name, phase, rate)
                server.shell("flush 'usertable'")
                server.settle()
                # Fills the block cache.
                server.bench("count")
    with Widecol(directory, MEMORY_GIB) as server:
        for name, value in labelled(run(EXAMPLES / "shapes", server.address, sizes.records, sizes.seconds)):
            figures.add(f"With {sizes.records:,} of each", name, "widecol", value)
