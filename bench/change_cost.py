#!/usr/bin/env python3
"""Does a one-row change cost the same over a million rows as over ten thousand?

For each kind of operator, one server holds the same view over a small and a large copy of the tables.
A row is deleted and inserted again, in turn in the two copies, and each statement is timed until it is
acknowledged, by when the view shows it. The result is a Markdown table of median latencies. The exit
status is 1 if a ratio is over the limit.

The data directory is in memory where /dev/shm exists, so that no fsync hides the operator's cost.
A join that no index can serve is left out: it compares every pair of rows, as EXPLAIN says.
"""

from __future__ import annotations

import argparse
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from server import Connection, Server, serve

LIMIT = 1.5
WARM_UP_ROUNDS = 20

# A `team` has 10 rows at any size, and a `region` a tenth of all rows. `amount` grows with `id`.
# Half of the facts have a partner in `others`. `edges` is a tree with 8 children to a node.
TABLES = """
CREATE TABLE facts (id int PRIMARY KEY, team int, region int, amount int, weight float8, label text);
INSERT INTO facts SELECT i, i / 10, i % 10, 3 * i, i / 7.0, 'item ' || i FROM generate_series(1, {rows}) AS i;
CREATE TABLE others (id int PRIMARY KEY, fact int, note text);
INSERT INTO others SELECT i, 2 * i, 'note ' || i FROM generate_series(1, {rows}) AS i;
CREATE TABLE edges (id int PRIMARY KEY, parent int);
INSERT INTO edges SELECT i, i / 8 FROM generate_series(1, {rows}) AS i;
"""


@dataclass(frozen=True)
class Copy:
    """The tables at one size, and a connection whose search path leads to them."""

    db: Connection
    rows: int

    def seconds(self, sql: str, *values: object) -> float:
        start = time.perf_counter()
        self.db.execute(sql, values)
        return time.perf_counter() - start


# Makes one small change, leaves the tables as large as they were, and returns its latency in seconds.
Change = Callable[[Copy], float]


