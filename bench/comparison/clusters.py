"""Starts three nodes of widecol on MinIO, and HBase on three DataNodes. All of them listen on loopback."""

import json
import os
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .servers import DIST, MAX_START_SECONDS, PEER, Hbase, Report, Widecol, cpu_seconds, run

MINIO_PORT = 19000
RELAY_PORT = 19001
NAMENODE_PORT = 28020
FIRST_NODE_PORT = 17030
NODE_MEMORY_GIB = 4
S3_VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{RELAY_PORT}",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "testtest",
}

Process = subprocess.Popen[bytes]


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + MAX_START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting until {what}")
        time.sleep(0.05)


@contextmanager
def running(log: Path, *command: object) -> Iterator[Process]:
    with log.open("w") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def slow_minio(directory: Path) -> Iterator[Process]:
    """Gives MinIO's process. The relay in front of it adds 20 ms to each request."""
    with (
        running(directory / "minio.log", PEER, "minio", directory / "minio") as minio,
        running(directory / "relay.log", PEER, "relay", RELAY_PORT, MINIO_PORT),
    ):
        for port in [MINIO_PORT, RELAY_PORT]:
            run(PEER, "wait", port)
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "test:testtest"]
        retries = ["--retry", 20, "--retry-delay", 1, "--retry-all-errors"]
        run("curl", "-fsS", "--noproxy", "*", *retries, *signing, "-X", "PUT", f"http://127.0.0.1:{MINIO_PORT}/bucket")
        yield minio
    shutil.rmtree(directory / "minio")


class Node:
    def __init__(self, data: Path, port: int, flags: list[str]) -> None:
        self.data = data
        self.address = f"127.0.0.1:{port}"
        self.flags = flags

    def start(self) -> None:
        own_flags = [f"--data={self.data}", f"--listen={self.address}", f"--memory={NODE_MEMORY_GIB}GiB"]
        command = [str(DIST / "widecol"), "server", *own_flags, *self.flags, "--log-level=warn"]
        self.process = subprocess.Popen(command, env=os.environ | S3_VARIABLES, stdout=subprocess.DEVNULL)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def metrics(self) -> dict[str, float]:
        """The result is empty while the node does not answer."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}/metrics") as page:
                lines = page.read().decode().splitlines()
        except OSError:
            return {}
        pairs = (line.removeprefix("widecol_").rsplit(" ", 1) for line in lines if line.startswith("widecol_"))
        return {name: float(value) for name, value in pairs}


class WidecolCluster(Widecol):
    """Clients are given the first node, which is the active master at first."""

    name, port = "widecol cluster", FIRST_NODE_PORT

    def __init__(self, directory: Path, wal: str) -> None:
        super().__init__(directory, NODE_MEMORY_GIB)
        ports = range(FIRST_NODE_PORT, FIRST_NODE_PORT + 3)
        masters = ",".join(f"127.0.0.1:{port}" for port in ports)
        flags = [f"--masters={masters}", f"--storage=s3://bucket/{time.monotonic_ns()}", f"--wal={wal}"]
        self.nodes = [Node(self.directory / str(port), port, flags) for port in ports]
        self.is_replicated = wal == "replicated"

    def launch(self) -> Process:
        for node in self.nodes:
            node.start()
        self.wait_until_ready()
        return self.nodes[0].process

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self.directory)

    def wait_until_ready(self) -> None:
        name, value = ("wal_replicas", 3) if self.is_replicated else ("ready", 1)
        wait_until("all nodes are ready", lambda: all(node.metrics().get(name) == value for node in self.nodes))

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(node.process.pid) for node in self.nodes)

    def requests(self, kind: str = "") -> float:
        """How many requests of this kind all nodes have sent to the storage."""
        prefix = f'storage_requests_total{{kind="{kind}'
        return sum(value for node in self.nodes for name, value in node.metrics().items() if name.startswith(prefix))

    def query(self, script: str) -> list[Report]:
        output = run(DIST / "widecol", "shell", "-n", "--json", "--connect", self.address, text=script)
        return [json.loads(line) for line in output.splitlines()]


class HbaseOnHdfs(Hbase):
    """One RegionServer, whose WAL and HFiles have a replica on each of three DataNodes."""

    def launch(self) -> Process:
        run(PEER, "install", "hbase", "shell")
        logs = self.directory
        self.hdfs = ExitStack()
        self.hdfs.enter_context(running(logs / "namenode.log", PEER, "namenode", self.directory / "namenode"))
        run(PEER, "wait", NAMENODE_PORT)
        names = [f"datanode{number}" for number in range(3)]
        self.datanodes = [
            self.hdfs.enter_context(running(logs / f"{name}.log", PEER, "datanode", self.directory / name))
            for name in names
        ]
        wait_until(
            "the DataNodes have joined",
            lambda: all("sent block report" in (logs / f"{name}.log").read_text() for name in names),
        )

        root = f"hdfs://127.0.0.1:{NAMENODE_PORT}/hbase"
        return self.start_master(self.directory, root, settings="dfs.replication=3")

    def cpu_seconds(self) -> float:
        """The DataNodes count, because they do the work of our nodes' replicas."""
        return sum(cpu_seconds(process.pid) for process in [self.process, *self.datanodes])

    def __exit__(self, *details: object) -> None:
        self.process.kill()
        self.hdfs.close()
        super().__exit__(*details)
