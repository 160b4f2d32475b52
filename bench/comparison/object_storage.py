"""Three nodes on MinIO, behind a relay that adds 20 ms to each request."""

import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .against_hbase import loads, throughput
from .clusters import HbaseOnHdfs, Process, WidecolCluster, wait_until
from .contest import MEMORY_GIB, Contest, Pairing, Sizes, family
from .figures import Figures
from .servers import Report, Widecol

PARTS = ["s3_latency", "s3_throughput", "s3_puts", "s3_outage", "s3_failover", "s3_regions", "s3_cold_get"]
FAMILY = family("NONE")
MODES = ["replicated", "storage"]
TABLE = "Three nodes on object storage"
SMALL_ROWS = ("-p", "fieldcount=1", "-p", "fieldlength=100")
OUTAGE_SECONDS = 30
MANY_REGIONS = 5000
COLLECTOR_PERIOD_SECONDS = 300
DEFAULT_WAL_BYTES = 256 << 20


def longest_seconds(report: Report) -> float:
    return max(float(operation["max_us"]) for operation in report["by_operation"].values()) / 1e6


@dataclass
class ObjectStorage:
    figures: Figures
    directory: Path
    minio: Process
    sizes: Sizes

    def add(self, row: str, mode: str, value: float) -> None:
        print(f"{row}, {mode}: {value:,.3f}", flush=True)
        self.figures.add(TABLE, row, f"--wal {mode}", value)

    def s3_latency(self) -> None:
        """The cluster and a single node on a local disk take turns."""
        for mode in MODES:
            with WidecolCluster(self.directory, mode) as cluster, Widecol(self.directory, MEMORY_GIB) as single:
                for server in [cluster, single] * self.sizes.rounds:
                    server.create_table(FAMILY, regions=3)
                    report = server.bench(
                        "load", "--records", 10**7, "--seconds", self.sizes.seconds, "--concurrency", 1
                    )
                    (insert,) = report["by_operation"].values()
                    self.figures.add("One write in flight, p50 in ms", mode, server.name, insert["p50_us"] / 1000)

    def s3_throughput(self) -> None:
        """widecol syncs every write, and HBase none."""
        table = "With fsync, against HBase on three DataNodes without"
        with WidecolCluster(self.directory, "replicated") as ours, HbaseOnHdfs(self.directory, MEMORY_GIB) as theirs:
            contest = Contest(self.figures, ours, theirs, self.sizes, "NONE")
            contest.regions = 6
            pairings = [Pairing(table, contest.synced, contest.hbase_ways)]
            loads(contest, pairings)
            throughput(contest, pairings, "af")

    def s3_puts(self) -> None:
        for mode in MODES:
            with WidecolCluster(self.directory, mode) as cluster:
                cluster.create_table(FAMILY, regions=6)
                before = cluster.requests("put")
                cluster.bench("load", "--records", 10**7, "--seconds", 3 * self.sizes.seconds, "--target", 500)
                puts = cluster.requests("put") - before
                self.add("PUTs a second, at 500 writes a second", mode, puts / (3 * self.sizes.seconds))

    def s3_outage(self) -> None:
        """MinIO is frozen while workload A runs."""
        with WidecolCluster(self.directory, "replicated") as cluster:
            cluster.create_table(FAMILY, regions=6)
            cluster.bench("load")
            cluster.shell("flush 'usertable'")
            threading.Timer(3, self.minio.send_signal, [signal.SIGSTOP]).start()
            threading.Timer(3 + OUTAGE_SECONDS, self.minio.send_signal, [signal.SIGCONT]).start()
            report = cluster.bench("run", "--workload", "a", "--seconds", OUTAGE_SECONDS + 12, "--target", 10_000)
            self.add(f"Longest call around an outage of {OUTAGE_SECONDS} s, s", "replicated", longest_seconds(report))

    def s3_failover(self) -> None:
        """The victim serves all regions. Its WAL is nearly full of rows of 1 KB, or has a minute of small writes."""
        rows = int(0.9 * DEFAULT_WAL_BYTES / 1150)
        full = ("Failover with a full WAL, s", "--records", rows)
        small = ("Failover after a trickle, s", "--records", 12_000, "--target", 200, *SMALL_ROWS)
        for mode, (row, *load) in [(mode, case) for mode in MODES for case in [full, small]]:
            with WidecolCluster(self.directory, mode) as cluster:
                victim = cluster.nodes[2]
                regions = self.create_on_one_node(cluster, victim.address, 16)
                written = cluster.bench("load", *load)["operations"]
                print(f"the WAL has {victim.metrics()['wal_size_bytes'] / 2**20:.0f} MiB", flush=True)

                began = time.monotonic()
                victim.kill()
                shutil.rmtree(victim.data)
                cluster.shell("".join(f"get 'usertable', '{region['start_key']}0'\n" for region in regions))
                self.add(str(row), mode, time.monotonic() - began)
                if cluster.query("count 'usertable'")[-1]["rows"] != written:
                    raise RuntimeError("rows were lost")

    def s3_regions(self) -> None:
        """All regions are on one node. A trickle goes on while all of them are flushed."""
        for mode in MODES:
            with WidecolCluster(self.directory, mode) as cluster, ThreadPoolExecutor() as threads:
                self.create_on_one_node(cluster, cluster.address, MANY_REGIONS)
                trickle = ("--records", 10**7, "--target", 200, "--seconds", 120, *SMALL_ROWS)
                load = threads.submit(cluster.bench, "load", *trickle)
                time.sleep(70)
                cluster.shell("flush 'usertable'")
                self.add(f"Longest write with {MANY_REGIONS:,} regions, s", mode, longest_seconds(load.result()))

                cluster.shell("flush 'usertable'")
                cluster.settle()
                before = cluster.requests() - cluster.requests("head")
                time.sleep(COLLECTOR_PERIOD_SECONDS)
                requests = cluster.requests() - cluster.requests("head") - before
                self.add("Requests but HEADs for an idle region, in five minutes", mode, requests / MANY_REGIONS)

    def s3_cold_get(self) -> None:
        """The region has 8 files, and every node has lost its cache."""
        with WidecolCluster(self.directory, "replicated") as cluster:
            cluster.create_table(f"{FAMILY}, COMPACTION_ENABLED => false", regions=1)
            for _ in range(8):
                cluster.bench("load", "--records", 10_000)
                cluster.shell("flush 'usertable'")
            for _ in range(self.sizes.rounds):
                for node in cluster.nodes:
                    node.kill()
                    shutil.rmtree(node.data / "cache")
                    node.start()
                cluster.wait_until_ready()
                wait_until("the region is open", lambda: any(node.metrics()["hfiles"] for node in cluster.nodes))
                report = cluster.bench("run", "--workload", "c", "--records", 10_000, "--operations", 1)
                self.add("First get in a cold region of 8 files, ms", "replicated", 1000 * longest_seconds(report))

    def create_on_one_node(self, cluster: WidecolCluster, address: str, region_count: int) -> list[Report]:
        others = [node.address for node in cluster.nodes if node.address != address]
        cluster.shell("balance_switch false\nsplitormerge_switch 'SPLIT', false")
        cluster.shell(f"decommission_regionservers {others}")
        cluster.create_table(FAMILY, regions=region_count)
        cluster.shell("".join(f"recommission_regionserver '{other}'\n" for other in others))
        cluster.wait_until_ready()
        return [entry for entry in cluster.query("list_regions 'usertable'") if entry["type"] == "region"]
