#!/usr/bin/env python3
"""How much do 100 viewers of the demo's dashboard slow its ingest, and does memory stay flat while they watch?

The demo runs at a set rate, and then flat out. Each time, spans without viewers alternate with spans with them, so that
both see views of the same size. The viewers run on this machine, and read their streams without parsing them. The
demo's views fill for two minutes, so memory is judged only with --watch 240 or more. The exit status is 1 if a figure
is over its limit. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from server import Server, binary

SLOWDOWN_LIMIT = 0.20
GROWTH_LIMIT = 0.10
VIEWS_FULL_S = 130
COUNTRIES = ["US", "IN", "DE", "BR", "JP", "GB", "FR", "CA", "AU", "ID"]


@contextmanager
def demo(rate: int, workers: int) -> Iterator[tuple[Server, int]]:
    """The server, and its HTTP port."""
    with tempfile.TemporaryDirectory() as data_dir:
        command = [binary(), "demo", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir", data_dir]
        command += ["--workers", str(workers), "--rate", str(rate)]
        environment = {"MILLRACE_LOG": "warn", **os.environ}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as process:
            try:
                found = (re.search(r"(?:127\.0\.0\.1:| -p )(\d+)", line) for line in process.stdout or [])
                ports = (int(match[1]) for match in found if match)
                yield Server(process.pid, next(ports)), next(ports)
            finally:
                process.kill()


class Audience:
    """Open streams, which are all read on the calling thread."""

    def __init__(self, sockets: ExitStack, port: int, viewers: int, countries: int) -> None:
        self.selector = sockets.enter_context(selectors.DefaultSelector())
        self.updates = self.bytes = 0
        choices = [None, *COUNTRIES[:countries]]
        for viewer in range(viewers):
            body = json.dumps({"dashboard": "dns", "inputs": {"country": choices[viewer % len(choices)]}})
            head = "POST /api/stream HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
            stream = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            self.selector.register(stream, selectors.EVENT_READ)

    def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            for key, _ in self.selector.select(left):
                data = os.read(key.fd, 1 << 20)
                if not data or b'"sqlstate"' in data:
                    raise SystemExit(f"a stream has failed: {data[-500:]!r}")
                self.updates += data.count(b"event: update")
                self.bytes += len(data)


@dataclass(frozen=True)
class Span:
    events_per_s: float
    cores: float
    updates_per_s: float
    bytes_per_s: float


def counters(server: Server, audience: Audience) -> tuple[float, list[float]]:
    with server.connect() as db:
        [(events,)] = db.execute("SELECT rows_read FROM millrace.sources WHERE name = 'dns_queries'").fetchall()
    ticks = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    cpu_s = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return time.monotonic(), [float(str(events)), cpu_s, audience.updates, audience.bytes]


def resident_mb(server: Server) -> float:
    return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(server: Server, port: int, viewers: int, args: argparse.Namespace) -> Span:
    with ExitStack() as sockets:
        audience = Audience(sockets, port, viewers, args.countries)
        audience.watch(2)
        start, before = counters(server, audience)
        audience.watch(args.span)
        end, after = counters(server, audience)
    return Span(*((last - first) / (end - start) for first, last in zip(before, after, strict=True)))


def compare(title: str, server: Server, port: int, args: argparse.Namespace) -> bool:
    time.sleep(args.span)
    # In this order, a steady drift counts against both sides alike.
    spans = [measure(server, port, viewers, args) for viewers in (0, args.viewers, args.viewers, 0)]
    sides = {0: [spans[0], spans[3]], args.viewers: spans[1:3]}
    rates = [mean(span.events_per_s for span in side) for side in sides.values()]
    print(title)
    for (viewers, side), rate in zip(sides.items(), rates, strict=True):
        print(f"  {viewers:4} viewers: {rate:12,.0f} events/s, {mean(span.cores for span in side):.2f} cores")
    updates = mean(span.updates_per_s for span in spans[1:3]) / args.viewers
    kilobytes = mean(span.bytes_per_s for span in spans[1:3]) / args.viewers / 1e3
    slowdown = 1 - rates[1] / rates[0]
    print(f"  each viewer gets {updates:.1f} updates and {kilobytes:.0f} kB a second")
    print(f"  ingest is slowed by {slowdown:.1%} (limit {SLOWDOWN_LIMIT:.0%})")
    return slowdown < SLOWDOWN_LIMIT and updates > 0


def follow_memory(server: Server, port: int, args: argparse.Namespace) -> bool:
    samples = []
    with ExitStack() as sockets:
        audience = Audience(sockets, port, args.viewers, args.countries)
        for _ in range(12):
            audience.watch(args.watch / 12)
            samples.append(resident_mb(server))
    print(f"  resident MB over {args.watch:.0f} s of watching: {' '.join(f'{sample:.0f}' for sample in samples)}")
    if args.watch / 2 + 5 * args.span < VIEWS_FULL_S:
        return True
    growth = mean(samples[9:]) / mean(samples[6:9]) - 1
    print(f"  the last quarter is {growth:+.1%} against the one before (limit {GROWTH_LIMIT:.0%})")
    return growth < GROWTH_LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--viewers", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=200_000, help="events a second; default: %(default)s")
    parser.add_argument("--flat-out", type=int, default=5_000_000, help="a rate beyond reach; default: %(default)s")
    parser.add_argument("--countries", type=int, default=0, help="how many, up to 10, the viewers choose among")
    parser.add_argument("--span", type=float, default=7, help="seconds for each measurement; default: %(default)s")
    parser.add_argument("--watch", type=float, default=24, help="seconds of memory samples; default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()
    with demo(args.rate, args.workers) as (server, port):
        passed = [compare(f"At {args.rate:,} events a second", server, port, args), follow_memory(server, port, args)]
    with demo(args.flat_out, args.workers) as (server, port):
        passed.append(compare(f"Flat out, offered {args.flat_out:,}", server, port, args))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
