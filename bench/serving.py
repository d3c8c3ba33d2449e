#!/usr/bin/env python3
"""How fresh is a view, and how fast are small reads and writes, beside PostgreSQL on the same disk?

latency  from sending an INSERT to a subscriber receiving the change of a join and aggregate
loaded   the same, while a source runs at half its top rate and a checkpoint is taken every second
insert   one-row inserts from 32 clients
read     reads of a materialized view by key, from 32 clients
copy     COPY into a table with an aggregate view; PostgreSQL's table has no view, key or index
idle     the CPU that 1,000 idle views take, and what they cost a write to another table

Every commit is durable. The exit status is 1 if a figure misses its target. Linux only.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from reference import pgbench, serve_postgres

from server import Connection, Server, serve

CLIENTS = 32
CUSTOMERS = 1000
ORDERS = "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, amount bigint)"
BIDS = "CREATE SOURCE {} (auction bigint, price bigint) WITH (connector = 'generator', kind = 'nexmark.bid', {})"
PRICES = (
    "CREATE MATERIALIZED VIEW {0}_prices AS SELECT auction % 10000 AS lot, count(*), max(price) FROM {0} GROUP BY 1"
)


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    value: float
    least: float | None = None
    most: float | None = None

    def is_met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        target = f"at most {self.most}" if self.least is None else f"at least {self.least}"
        return f"{self.name:<46}{self.value:8.2f}  {target:<13}{'ok' if self.is_met() else 'MISSED':<8}{self.measured}"


@dataclass(frozen=True)
class Setup:
    postgres: Server
    workers: int
    rows: int
    seconds: int
    views: int

    @contextmanager
    def millrace(self, checkpoint_interval: str = "10s") -> Iterator[Server]:
        with (
            tempfile.TemporaryDirectory() as data_dir,
            serve(data_dir, self.workers, checkpoint_interval=checkpoint_interval) as server,
        ):
            yield server


def fill_orders(db: Connection, rows: int) -> None:
    db.execute("DROP TABLE IF EXISTS orders CASCADE")
    db.execute(ORDERS)
    db.execute(f"INSERT INTO orders SELECT i, i % {CUSTOMERS}, i % 97 FROM generate_series(1, {rows}) i")


def insert_times_ms(db: Connection, seconds: int, wait: Callable[[], object] = lambda: None) -> list[float]:
    """How long each of a series of one-row inserts takes, until `wait` returns too."""
    (last,) = db.execute("SELECT coalesce(max(id), 0) FROM orders").fetchall()[0]
    order, times, end = int(str(last)), list[float](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        order += 1
        db.execute("INSERT INTO orders VALUES (%s::int8, %s::int8, 1)", [order, order % CUSTOMERS], prepare=True)
        wait()
        times.append((time.perf_counter() - start) * 1000)
        # A pause keeps each insert from finding the last one's work under way.
        time.sleep(0.001)
    return times


def freshness_ms(server: Server, rows: int, seconds: int) -> list[float]:
    with server.connect() as db, server.connect() as subscriber:
        fill_orders(db, rows)
        db.execute("DROP TABLE IF EXISTS customers")
        db.execute(f"CREATE TABLE customers AS SELECT i AS id, i % 10 AS region FROM generate_series(0, {CUSTOMERS}) i")
        db.execute(
            "CREATE MATERIALIZED VIEW revenue AS SELECT region, sum(amount) FROM orders "
            "JOIN customers ON customers.id = customer GROUP BY region"
        )
        db.execute("CHECKPOINT")
        # The copy has begun, and so the subscription, once this returns.
        subscriber.pgconn.exec_(b"COPY (SUBSCRIBE revenue WITH (snapshot = false)) TO STDOUT")
        # A region's old sum leaves, and its new one arrives.
        times = insert_times_ms(db, seconds, lambda: [subscriber.pgconn.get_copy_data(0) for _ in range(2)])
        subscriber.close()
        return times


def latency(setup: Setup) -> Iterator[Figure]:
    with setup.postgres.connect() as db:
        fill_orders(db, 1000)
        db.execute("CHECKPOINT")
        commit = statistics.median(insert_times_ms(db, setup.seconds))
    with setup.millrace() as server:
        few, many = (statistics.median(freshness_ms(server, rows, setup.seconds)) for rows in (1000, setup.rows))
    yield Figure("median latency / PostgreSQL's commit", f"{few:.2f} ms, {commit:.2f} ms", few / commit, most=3)
    yield Figure(f"median latency, {setup.rows:,} rows / 1,000", f"{many:.2f} ms, {few:.2f} ms", many / few, most=1.25)


def loaded(setup: Setup) -> Iterator[Figure]:
    with setup.millrace("1s") as server, server.connect() as db:
        events = 10 * setup.rows
        db.execute(BIDS.format("burst", f"rows = {events}"))
        start = time.perf_counter()
        db.execute(PRICES.format("burst"))
        db.execute("WAIT FOR burst_prices")
        half = int(events / (time.perf_counter() - start) / 2)
        db.execute(BIDS.format("steady", f"rows_per_second = {half}"))
        db.execute(PRICES.format("steady"))
        times = freshness_ms(server, 1000, 2 * setup.seconds)
    measured = f"median {statistics.median(times):.2f} ms, beside {half:,} events/s"
    yield Figure("99th percentile under load, ms", measured, statistics.quantiles(times, n=100)[-1], most=50)


def rate_ratio(name: str, setup: Setup, measure: Callable[[Server], float], least: float) -> Figure:
    with setup.millrace() as server:
        ours = measure(server)
    theirs = measure(setup.postgres)
    return Figure(f"{name} / PostgreSQL", f"{ours:,.0f}/s, {theirs:,.0f}/s", ours / theirs, least=least)


def insert(setup: Setup) -> Iterator[Figure]:
    def measure(server: Server) -> float:
        with server.connect() as db:
            fill_orders(db, 1000)
            db.execute("CHECKPOINT")
        script = "\\set id random(1001, 4000000000000000000)\nINSERT INTO orders VALUES (:id, :client_id, 1)\n"
        return pgbench(server, script, CLIENTS, setup.seconds)

    yield rate_ratio("one-row inserts", setup, measure, 1)


def read(setup: Setup) -> Iterator[Figure]:
    keys = setup.rows // 10

    def measure(server: Server) -> float:
        with server.connect() as db:
            fill_orders(db, setup.rows)
            db.execute("CREATE MATERIALIZED VIEW totals AS SELECT id / 10 AS lot, sum(amount) FROM orders GROUP BY 1")
            db.execute("CREATE INDEX ON totals (lot)")
            if server is setup.postgres:
                db.execute("VACUUM ANALYZE")
            db.execute("CHECKPOINT")
        script = f"\\set lot random(0, {keys})\nSELECT * FROM totals WHERE lot = :lot\n"
        return pgbench(server, script, CLIENTS, setup.seconds)

    yield rate_ratio("reads by key", setup, measure, 1)


def copy(setup: Setup) -> Iterator[Figure]:
    lines = (f"{i}\t{i * 7919 % CUSTOMERS}\t{i % 97}.50\tnote {i * 31 % 1009}\n" for i in range(setup.rows))
    data = "".join(lines).encode()

    def load(server: Server) -> float:
        with server.connect() as db:
            db.execute("DROP TABLE IF EXISTS sales CASCADE")
            db.execute("CREATE TABLE sales (id bigint, customer int, amount numeric(12,2), note text)")
            if server is not setup.postgres:
                db.execute("CREATE MATERIALIZED VIEW spent AS SELECT customer, sum(amount) FROM sales GROUP BY 1")
            db.execute("CHECKPOINT")
            start = time.perf_counter()
            with db.cursor().copy("COPY sales FROM STDIN") as stream:
                stream.write(data)
            return setup.rows / (time.perf_counter() - start)

    yield rate_ratio("rows of COPY", setup, lambda server: statistics.median(load(server) for _ in range(3)), 2)


def cpu_seconds(server: Server) -> float:
    user, system = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle(setup: Setup) -> Iterator[Figure]:
    with setup.millrace() as server, server.connect() as db:
        fill_orders(db, 1000)
        db.execute("CREATE MATERIALIZED VIEW spent AS SELECT customer, sum(amount) FROM orders GROUP BY 1")
        without = statistics.median(insert_times_ms(db, setup.seconds))
        db.execute("CREATE TABLE quiet AS SELECT i AS id FROM generate_series(1, 100) i")
        for n in range(setup.views):
            db.execute(
                f"CREATE MATERIALIZED VIEW quiet_{n} AS SELECT id % {n + 1} AS k, count(*) FROM quiet GROUP BY 1"
            )
        beside = statistics.median(insert_times_ms(db, setup.seconds))
        db.execute("CHECKPOINT")
        time.sleep(1)
        before = cpu_seconds(server)
        time.sleep(setup.seconds)
        share = (cpu_seconds(server) - before) / setup.seconds
    yield Figure(f"CPU with {setup.views:,} idle views, % of a core", "", 100 * share, most=0.5)
    yield Figure("a write beside them / without", f"{beside:.2f} ms, {without:.2f} ms", beside / without, most=1.5)


PARTS = {part.__name__: part for part in (latency, loaded, insert, read, copy, idle)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS), help="default: all")
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--seconds", type=int, default=4, help="of each measurement; default: %(default)s")
    parser.add_argument("--views", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()

    missed = False
    with serve_postgres() as postgres:
        for part in args.only:
            for figure in PARTS[part](Setup(postgres, args.workers, args.rows, args.seconds, args.views)):
                print(figure, flush=True)
                missed |= not figure.is_met()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
