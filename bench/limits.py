#!/usr/bin/env python3
"""Does ten times the input cost no more than about ten times the CPU and memory?

Each case runs at a usual size and at ten times it, each time on a new server. The server's CPU time and the rise of
its peak memory are read from /proc, so other work on the machine matters little. The result is a Markdown table.
The exit status is 1 if a case fails or a ratio is over twice what it should be.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import psycopg

from server import serve

# Sorting and cache misses add a little to the factor of ten.
SLACK = 2
# Less than this is noise, and counts as this much.
LEAST_SECONDS = 0.03
LEAST_MB = 16

TABLES = """
CREATE TABLE t (id int PRIMARY KEY, n int, label text);
INSERT INTO t SELECT i, i % 100, 'item ' || i FROM generate_series(1, 1000) AS i;
CREATE TABLE empty (id int PRIMARY KEY, n int, label text);
"""

# The statements for a size. The folder is the server's file root.
Script = Callable[[int, Path], Iterable[str]]


@dataclass(frozen=True)
class Case:
    name: str
    large: int
    script: Script
    # The power of the size that the cost may follow.
    degree: int = 1


@dataclass(frozen=True)
class Cost:
    seconds: float
    mb: float


def each(template: str, size: int, separator: str = ", ") -> str:
    return separator.join(template.replace("#", str(index)) for index in range(size))


def statement(name: str, large: int, sql: Callable[[int], str]) -> Case:
    return Case(name, large, lambda size, _: [sql(size)])


def query(name: str, large: int, sql: Callable[[int], str], degree: int = 1) -> Case:
    """Run once, and then maintained through a write."""
    view, write = "CREATE MATERIALIZED VIEW v AS ", "UPDATE t SET n = n + 1 WHERE id = 1"
    return Case(name, large, lambda size, _: [sql(size), view + sql(size), write], degree)


def repeated(name: str, large: int, *templates: str, first: str = "", last: str = "") -> Case:
    """Each template once for each number, as statements of their own."""

    def script(size: int, _: Path) -> Iterable[str]:
        body = (template.replace("#", str(index)) for template in templates for index in range(size))
        return filter(None, [first, *body, last])

    return Case(name, large, script)


def files(size: int, root: Path) -> Iterable[str]:
    for index in range(size):
        (root / f"{index}.json").write_text(f'{{"n": {index}}}\n')
    yield f"CREATE SOURCE s (n int) WITH (connector = 'file', path = '{root}', format = 'json')"
    yield from (
        "CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM s",
        "WAIT FOR v",
        "SELECT sum(n) FROM s",
        "CHECKPOINT",
    )


def wide_table(size: int, _: Path) -> Iterable[str]:
    yield f"CREATE TABLE wide ({each('c# int', size)})"
    yield "CREATE MATERIALIZED VIEW v AS SELECT DISTINCT * FROM wide"
    yield f"INSERT INTO wide VALUES {each('(' + each('#', size) + ')', 20)}"
    yield from (f"UPDATE wide SET {each('c# = c# + 1', size)}", "SELECT * FROM v")


def joins(size: int) -> str:
    return "SELECT t.id FROM t " + each("JOIN t t# ON t#.id = t.id", size, " ")


def subqueries(size: int) -> str:
    return f"SELECT {each('(SELECT n FROM t u WHERE u.id = t.n + #) AS s#', size)} FROM t"


def nested(template: str, size: int) -> str:
    sql = "SELECT n FROM t"
    for level in range(size):
        sql = template.replace("#", str(level)).replace("…", sql)
    return sql


ROW = "(#, #, 'item #')"
CASES = [
    statement("rows of an INSERT", 100_000, lambda n: f"INSERT INTO empty VALUES {each(ROW, n)}"),
    statement("… with casts", 100_000, lambda n: f"INSERT INTO empty VALUES {each('(#::int, -#, lower(#::text))', n)}"),
    statement("… with now()", 100_000, lambda n: f"INSERT INTO empty VALUES {each('(#, #, now())', n)}"),
    statement("… with random()", 100_000, lambda n: f"INSERT INTO empty VALUES {each('(#, random(), NULL)', n)}"),
    statement(
        "… with ON CONFLICT",
        100_000,
        lambda n: f"INSERT INTO t VALUES {each(ROW, n)} ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    ),
    query("values of IN", 100_000, lambda n: f"SELECT id FROM t WHERE n IN ({each('#', n)})"),
    query("… on a key", 100_000, lambda n: f"SELECT n FROM t WHERE id IN ({each('#', n)})"),
    query("… of rows", 10_000, lambda n: f"SELECT id FROM t WHERE (id, n) IN ({each('(#, #)', n)})"),
    query("elements of ANY", 100_000, lambda n: f"SELECT id FROM t WHERE n = ANY (ARRAY[{each('#', n)}])"),
    query("terms of OR", 10_000, lambda n: f"SELECT id FROM t WHERE {each('(id = # AND n > #)', n, ' OR ')}"),
    query("terms of AND", 10_000, lambda n: f"SELECT id FROM t WHERE {each('id + n <> -#', n, ' AND ')}"),
    query("branches of CASE", 10_000, lambda n: f"SELECT CASE {each('WHEN id = # THEN n + #', n, ' ')} END FROM t"),
    query("constants in UNION ALL", 10_000, lambda n: each("SELECT # AS n", n, " UNION ALL ")),
    query("scans in UNION ALL", 900, lambda n: each("SELECT n FROM t WHERE id = #", n, " UNION ALL ")),
    query("aggregates", 1600, lambda n: f"SELECT {each('sum(id + #) AS s#', n)} FROM t GROUP BY n"),
    query("joins", 200, joins),
    query("subqueries (each passes on all earlier results)", 200, subqueries, degree=2),
    query("nested queries", 300, lambda n: nested("SELECT n + 1 AS n FROM (…) q# WHERE n > 0", n)),
    statement("bytes of a value", 50_000_000, lambda n: f"INSERT INTO empty VALUES (1, 1, '{'x' * n}')"),
    statement("statements in a string", 10_000, lambda n: each(f"INSERT INTO empty VALUES {ROW}", n, ";")),
    repeated(
        "statements in a transaction",
        10_000,
        f"INSERT INTO empty VALUES {ROW}",
        "UPDATE empty SET n = 0 WHERE id = #",
        first="BEGIN ISOLATION LEVEL SERIALIZABLE",
        last="COMMIT",
    ),
    repeated("savepoints", 10_000, f"SAVEPOINT s; INSERT INTO empty VALUES {ROW}", first="BEGIN", last="COMMIT"),
    Case("columns", 1600, wide_table),
    Case("files of a source", 10_000, files),
    repeated("tables", 2000, "CREATE TABLE t# (n int)", "INSERT INTO t# VALUES (1)", "DROP TABLE t#"),
    repeated(
        "views of a table",
        1000,
        "CREATE MATERIALIZED VIEW v# AS SELECT n, count(*) FROM t WHERE id > # GROUP BY n",
        last="UPDATE t SET n = 0 WHERE id = 1000; CHECKPOINT; DROP TABLE t CASCADE",
    ),
]


def used(pid: int) -> Cost:
    """The CPU time of a process, and its peak memory."""
    process = Path(f"/proc/{pid}")
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kb = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(sum(map(int, ticks)) / 100, int(peak_kb) / 1024)


def measure(case: Case, size: int, timeout_s: int) -> Cost:
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        root = Path(folder, "files")
        root.mkdir()
        with serve(f"{folder}/data", 2, "--file-root", str(root)) as server, server.connect() as db:
            db.execute(f"{TABLES} SET statement_timeout = '{timeout_s}s'")
            before = used(server.pid)
            for sql in case.script(size, root):
                db.execute(sql, prepare=False)
            after = used(server.pid)
    return Cost(after.seconds - before.seconds, after.mb - before.mb)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="multiplies every size; default: %(default)s")
    add("--timeout-s", type=int, default=60, help="for each statement; default: %(default)s")
    add("--only", default="", metavar="REGEX", help="run the cases whose names match")
    args = parser.parse_args()

    failures = 0
    print("| case | size | CPU s | against a tenth | MB | against a tenth |\n|---|--:|--:|--:|--:|--:|")
    for case in filter(lambda case: re.search(args.only, case.name), CASES):
        size = int(case.large * args.scale)
        try:
            usual, large = (measure(case, part, args.timeout_s) for part in (size // 10, size))
        except psycopg.Error as error:
            failures += 1
            print(f"| {case.name} | {size:,} | failed: {str(error).splitlines()[0]} | | | |", flush=True)
            continue
        time, memory = large.seconds / max(usual.seconds, LEAST_SECONDS), large.mb / max(usual.mb, LEAST_MB)
        failures += max(time, memory) > SLACK * 10**case.degree
        print(
            f"| {case.name} | {size:,} | {large.seconds:.2f} | {time:.1f} | {large.mb:.0f} | {memory:.1f} |", flush=True
        )
    print(f"\n{failures} cases failed or grew too fast.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
