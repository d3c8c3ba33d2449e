#!/usr/bin/env python3
"""A simple pattern beside Flink, and the cost of a trivial JavaScript function.

The pattern runs over Nexmark's bids, on the engines and settings of nexmark/run.py. Each function runs in a
sink over a series, on one worker, and its cost is the time that it adds to the same sink without it.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from server import serve

sys.path.append(str(Path(__file__).resolve().parent / "nexmark"))

from data import dataset
from engines import ENGINES

WARM_UP_EVENTS = 1_000_000
CHECKPOINT_S = 10
BIDS_PER_EVENT = 46 / 50

# Three bids in a row on one auction, each higher than the one before.
PATTERN = """
    SELECT * FROM bid MATCH_RECOGNIZE (
      PARTITION BY auction ORDER BY date_time
      MEASURES a.price AS low, c.price AS high, c.date_time AS ended
      ONE ROW PER MATCH AFTER MATCH SKIP PAST LAST ROW
      PATTERN (a b c) WITHIN INTERVAL '10' SECOND
      DEFINE b AS b.price > a.price, c AS c.price > b.price)"""

# The type of a function's argument and result, the argument, and the body.
FUNCTIONS = [("bigint", "n", "return x + 1"), ("text", "n::text", "return x + '!'")]


def pattern_seconds(label: str, events: int, runs: int) -> float:
    engine, data = ENGINES[label](CHECKPOINT_S), dataset(events, 0)
    data.preload()
    engine.measure(PATTERN, dataset(min(events, WARM_UP_EVENTS), 0))
    return statistics.median(engine.measure(PATTERN, data).wall_s for _ in range(runs))


def report_functions(rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder, serve(folder, 1) as server, server.connect() as db:
        db.execute(f"CREATE TABLE numbers AS SELECT n::bigint FROM generate_series(1, {rows}) AS n")

        def seconds(value: str) -> float:
            started = time.perf_counter()
            db.execute(f"CREATE SINK result WITH (connector = 'blackhole') AS SELECT {value} AS value FROM numbers")
            db.execute("WAIT FOR result")
            elapsed = time.perf_counter() - started
            if failure := db.execute("SELECT message FROM millrace.errors").fetchone():
                raise SystemExit(f"{value}: {failure[0]}")
            db.execute("DROP SINK result")
            return elapsed

        for kind, argument, body in FUNCTIONS:
            db.execute(f"CREATE FUNCTION f(x {kind}) RETURNS {kind} LANGUAGE javascript AS $$ {body} $$")
            added = statistics.median(seconds(f"f({argument})") - seconds(argument) for _ in range(runs))
            print(f"JavaScript over {kind:<6} {added / rows * 1e6:6.2f} µs a row   (the target is under 1)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000, help="of Nexmark; default: %(default)s")
    parser.add_argument("--rows", type=int, default=3_000_000, help="for each function; default: %(default)s")
    parser.add_argument("--runs", type=int, default=1, help="the median counts; default: %(default)s")
    parser.add_argument("--no-flink", action="store_true")
    args = parser.parse_args()

    report_functions(args.rows, args.runs)
    seconds = {}
    for label in ["millrace"] if args.no_flink else ["millrace", "flink"]:
        seconds[label] = pattern_seconds(label, args.events, args.runs)
        rate = args.events * BIDS_PER_EVENT / seconds[label]
        print(f"pattern in {label:<8} {seconds[label]:8.2f} s {rate:12,.0f} bids/s")
    if not args.no_flink:
        print(f"Millrace is {seconds['flink'] / seconds['millrace']:.1f} times as fast   (the target is 3)")


if __name__ == "__main__":
    main()
