"""Starts the two servers, runs clients on them, and reads what the kernel knows of them."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

from .figures import Throughput

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "target/dist"
OUTPUT = ROOT / "target/comparison"
PEER = ROOT / "tests/peers/peer"
HBASE_LOG = OUTPUT / "hbase.log"
HBASE_SETTINGS = [
    # By default, HBase opens its files again for each scan of over four blocks, and can run out of descriptors.
    "hbase.storescanner.pread.max.bytes=1048576",
    # By default, it keeps old WALs and HFiles for so long that repeated loads take 40 GB.
    "hbase.master.logcleaner.ttl=10000",
    "hbase.master.hfilecleaner.ttl=10000",
    "hbase.master.cleaner.interval=15000",
]
QUIET_CORES = 0.1
MAX_SETTLING_SECONDS = 300
MAX_START_SECONDS = 180

Report = dict[str, Any]


def run(*command: object, text: str = "", env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=text, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server(ABC):
    """Begins empty, and leaves nothing behind."""

    name: str
    port: int

    def __init__(self, directory: Path, memory_gib: int) -> None:
        self.directory, self.memory_gib = directory / self.name, memory_gib
        self.address = f"127.0.0.1:{self.port}"
        self.client_variables = {"WIDECOL_CONNECT": self.address}
        self.has_table = False

    @abstractmethod
    def launch(self) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def shell(self, script: str) -> None: ...

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True)
        began, self.process = time.monotonic(), self.launch()
        while True:
            try:
                self.write_first_row()
                self.seconds_to_first_write = time.monotonic() - began
                return self
            except RuntimeError:
                if self.process.poll() is not None or time.monotonic() - began > MAX_START_SECONDS:
                    self.__exit__()
                    raise
                time.sleep((time.monotonic() - began) / 50)

    def write_first_row(self) -> None:
        self.bench("load", "--hbase", self.address, "--table", "first", "--records", 1)

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory)

    def create_table(self, attributes: str = "", regions: int = 4) -> None:
        """Makes `usertable` anew. The keys of YCSB go on with a number of 19 digits that is below 2 ** 63."""
        splits = [f"user{10**18 + (2**63 - 10**18) * part // regions}" for part in range(1, regions)]
        drop = "disable 'usertable'\ndrop 'usertable'\n" if self.has_table else ""
        extras = "".join(f", {part}" for part in [attributes, f"SPLITS => {splits}" if splits else ""] if part)
        self.shell(f"{drop}create 'usertable'{extras}\n")
        self.has_table = True

    def bench(self, *arguments: object) -> Report:
        output = run(DIST / "widecol", "bench", *arguments, "--json", env=self.client_variables)
        report: Report = json.loads(output)
        return report

    def throughput(self, *arguments: object) -> Throughput:
        """Runs a benchmark. The CPU time includes the flushes and compactions that the benchmark has made due."""
        before = self.cpu_seconds()
        report = self.bench(*arguments)
        self.settle()
        cpu_microseconds = (self.cpu_seconds() - before) * 1e6

        is_whole_table = "rows_per_second" in report
        rate = report["rows_per_second" if is_whole_table else "ops_per_second"]
        return Throughput(rate, cpu_microseconds / (rate * report["seconds"]))

    def peer(self, *arguments: object, text: str = "") -> str:
        return run(PEER, *arguments, text=text, env={"ZK_PORT": str(self.port)})

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)

    def memory_mib(self, gauge: str) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(gauge)) / 1024

    def settle(self) -> None:
        """Waits for its flushes and compactions, so that they do not run in the other server's time."""
        for _ in range(2 * MAX_SETTLING_SECONDS):
            before = self.cpu_seconds()
            time.sleep(0.5)
            if self.cpu_seconds() - before <= QUIET_CORES / 2:
                os.sync()
                return
        raise RuntimeError(f"{self.name} is still busy after {MAX_SETTLING_SECONDS} s")


class Widecol(Server):
    name, port = "widecol", 17020

    def launch(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen([DIST / "widecol", "server", *self.flags()], stdout=subprocess.DEVNULL)

    def flags(self) -> list[str]:
        memory = f"--memory={self.memory_gib}GiB"
        return [f"--data={self.directory}", f"--listen={self.address}", memory, "--log-level=warn"]

    def shell(self, script: str) -> None:
        run(DIST / "widecol", "shell", "-n", text=script, env=self.client_variables)

    def metric(self, name: str) -> float:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}/metrics") as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"widecol_{name} "))

    def stored_bytes(self) -> int:
        """Of the files that regions use. Those that they have let go stay for as long as a scan may need them."""
        return round(self.metric("hfile_bytes"))

    def written_bytes(self) -> int:
        lines = Path(f"/proc/{self.process.pid}/io").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("write_bytes"))


class SecureWidecol(Widecol):
    """Requires TLS and a token."""

    name, port = "widecol with TLS and tokens", 17022

    def flags(self) -> list[str]:
        certificate = self.directory / "certificate.pem"
        key = self.directory / "key.pem"
        users = self.directory / "users"
        subject = ["-subj", "/CN=widecol", "-addext", "subjectAltName=IP:127.0.0.1"]
        not_a_ca = ["-addext", "basicConstraints=critical,CA:FALSE"]
        run("openssl", "req", "-x509", "-nodes", "-keyout", key, "-out", certificate, *subject, *not_a_ca)
        token = run(DIST / "widecol", "add-user", "bench", "--superuser", "--users", users).strip()

        self.client_variables |= {"WIDECOL_CA": str(certificate), "WIDECOL_TOKEN": token}
        return [*super().flags(), f"--users={users}", f"--tls-cert={certificate}", f"--tls-key={key}"]

    def write_first_row(self) -> None:
        self.bench("load", "--table", "first", "--records", 1)


class Hbase(Server):
    name, port = "HBase", 22181

    def launch(self) -> subprocess.Popen[bytes]:
        run(PEER, "install", "hbase", "shell")
        return self.start_master(self.directory)

    def start_master(self, *arguments: object, settings: str = "") -> subprocess.Popen[bytes]:
        variables = os.environ | {"HEAP": f"{self.memory_gib}g", "SITE": " ".join([*HBASE_SETTINGS, settings])}
        command = [str(word) for word in [PEER, "hbase", *arguments]]
        with HBASE_LOG.open("w") as log:
            return subprocess.Popen(command, env=variables, stdout=log, stderr=log)

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if trouble := re.search(rb"Too many open files|OutOfMemoryError|ABORTING", HBASE_LOG.read_bytes()):
            raise RuntimeError(f"HBase's figures are invalid, because {HBASE_LOG} says {trouble[0].decode()!r}")

    def shell(self, script: str) -> None:
        self.peer("shell", "-n", text=script)
