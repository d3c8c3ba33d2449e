#!/usr/bin/env python3
"""Do answers stay right, and resources flat, under a long mixed load?

Five clients run at once: one appends to the files of a source, one moves money between accounts, one follows a view
and reconnects now and then, one creates, replaces and drops objects, and one checks views against their queries.
The server takes a checkpoint every two seconds. Its memory, disk, threads and descriptors are sampled throughout.

The first third is warm-up. The exit status is 1 if an answer is wrong, if the last third uses clearly more of anything
than the second, or if dropping everything does not free it.
"""

from __future__ import annotations

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import psycopg

from server import Connection, Server, serve

ACCOUNTS = 1000
SAMPLES = 60
# By how much each may grow: a share, and an amount on top for noise. The catalog store keeps a few MB of spare room.
SLACK = {"memory MB": (0.1, 8), "disk MB": (0.1, 3), "threads": (0.0, 3), "descriptors": (0.0, 8)}

# Whatever could grow has an end: history, retention, windows, or a fixed set of keys.
KEPT = "WITH (history = '20 seconds')"
SCHEMA = f"""
CREATE SCHEMA soak; SET search_path = soak;
CREATE TABLE accounts (id int PRIMARY KEY, branch int, balance bigint) {KEPT};
INSERT INTO accounts SELECT i, i % 20, 100 FROM generate_series(1, {ACCOUNTS}) AS i;
CREATE TABLE journal (payer int, amount int, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '5 seconds')
  WITH (history = '20 seconds', retention = '20 seconds');
CREATE SOURCE clicks (account int, n int, ts timestamptz, WATERMARK FOR ts AS ts)
  WITH (connector = 'file', path = 'clicks', format = 'json',
        idle_timeout = '5 seconds', allowed_lateness = '10 seconds');
CREATE MATERIALIZED VIEW clicked {KEPT} AS SELECT account, count(*), sum(n) FROM clicks GROUP BY account;
CREATE MATERIALIZED VIEW recent {KEPT} AS SELECT count(*) FROM journal WHERE ts > now() - INTERVAL '10 seconds';
CREATE SINK panes WITH (connector = 'blackhole') AS SELECT window_end, account, count(DISTINCT n)
  FROM HOP(clicks, ts, INTERVAL '1 second', INTERVAL '5 seconds') GROUP BY 1, 2 EMIT AFTER WATERMARK;
CREATE SINK pairs WITH (connector = 'blackhole') AS SELECT n, amount FROM clicks c JOIN journal j
  ON payer = account AND j.ts BETWEEN c.ts - INTERVAL '5 seconds' AND c.ts;
"""
VIEWS = {
    "branches": "SELECT branch, sum(balance), min(balance), count(DISTINCT balance) FROM accounts GROUP BY branch",
    "richest": "SELECT id, balance FROM accounts ORDER BY balance DESC, id LIMIT 10",
    "ranks": "SELECT id, rank() OVER (PARTITION BY branch ORDER BY balance) FROM accounts",
    "active": "SELECT branch, sum(count) FROM accounts LEFT JOIN clicked ON account = id GROUP BY branch",
}
CHURN = """
CREATE TABLE t# WITH (history = '20 seconds') AS SELECT * FROM accounts
CREATE INDEX ON t# (branch)
CREATE FUNCTION f#(n bigint) RETURNS bigint LANGUAGE javascript AS $$ return n + 1 $$
CREATE MATERIALIZED VIEW v# AS SELECT a.branch, max(f#(a.balance)) FROM accounts a JOIN t# USING (id) GROUP BY 1
CREATE SINK s# FROM v# WITH (connector = 'file', path = 'out/#', format = 'json')
CREATE OR REPLACE MATERIALIZED VIEW v# AS SELECT branch, min(balance) AS max FROM accounts GROUP BY 1
CREATE SOURCE g# WITH (connector = 'generator', kind = 'counter', rows = 100)
CREATE MATERIALIZED VIEW w# AS SELECT count(*) FROM g#
ALTER TABLE t# ADD COLUMN note text
WAIT FOR w#; WAIT FOR s#; CHECKPOINT
DROP MATERIALIZED VIEW v# CASCADE; DROP SOURCE g# CASCADE; DROP TABLE t#; DROP FUNCTION f#
"""


