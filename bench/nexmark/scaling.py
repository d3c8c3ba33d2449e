#!/usr/bin/env python3
"""Do watermarks bound state? Ten times the events should take the same memory, and the same time for each.

The exit status is 1 if a ratio is over the limit.
"""

from __future__ import annotations

import argparse
import sys

from data import dataset
from engines import Millrace

LIMIT = 1.5
QUERIES = {
    "windowed aggregate": """
        SELECT window_start, auction, count(*), max(price) FROM TUMBLE(bid, date_time, INTERVAL '10 seconds')
        GROUP BY window_start, window_end, auction""",
    "interval join": """
        SELECT a.id, a.item_name, b.bidder, b.price FROM auction a JOIN bid b
        ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.date_time + INTERVAL '10 seconds'""",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="in the smaller run; default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts; default: %(default)s")
    args = parser.parse_args()

    engine, inputs = Millrace(0), [dataset(args.events, 0), dataset(10 * args.events, 0)]
    print(f"| query | measure | {inputs[0].events:,} events | {inputs[1].events:,} events | ratio |")
    print("|---|---|--:|--:|--:|")
    worst = 0.0
    for name, sql in QUERIES.items():
        memory, pace = [], []
        for data in inputs:
            data.preload()
            usages = sorted((engine.measure(sql, data) for _ in range(args.runs)), key=lambda usage: usage.wall_s)
            memory.append(usages[args.runs // 2].peak_rss_mib)
            pace.append(usages[args.runs // 2].wall_s / data.events * 1e9)
        for measure, (small, large) in (("peak MiB", memory), ("ns an event", pace)):
            worst = max(worst, large / small)
            print(f"| {name} | {measure} | {small:,.0f} | {large:,.0f} | {large / small:.2f} |", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
