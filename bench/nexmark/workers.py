#!/usr/bin/env python3
"""How much faster are two workers than one? The exit status is 1 if the geometric mean is under the limit."""

from __future__ import annotations

import argparse
import statistics
import sys

from data import dataset
from engines import Millrace
from run import TIMED_EVENTS

LIMIT = 1.7


def main() -> int:
    engines = [Millrace(0, workers) for workers in (1, 2)]
    queries = engines[0].queries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", nargs="+", choices=queries, default=list(queries), metavar="qN")
    parser.add_argument("--events", type=int, default=TIMED_EVENTS, help="default: %(default)s")
    args = parser.parse_args()

    data = dataset(args.events, 0)
    data.preload()
    print("| query | events/s, one worker | two | ratio |\n|---|--:|--:|--:|")
    ratios = []
    for name in args.queries:
        one, two = (data.events / engine.measure(queries[name], data).wall_s for engine in engines)
        ratios.append(two / one)
        print(f"| {name} | {one:,.0f} | {two:,.0f} | {two / one:.2f} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"| geometric mean | | | {mean:.2f} |")
    return int(mean < LIMIT)


if __name__ == "__main__":
    sys.exit(main())