@dataclass
class Soak:
    server: Server
    folder: Path
    rate: float
    stop: threading.Event = field(default_factory=threading.Event)
    done: Counter[str] = field(default_factory=Counter)

    def connect(self) -> Connection:
        db = self.server.connect()
        db.execute("SET search_path = soak")
        return db

    def ticks(self, what: str, per_second: float) -> Iterator[int]:
        for tick in itertools.count():
            if self.stop.wait(1 / (per_second * self.rate)):
                return
            yield tick
            self.done[what] += 1

    def append_clicks(self) -> None:
        """A new file starts now and then, and the view must count every line of all of them."""
        lines = 0
        with self.connect() as db:
            for tick in self.ticks("appends", 5):
                now = datetime.now(UTC).isoformat()
                rows = [{"account": random.randint(1, ACCOUNTS), "n": n, "ts": now} for n in range(50)]
                with (self.folder / f"files/clicks/{tick // 500}.json").open("a") as file:
                    file.writelines(json.dumps(row) + "\n" for row in rows)
                lines += len(rows)
                if tick % 20 == 0:
                    db.execute("WAIT FOR clicked")
                    expect("clicks", rows_of(db, "SELECT sum(count) FROM clicked"), Counter([(lines,)]))

    def transfer(self) -> None:
        with self.connect() as db:
            for tick in self.ticks("transfers", 20):
                payer, payee = random.sample(range(1, ACCOUNTS + 1), 2)
                with db.transaction(force_rollback=tick % 10 == 0):
                    db.execute("UPDATE accounts SET balance = balance - 7 WHERE id = %s", [payer])
                    db.execute("UPDATE accounts SET balance = balance + 7 WHERE id = %s", [payee])
                    db.execute("INSERT INTO journal VALUES (%s, 7, now())", [payer])

    def follow(self) -> None:
        """Each connection resumes where the last stopped, and what has been applied must be the view at that epoch."""
        with self.connect() as db:
            epoch = current_epoch(db)
            copy = rows_of(db, f"SELECT * FROM branches AS OF {epoch}")
        for _ in self.ticks("subscriptions", 1):
            with self.connect() as db:
                start, epoch = epoch, current_epoch(db)
                resume = f"SUBSCRIBE branches WITH (snapshot = false) AS OF {start} UP TO {epoch}"
                for _, weight, *row in db.execute(resume):
                    copy[tuple(row)] += int(str(weight))
                copy = Counter({row: weight for row, weight in copy.items() if weight})
                expect("a subscriber", copy, rows_of(db, f"SELECT * FROM branches AS OF {epoch}"))
                # This one is left open when the client goes.
                db.execute(f"BEGIN; DECLARE c CURSOR FOR SUBSCRIBE ({VIEWS['richest']}); FETCH ALL c")
                db.close()

    def churn(self) -> None:
        with self.connect() as db:
            for tick in self.ticks("rounds of DDL", 0.2):
                for sql in CHURN.replace("#", str(tick)).strip().splitlines():
                    db.execute(sql)

    def check(self) -> None:
        with self.connect() as db:
            db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            for _ in self.ticks("checks", 0.5):
                with db.transaction():
                    for name, query in VIEWS.items():
                        expect(name, rows_of(db, f"TABLE {name}"), rows_of(db, query))
                    expect("the money", rows_of(db, "SELECT sum(sum) FROM branches"), Counter([(100 * ACCOUNTS,)]))

    def usage(self) -> dict[str, float]:
        process = Path(f"/proc/{self.server.pid}")
        disk_bytes = 0
        for path in (self.folder / "data").iterdir():
            with suppress(FileNotFoundError):
                files = path.rglob("*") if path.is_dir() else [path]
                disk_bytes += sum(file.stat().st_blocks * 512 for file in files)
        threads = 0
        for task in (process / "task").iterdir():
            with suppress(OSError):
                # The catalog store starts a small pool as it is needed, and keeps it.
                threads += not (task / "comm").read_text().startswith("sled")
        return {
            "memory MB": int((process / "status").read_text().partition("RssAnon:")[2].split()[0]) / 1024,
            "disk MB": disk_bytes / 2**20,
            "threads": threads,
            "descriptors": len(list((process / "fd").iterdir())),
        }


