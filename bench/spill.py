#!/usr/bin/env python3
"""With five times as much state as --memory-limit allows, are the answers right, and at what cost?

Each query reads the same JSON files twice, with checkpoints every 10 s: once without a limit, and once with a
limit of a fifth of the state that millrace.operators showed the first time. Keys follow Zipf's law, and the
hot ones are scattered among the others. A second view sums up the query's rows, and DuckDB checks that sum.
The exit status is 1 if a figure is over its limit. Linux only.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

from server import serve

STATE_TO_LIMIT = 5
MEMORY_LIMIT = 1.3
RATE_LIMIT = 1 / 3
QUERIES = {
    "aggregate": "SELECT count(*), sum(n * n + total % 1000), max(largest) FROM (SELECT account, count(*) AS n,"
    " sum(amount) AS total, max(amount) AS largest FROM payments GROUP BY account) t",
    "join": "SELECT count(*), sum(amount * region), max(length(name || account))"
    " FROM payments JOIN accounts USING (account)",
}
SOURCES = {"payments": "account text, amount bigint", "accounts": "account text, name text, region bigint"}


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    state_bytes: int
    answer: tuple[int, ...]


def generate(folder: str, events: int, keys: int) -> dict[str, tuple[int, ...]]:
    """Write the files, and give each query's answer. A power of a uniform number has Zipf's distribution."""
    db = duckdb.connect()
    rank = f"floor(pow({keys}, hash(i) / pow(2, 64)))::bigint"
    db.execute(
        f"CREATE TABLE payments AS SELECT md5({rank}::text) AS account, i % 997 AS amount FROM range({events}) t(i)"
    )
    db.execute(
        "CREATE TABLE accounts AS SELECT md5(i::text) AS account, 'holder ' || i AS name, i % 50 AS region"
        f" FROM range({events // 10}) t(i) ORDER BY hash(i)"
    )
    for name in SOURCES:
        db.execute(f"COPY {name} TO '{folder}/{name}.json'")
    return {name: db.execute(query).fetchall()[0] for name, query in QUERIES.items()}


def run(folder: str, query: str, workers: int, limit: int | None) -> Run:
    flags = ["--file-root", folder, *(["--memory-limit", str(limit)] if limit else [])]
    with (
        tempfile.TemporaryDirectory() as data_dir,
        serve(data_dir, workers, *flags, checkpoint_interval="10s") as server,
        server.connect() as db,
    ):
        for name, columns in SOURCES.items():
            db.execute(
                f"CREATE SOURCE {name} ({columns})"
                f" WITH (connector = 'file', path = '{folder}/{name}.json', format = 'json')"
            )
        start = time.perf_counter()
        db.execute(f"CREATE MATERIALIZED VIEW result AS {query}")
        db.execute("WAIT FOR result")
        seconds = time.perf_counter() - start
        peak_kib = int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        [(state,)] = db.execute("SELECT sum(state_bytes + spilled_bytes) FROM millrace.operators").fetchall()
        [answer] = db.execute("SELECT * FROM result").fetchall()
        return Run(seconds, peak_kib << 10, int(str(state)), tuple(int(str(value)) for value in answer))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=20_000_000, help="default: %(default)s")
    parser.add_argument("--keys", type=int, default=100_000_000, help="possible keys; default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--queries", nargs="+", choices=list(QUERIES), default=list(QUERIES))
    args = parser.parse_args()

    print("| query | state, MiB | limit, MiB | peak, MiB | peak to limit | events/s, no limit | with it | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        expected = generate(folder, args.events, args.keys)
        for name in args.queries:
            free = run(folder, QUERIES[name], args.workers, None)
            limit = free.state_bytes // STATE_TO_LIMIT
            held = run(folder, QUERIES[name], args.workers, limit)
            if not free.answer == held.answer == expected[name]:
                raise SystemExit(f"{name}: {free.answer} and {held.answer}, but DuckDB has {expected[name]}")
            memory, rate = held.peak_bytes / limit, free.seconds / held.seconds
            print(
                f"| {name} | {free.state_bytes >> 20:,} | {limit >> 20:,} | {held.peak_bytes >> 20:,} | {memory:.2f} "
                f"| {args.events / free.seconds:,.0f} | {args.events / held.seconds:,.0f} | {rate:.2f} |",
                flush=True,
            )
            failed |= memory > MEMORY_LIMIT or rate < RATE_LIMIT
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
