"""The servers' CPU time under Thrift and REST. The requests are made by hand, so that the client takes little of it."""

import json
import os
import random
import socket
import struct
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from .contest import MEMORY_GIB, Sizes, family
from .figures import Figures
from .servers import PEER, Hbase, Server, Widecol, cpu_seconds, run

ROWS, BATCH_ROWS, SCAN_ROWS, VALUE_BYTES = 50_000, 100, 1000, 100
COLUMNS = [b"f:field%d" % number for number in range(10)]
ROW_BYTES = len(COLUMNS) * VALUE_BYTES
ROWS_PER_CALL = {"get": 1, "scan": SCAN_ROWS, "put": BATCH_ROWS}
WARMING_RUNS = 3


def key(number: int) -> bytes:
    return b"row%08d" % number


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def string(field: int, data: bytes) -> bytes:
    return struct.pack(">bh", 11, field) + sized(data)


def structs(field: int, items: list[bytes]) -> bytes:
    return struct.pack(">bhbi", 15, field, 12, len(items)) + b"".join(item + b"\0" for item in items)


def check_size(reply: bytes, rows: int) -> None:
    if len(reply) < rows * ROW_BYTES:
        raise RuntimeError(f"{rows} rows cannot be in {reply[:300]!r}")


class Thrift:
    """Framed and binary."""

    def __init__(self, port: int) -> None:
        self.stream = socket.create_connection(("127.0.0.1", port)).makefile("rwb")
        self.cells = structs(2, [string(2, column) + string(3, os.urandom(VALUE_BYTES)) for column in COLUMNS])

    def call(self, method: bytes, arguments: bytes) -> bytes:
        name = sized(method) + bytes(4)
        self.stream.write(sized(b"\x80\1\0\1" + name + arguments + b"\0"))
        self.stream.flush()
        reply = self.stream.read(int.from_bytes(self.stream.read(4), "big"))
        result = reply.removeprefix(b"\x80\1\0\2" + name)
        if result != b"\0" and result[1:3] != b"\0\0":
            raise RuntimeError(f"{method!r} failed: {reply[:300]!r}")
        return result

    def put(self, first: int) -> None:
        rows = [string(1, key(first + row)) + self.cells for row in range(BATCH_ROWS)]
        self.call(b"mutateRows", string(1, b"usertable") + structs(2, rows))

    def get(self, first: int) -> None:
        check_size(self.call(b"getRow", string(1, b"usertable") + string(2, key(first))), 1)

    def scan(self, first: int) -> None:
        bounds = string(1, b"usertable") + string(2, key(first)) + string(3, key(first + SCAN_ROWS))
        scanner = struct.pack(">bh", 8, 1) + self.call(b"scannerOpenWithStop", bounds)[3:7]
        check_size(self.call(b"scannerGetList", scanner + struct.pack(">bhi", 8, 2, SCAN_ROWS)), SCAN_ROWS)
        self.call(b"scannerClose", scanner)


class Rest:
    """In JSON."""

    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port)
        cells = [{"column": b64encode(column), "$": b64encode(os.urandom(VALUE_BYTES))} for column in COLUMNS]
        self.cells = json.dumps(cells, default=bytes.decode).encode()

    def send(self, method: str, path: str, body: bytes | None = None) -> tuple[bytes, str]:
        self.connection.request(method, path, body, dict.fromkeys(["Accept", "Content-Type"], "application/json"))
        response = self.connection.getresponse()
        if response.status not in [200, 201]:
            raise RuntimeError(f"{method} {path} failed: {response.read(300)!r}")
        return response.read(), urlsplit(response.getheader("Location", "")).path

    def put(self, first: int) -> None:
        rows = [b'{"key":"%s","Cell":%s}' % (b64encode(key(first + row)), self.cells) for row in range(BATCH_ROWS)]
        self.send("PUT", "/usertable/row", b'{"Row":[%s]}' % b",".join(rows))

    def get(self, first: int) -> None:
        check_size(self.send("GET", f"/usertable/{key(first).decode()}")[0], 1)

    def scan(self, first: int) -> None:
        bounds = b64encode(key(first)), b64encode(key(first + SCAN_ROWS)), SCAN_ROWS
        _, scanner = self.send("POST", "/usertable/scanner", b'{"startRow":"%s","endRow":"%s","caching":%d}' % bounds)
        check_size(self.send("GET", scanner)[0], SCAN_ROWS)
        self.send("DELETE", scanner)


GATEWAYS: list[tuple[str, type[Thrift | Rest], int, list[str]]] = [
    ("Thrift", Thrift, 29090, ["thrift", "--framed"]),
    ("REST", Rest, 28080, ["rest"]),
]


@contextmanager
def hbase_gateway(port: int, *arguments: str) -> Iterator[int]:
    with subprocess.Popen([PEER, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            run(PEER, "wait", port)
            yield process.pid
        finally:
            process.kill()


def microseconds_a_row(call: Callable[[int], None], rows: int, processes: list[int], seconds: int) -> float:
    before, end, calls = sum(map(cpu_seconds, processes)), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        call(random.randrange(ROWS - rows))
        calls += 1
    return (sum(map(cpu_seconds, processes)) - before) * 1e6 / (calls * rows)


def gateways(figures: Figures, directory: Path, sizes: Sizes) -> None:
    with Widecol(directory, MEMORY_GIB) as ours, Hbase(directory, MEMORY_GIB) as theirs, ExitStack() as stack:
        for server in [ours, theirs]:
            server.create_table(f"{family('NONE')}, DURABILITY => 'SYNC_WAL'", regions=1)
        for name, kind, port, arguments in GATEWAYS:
            stack.close()
            gateway = stack.enter_context(hbase_gateway(port, *arguments))
            sides: list[tuple[Server, int, list[int]]] = [
                (ours, ours.port, [ours.process.pid]),
                (theirs, port, [theirs.process.pid, gateway]),
            ]
            for _, side_port, _ in sides:
                client = kind(side_port)
                for first in range(0, ROWS, BATCH_ROWS):
                    client.put(first)

            # Each run has a new connection, because a server may close one that is idle during the other's turn.
            for work, rows in ROWS_PER_CALL.items():
                microseconds_a_row(getattr(kind(port), work), rows, [], WARMING_RUNS * sizes.seconds)
                for server, side_port, processes in sides * sizes.rounds:
                    cost = microseconds_a_row(getattr(kind(side_port), work), rows, processes, sizes.seconds)
                    figures.add("The servers' CPU time, µs a row", f"{name}: {work}", server.name, cost)