def replace(table: str, choose_id: Callable[[int], int] = lambda rows: random.randint(1, rows)) -> Change:
    def change(copy: Copy) -> float:
        key = choose_id(copy.rows)
        [row] = copy.db.execute(f"SELECT * FROM {table} WHERE id = %s", [key]).fetchall()
        delete = copy.seconds(f"DELETE FROM {table} WHERE id = %s", key)
        insert = copy.seconds(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", *row)
        return (delete + insert) / 2

    return change


def by_key(sql: str) -> Change:
    return lambda copy: copy.seconds(sql, random.randint(1, copy.rows))


ANY_FACT = replace("facts")
ANY_OTHER = replace("others", lambda rows: random.randint(1, rows // 2))
# The greatest row is the hard case for max and top-N, and the one that changes only its own rank.
LAST_FACT = replace("facts", lambda rows: rows)
ANY_LEAF = replace("edges", lambda rows: random.randint(rows // 2, rows))


@dataclass(frozen=True)
class Case:
    name: str
    view: str | None
    change: Change = ANY_FACT
    index: str | None = None


def by_region(aggregates: str) -> str:
    return f"SELECT region, {aggregates} FROM facts GROUP BY region"


def over(call: str, frame: str = "") -> str:
    return f"SELECT id, {call} OVER (PARTITION BY region ORDER BY amount {frame}) FROM facts"


def join(kind: str) -> str:
    return f"SELECT f.id, o.note FROM facts f {kind} JOIN others o ON o.fact = f.id"


def facts_where(condition: str) -> str:
    return f"SELECT id FROM facts f WHERE {condition}"


def combined(operation: str) -> str:
    return f"SELECT id FROM facts {operation} SELECT fact FROM others"


CASES = [
    Case("insert and delete by key", None),
    Case("update by key", None, by_key("UPDATE others SET note = reverse(note) WHERE id = %s")),
    Case(
        "upsert",
        None,
        by_key("INSERT INTO others VALUES (%s, 0, '') ON CONFLICT (id) DO UPDATE SET note = reverse(others.note)"),
    ),
    Case("read a table by key", None, by_key("SELECT * FROM facts WHERE id = %s")),
    Case("read a view by index", "SELECT id, label FROM facts", by_key("SELECT * FROM result WHERE id = %s"), "id"),
    Case("filter and projection", "SELECT id, upper(label) FROM facts WHERE region < 9"),
    Case("table function", "SELECT id, word FROM facts, unnest(string_to_array(label, ' ')) AS word"),
    Case("count, sum, avg", by_region("count(*), sum(amount), avg(amount)")),
    Case("count, many groups", "SELECT team, count(*) FROM facts GROUP BY team"),
    Case("float sum, variance", by_region("sum(weight), var_samp(weight), stddev(amount)")),
    Case("min, max", by_region("min(amount), max(amount)"), LAST_FACT),
    Case("bool_and, bool_or", by_region("bool_and(amount > 0), bool_or(amount < 0)")),
    Case("count(DISTINCT)", by_region("count(DISTINCT label)")),
    Case("percentile_cont", by_region("percentile_cont(0.5) WITHIN GROUP (ORDER BY weight)")),
    Case("percentile_disc", by_region("percentile_disc(0.9) WITHIN GROUP (ORDER BY amount)")),
    Case("mode", by_region("mode() WITHIN GROUP (ORDER BY team)")),
    Case(
        "string_agg, array_agg",
        "SELECT team, string_agg(label, ',' ORDER BY id), array_agg(id ORDER BY id) FROM facts GROUP BY team",
    ),
    Case("ROLLUP", "SELECT region, team, sum(amount) FROM facts GROUP BY ROLLUP (region, team)"),
    Case("DISTINCT", "SELECT DISTINCT label FROM facts"),
    Case("DISTINCT ON", "SELECT DISTINCT ON (region) region, id FROM facts ORDER BY region, amount DESC", LAST_FACT),
    Case("inner join", join("INNER"), ANY_OTHER),
    Case("left join", join("LEFT"), ANY_OTHER),
    Case("full join", join("FULL")),
    Case("join on a range", "SELECT f.id, o.note FROM facts f JOIN others o ON o.fact BETWEEN f.id AND f.id + 1"),
    Case("semi join (EXISTS)", facts_where("EXISTS (SELECT FROM others WHERE fact = f.id)"), ANY_OTHER),
    Case("anti join (NOT EXISTS)", facts_where("NOT EXISTS (SELECT FROM others WHERE fact = f.id)"), ANY_OTHER),
    Case("IN", facts_where("id IN (SELECT fact FROM others)"), ANY_OTHER),
    Case("NOT IN", facts_where("id NOT IN (SELECT fact FROM others)"), ANY_OTHER),
    Case("ALL", facts_where("amount >= ALL (SELECT amount FROM facts WHERE team = f.team)")),
    Case("comparison with an aggregate", facts_where("amount > (SELECT avg(amount) FROM facts)")),
    Case("scalar subquery", "SELECT id, (SELECT count(*) FROM others WHERE fact = f.id) FROM facts f", ANY_OTHER),
    Case(
        "LATERAL with LIMIT",
        "SELECT f.id, o.note FROM facts f, LATERAL (SELECT note FROM others WHERE fact = f.id ORDER BY id LIMIT 1) o",
        ANY_OTHER,
    ),
    *(Case(name, combined(name)) for name in ("UNION", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")),
    Case("ORDER BY with LIMIT", "SELECT * FROM facts ORDER BY amount DESC LIMIT 10 OFFSET 5", LAST_FACT),
    Case(
        "top-N by row_number",
        "SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY region ORDER BY amount DESC) AS place FROM facts) r "
        "WHERE place <= 3",
        LAST_FACT,
    ),
    Case("rank", over("rank()"), LAST_FACT),
    Case("lag", over("lag(amount)")),
    Case("running sum", over("sum(amount)"), LAST_FACT),
    Case("ROWS frame", over("avg(amount)", "ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING")),
    Case("RANGE frame", over("max(weight)", "RANGE 100 PRECEDING")),
    Case("GROUPS frame", over("first_value(id)", "GROUPS 2 PRECEDING")),
    Case(
        "WITH RECURSIVE",
        "WITH RECURSIVE reach (id) AS (SELECT 0 UNION SELECT e.id FROM reach r JOIN edges e ON e.parent = r.id) "
        "SELECT * FROM reach",
        ANY_LEAF,
    ),
]


def load(server: Server, schema: str, rows: int) -> Copy:
    db = server.connect()
    db.execute(f"CREATE SCHEMA {schema}")
    db.execute(f"SET search_path = {schema}")
    for statement in TABLES.format(rows=rows).strip().splitlines():
        db.execute(statement)
    return Copy(db, rows)


def measure(case: Case, copies: list[Copy], rounds: int, budget_s: float) -> list[float]:
    """The median latency in each copy. A slow case stops at its budget, after fewer rounds."""
    for copy in copies:
        if case.view:
            copy.db.execute(f"CREATE MATERIALIZED VIEW result AS {case.view}")
        if case.index:
            copy.db.execute(f"CREATE INDEX ON result ({case.index})")
    deadline = time.monotonic() + budget_s
    samples: list[list[float]] = []
    while len(samples) < WARM_UP_ROUNDS + rounds and (time.monotonic() < deadline or len(samples) < 3):
        samples.append([case.change(copy) for copy in copies])
    for copy in copies:
        if case.view:
            # Raises if the view has failed, and so was not doing the work.
            copy.db.execute("WAIT FOR result")
            copy.db.execute("DROP MATERIALIZED VIEW result CASCADE")
    return [statistics.median(latencies) for latencies in zip(*samples[-rounds:], strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--small", type=int, default=10_000, help="rows; default: %(default)s")
    add("--large", type=int, default=1_000_000, help="rows; default: %(default)s")
    add("--rounds", type=int, default=200, help="default: %(default)s")
    add("--budget-s", type=float, default=5, help="the most time for one case's rounds; default: %(default)s")
    add("--workers", type=int, default=2, help="default: %(default)s")
    add("--only", default="", metavar="REGEX", help="run the cases whose names match")
    args = parser.parse_args()

    random.seed(0)
    ratios = []
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=memory) as data_dir, serve(data_dir, args.workers) as server:
        copies = [load(server, "small", args.small), load(server, "large", args.large)]
        print(f"| operation | {args.small:,} rows, µs | {args.large:,} rows, µs | ratio |\n|---|--:|--:|--:|")
        for case in filter(lambda case: re.search(args.only, case.name), CASES):
            small, large = measure(case, copies, args.rounds, args.budget_s)
            ratios.append(large / small)
            print(f"| {case.name} | {small * 1e6:,.0f} | {large * 1e6:,.0f} | {large / small:.2f} |", flush=True)
    over_limit = sum(ratio > LIMIT for ratio in ratios)
    print(f"\n{len(ratios) - over_limit} of {len(ratios)} ratios are at most {LIMIT}.")
    return int(over_limit > 0)


if __name__ == "__main__":
    sys.exit(main())