def rows_of(db: Connection, sql: str) -> Counter[tuple[object, ...]]:
    return Counter(db.execute(sql, prepare=False))


def current_epoch(db: Connection) -> object:
    [(epoch,)] = db.execute("SELECT current_epoch()")
    return epoch


def expect(what: str, found: Counter[tuple[object, ...]], wanted: Counter[tuple[object, ...]]) -> None:
    if found != wanted:
        raise AssertionError(f"{what} is wrong: it has {found - wanted} in place of {wanted - found}")


def run_load(soak: Soak, seconds: float) -> list[dict[str, float]]:
    clients: list[Callable[[], None]] = [soak.append_clicks, soak.transfer, soak.follow, soak.churn, soak.check]
    samples: list[dict[str, float]] = []
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(client) for client in clients]
        try:
            while len(samples) < SAMPLES and not wait(running, seconds / SAMPLES, FIRST_EXCEPTION).done:
                samples.append(soak.usage())
                print(*(f"{amount:.0f} {name}" for name, amount in samples[-1].items()), sep=", ", file=sys.stderr)
        finally:
            soak.stop.set()
    for client in running:
        client.result()
    return samples


def has_grown(name: str, before: float, after: float) -> bool:
    share, noise = SLACK[name]
    return after > before * (1 + share) + noise


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--minutes", type=float, default=30, help="default: %(default)s")
    add("--rate", type=float, default=1, help="1 is 20 transactions and 250 source rows a second; default: %(default)s")
    add("--workers", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()

    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "files/clicks").mkdir(parents=True)
        flags = ("--file-root", f"{folder}/files")
        with serve(f"{folder}/data", args.workers, *flags, checkpoint_interval="2s") as server, server.connect() as db:
            soak = Soak(server, Path(folder), args.rate)
            empty = soak.usage()
            db.execute(SCHEMA)
            for name, query in VIEWS.items():
                db.execute(f"CREATE MATERIALIZED VIEW {name} {KEPT} AS {query}")
            samples = run_load(soak, 60 * args.minutes)
            db.execute("DROP SCHEMA soak CASCADE; CHECKPOINT")
            time.sleep(15)
            left, dropped = rows_of(db, "SELECT relation FROM millrace.operators"), soak.usage()

    failures = [f"operators are left: {left}"] if left else []
    print("| | empty | second third | last third | all dropped |\n|---|--:|--:|--:|--:|")
    for name in SLACK:
        thirds = (samples[SAMPLES // 3 : 2 * SAMPLES // 3], samples[2 * SAMPLES // 3 :])
        middle, last = (statistics.median(sample[name] for sample in third) for third in thirds)
        print(f"| {name} | {empty[name]:.1f} | {middle:.1f} | {last:.1f} | {dropped[name]:.1f} |")
        failures += [f"{name} grew"] * has_grown(name, middle, last)
        # The allocator keeps freed memory for later.
        failures += [f"{name} stayed"] * has_grown(name, last if name == "memory MB" else empty[name], dropped[name])
    print("", ", ".join(f"{count:,} {what}" for what, count in soak.done.items()), *failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
