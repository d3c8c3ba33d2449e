#!/usr/bin/env python3
"""What share of Millrace's throughput do checkpoints cost?

Each query runs with none, with one every 10 s and with one every second. The last is there because a
query that ends within 10 s takes only its final checkpoint. The exit status is 1 if, over all queries,
those every 10 s cost more than the limit.
"""

from __future__ import annotations

import argparse
import statistics
import sys

from data import dataset
from engines import Millrace
from run import TIMED_EVENTS

LIMIT = 0.10


def main() -> int:
    engines = [Millrace(checkpoint_s) for checkpoint_s in (0, 10, 1)]
    queries = engines[0].queries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", nargs="+", choices=queries, default=list(queries), metavar="qN")
    parser.add_argument("--events", type=int, default=TIMED_EVENTS, help="default: %(default)s")
    args = parser.parse_args()

    data = dataset(args.events, 0)
    data.preload()

    def report(name: str, seconds: list[float]) -> float:
        costs = [1 - seconds[0] / other for other in seconds[1:]]
        print(f"| {name} | {data.events / seconds[0]:,.0f} | {costs[0]:.1%} | {costs[1]:.1%} |", flush=True)
        return costs[0]

    print("| query | events/s without | cost, every 10 s | cost, every 1 s |\n|---|--:|--:|--:|")
    timings = []
    for name in args.queries:
        timings.append([engine.measure(queries[name], data).wall_s for engine in engines])
        report(name, timings[-1])
    means = [statistics.geometric_mean(seconds) for seconds in zip(*timings, strict=True)]
    return int(report("geometric mean", means) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
