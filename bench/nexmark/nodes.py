#!/usr/bin/env python3
"""What does the network cost? Two nodes of one worker against one node of two, on this machine.

The exit status is 1 if the geometric mean is under the limit."""

from __future__ import annotations

import argparse
import statistics
import sys

from data import dataset
from engines import Millrace
from run import TIMED_EVENTS

LIMIT = 0.7


def main() -> int:
    alone, cluster = Millrace(0, workers=2), Millrace(0, workers=1, nodes=2)
    queries = alone.queries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", nargs="+", choices=queries, default=list(queries), metavar="qN")
    parser.add_argument("--events", type=int, default=TIMED_EVENTS, help="default: %(default)s")
    args = parser.parse_args()

    data = dataset(args.events, 0)
    data.preload()
    print("| query | events/s, one node | two nodes | ratio | bytes between them for each event |")
    print("|---|--:|--:|--:|--:|")
    ratios, exchanged = [], []
    for name in args.queries:
        one, two = (data.events / engine.measure(queries[name], data).wall_s for engine in (alone, cluster))
        ratios.append(two / one)
        exchanged.append(cluster.exchanged_bytes / data.events)
        print(f"| {name} | {one:,.0f} | {two:,.0f} | {two / one:.2f} | {exchanged[-1]:.0f} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"| geometric mean | | | {mean:.2f} | {statistics.geometric_mean(exchanged):.0f} |")
    return int(mean < LIMIT)


if __name__ == "__main__":
    sys.exit(main())
