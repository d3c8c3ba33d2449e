#!/usr/bin/env python3
"""JSON ingest from Kafka, beside kcat reading the same topic from the same broker to nowhere.

The broker is librdkafka's mock cluster, run by kcat, unless --brokers names another. The mock keeps 5 MiB of a
partition and gives a topic four, so the records are compressed; it holds about 2.5 million of them.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from server import Connection, serve

COLUMNS = "auction bigint, bidder bigint, price bigint, channel text, url text, date_time timestamp"
MOCK_PARTITIONS = 4


@contextmanager
def mock_cluster() -> Iterator[str]:
    """A producer that waits for its input keeps its built-in cluster running."""
    command = ["kcat", "-P", "-t", "idle", "-b", "127.0.0.1:1", "-X", "test.mock.num.brokers=1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as kcat:
        try:
            addresses = (re.search(r"replaced with (127\.0\.0\.1:\d+)", line) for line in kcat.stderr or [])
            if not (address := next(filter(None, addresses), None)):
                raise SystemExit("kcat did not start a mock cluster")
            yield address[1]
        finally:
            kcat.kill()


def write_bids(path: Path, count: int) -> None:
    with path.open("w") as file:
        for n in range(count):
            bid = {
                "auction": 1000 + n // 500,
                "bidder": n % 97,
                "price": n * 7919 % 1000,
                "channel": ("web", "app", "phone")[n % 3],
                "url": f"https://example.com/auctions/{1000 + n // 500}/bid",
                "date_time": f"2025-01-01 00:{n // 60_000 % 60:02}:{n // 1000 % 60:02}",
            }
            file.write(json.dumps(bid, separators=(",", ":")) + "\n")


def time_kcat(brokers: str, topic: str, count: int) -> float:
    """With a count it does not wait for the end of each partition, and with this queue it never pauses."""
    queue = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
    started = time.perf_counter()
    command = ["kcat", "-C", "-q", "-b", brokers, "-t", topic, "-o", "beginning", "-c", str(count), *queue]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=600)
    return time.perf_counter() - started


def time_millrace(connection: Connection, brokers: str, topic: str, count: int) -> float:
    """Every column is decoded and built, and the rows are discarded."""
    options = f"connector = 'kafka', brokers = '{brokers}', topic = '{topic}', format = 'json'"
    connection.execute(f"CREATE SOURCE bids ({COLUMNS}) WITH ({options})".encode())
    started = time.perf_counter()
    connection.execute("CREATE SINK nowhere FROM bids WITH (connector = 'blackhole')")
    connection.execute("WAIT FOR nowhere")
    seconds = time.perf_counter() - started
    read = connection.execute("SELECT rows_read FROM millrace.sources").fetchall()
    if read != [(count,)]:
        raise SystemExit(f"read {read}, not {count} rows")
    connection.execute("DROP SOURCE bids CASCADE")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="the best counts")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--brokers", help="they must create topics on demand")
    parser.add_argument("--compression", default="zstd")
    args = parser.parse_args()

    cluster = nullcontext(args.brokers) if args.brokers else mock_cluster()
    with tempfile.TemporaryDirectory() as folder, cluster as brokers, serve(f"{folder}/data", args.workers) as server:
        topic, bids = f"bids-{uuid.uuid4().hex[:8]}", Path(folder) / "bids.json"
        write_bids(bids, args.records)
        produce = ["kcat", "-P", "-b", brokers, "-t", topic, "-X", f"compression.codec={args.compression}"]
        lines = bids.read_bytes().splitlines(keepends=True)
        # Left to itself, the producer may fill one partition past what the mock keeps.
        targets = [[]] if args.brokers else [["-p", str(partition)] for partition in range(MOCK_PARTITIONS)]
        for nth, target in enumerate(targets):
            share = lines[nth * len(lines) // len(targets) : (nth + 1) * len(lines) // len(targets)]
            subprocess.run([*produce, *target, "-X", "linger.ms=100"], input=b"".join(share), check=True)
        connection = server.connect()
        millrace = min(time_millrace(connection, brokers, topic, args.records) for _ in range(args.rounds))
        kcat = min(time_kcat(brokers, topic, args.records) for _ in range(args.rounds))
        print(f"{args.records:,} records, {bids.stat().st_size / args.records:.0f} bytes each")
    for name, seconds in (("kcat", kcat), ("Millrace", millrace)):
        print(f"{name:<9} {seconds:6.2f} s  {args.records / seconds / 1e6:5.2f} M records/s")
    print(f"Millrace takes {millrace / kcat:.2f} times as long (the target is at most 2)")


if __name__ == "__main__":
    main()
