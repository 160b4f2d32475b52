"""Import and export at two sizes, and aggregates."""

import os
import subprocess
import time
from pathlib import Path

from .contest import Sizes
from .figures import Figures
from .servers import DIST, ROOT, Widecol, run

SERVER_MEMORY_GIB = 1


def timed(server: Widecol, *arguments: object) -> tuple[float, float]:
    """The seconds that a command takes, and its peak resident MiB."""
    server.settle()
    command, began = [str(DIST / "widecol"), *map(str, arguments), "--connect", server.address], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def write_rows(path: Path, rows: int) -> None:
    """Of 1 KB, with scattered keys and values that compress to about a half."""
    with path.open("w") as file:
        print("row_key", *(f"f:field{number}" for number in range(10)), sep=",", file=file)
        for row in range(rows):
            file.write(f"user{row * 11400714819323198485 % 2**64},{os.urandom(500).hex(',', 50)}\n")


def transfers(figures: Figures, directory: Path, sizes: Sizes) -> None:
    source, create = directory / "rows.csv", ["--create", "--splits", "user14,user2,user6"]
    for rows in [5 * sizes.records, sizes.records // 2]:
        write_rows(source, rows)
        with Widecol(directory, SERVER_MEMORY_GIB) as server:
            commands: dict[str, list[object]] = {
                "Import CSV as puts": ["import", "puts", source, *create],
                "Import CSV with `--bulk`": ["import", "bulk", source, *create, "--bulk"],
                "Export CSV": ["export", "bulk", source],
                "Export Parquet": ["export", "bulk", directory / "rows.parquet"],
            }
            for name, command in commands.items():
                seconds, memory_mib = timed(server, *command)
                figures.add("Rows a second", name, f"{rows / 1e6:g} GB", rows / seconds)
                figures.add("Peak resident MiB", name, f"{rows / 1e6:g} GB", memory_mib)
            figures.add("Peak resident MiB", "The server", f"{rows / 1e6:g} GB", server.memory_mib("VmHWM"))


def aggregates(figures: Figures, directory: Path, sizes: Sizes) -> None:
    source, script = directory / "short.csv", directory / "count.hbase"
    with source.open("w") as file:
        file.writelines(["row_key,f:q\n", *(f"{row:08},{row % 1000}\n" for row in range(10 * sizes.records))])
    with Widecol(directory, SERVER_MEMORY_GIB) as server:
        timed(server, "import", "short", source, "--create", "--bulk")
        path = {"PATH": f"{DIST}:{os.environ['PATH']}", "WIDECOL_CONNECT": server.address}
        run("env", "-C", directory, ROOT / "examples/temperatures/run", env=path)
        for name, line in [
            (f"`count` of {10 * sizes.records:,} short rows in one region", "count 'short'"),
            ("Their sum, as decimal text", "aggregate 'short', 'f:q'"),
            (
                "The example's monthly means",
                "aggregate 'temperatures', 't:kelvin', GROUP_FIELDS => 3, SEPARATOR => '#'",
            ),
        ] * sizes.rounds:
            script.write_text(line)
            figures.add("In the shell", name, "Seconds", timed(server, "shell", "-n", script)[0])
