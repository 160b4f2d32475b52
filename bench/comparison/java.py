"""The servers' CPU time under HBase's Java client, with the flushes and compactions that it causes.

That client limits the rate, so rates would tell little.
"""

import re

from .contest import Contest
from .servers import ROOT, Server

TABLE = "Rows for each CPU second of the server, under the Java client"


def ycsb(contest: Contest, workloads: str) -> None:
    """The load comes last, because it begins with an empty table."""
    prepare(contest)
    run_ycsb(contest, contest.theirs, "a")
    for phase in [*workloads, "load"]:
        for server in [contest.ours, contest.theirs] * contest.sizes.rounds:
            start_phase(contest, server, phase)
            contest.figures.add(TABLE, f"YCSB {phase.capitalize()}", server.name, run_ycsb(contest, server, phase))


def batches(contest: Contest) -> None:
    """Each server counts with its best run, so that no pause for garbage collection counts against HBase."""
    prepare(contest)
    for phase in ["scan", "c", "a", "load"]:
        best = {contest.ours.name: 0.0, contest.theirs.name: 0.0}
        for server in [contest.ours, contest.theirs] * contest.sizes.rounds:
            start_phase(contest, server, phase)
            best[server.name] = max(best[server.name], run_batches(contest, server, phase))
        for name, rows in best.items():
            contest.figures.add(TABLE, f"Batches of 100, {phase.capitalize()}", name, rows)


def prepare(contest: Contest) -> None:
    contest.prepare()
    contest.ours.shell("alter 'usertable', DURABILITY => 'SYNC_WAL'")


def start_phase(contest: Contest, server: Server, phase: str) -> None:
    if phase == "load":
        server.create_table(f"{contest.family}, DURABILITY => 'SYNC_WAL'")
    server.settle()


def run_ycsb(contest: Contest, server: Server, phase: str) -> float:
    """Returns the rows for each CPU second of the server."""
    command = ["load", "a"] if phase == "load" else ["run", phase]
    records = f"recordcount={contest.sizes.records}"
    time_limit = f"maxexecutiontime={2 * contest.sizes.seconds}"

    before = server.cpu_seconds()
    output = server.peer("ycsb", *command, "-threads", 32, "-p", records, "-p", time_limit)
    server.settle()
    cpu_seconds = server.cpu_seconds() - before

    if set(re.findall(r"Return=(\w+)", output)) != {"OK"}:
        raise RuntimeError(f"operations of YCSB have failed on {server.name}:\n{output}")
    time_ms, rate = (float(value) for value in re.findall(r"\[OVERALL\], \S+, (\S+)", output))
    return rate * time_ms / 1000 / cpu_seconds


def run_batches(contest: Contest, server: Server, phase: str) -> float:
    """Returns the rows for each CPU second of the server."""
    program = ROOT / "tests/peers/Batched.java"
    before = server.cpu_seconds()
    output = server.peer("java", program, contest.sizes.records, contest.sizes.seconds, phase)
    server.settle()
    rows = int(output.split()[-1])
    return rows / (server.cpu_seconds() - before)
