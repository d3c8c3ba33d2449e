#!/usr/bin/env python3
"""Prints an SVG chart of the last results of run.py: each query's rate as a multiple of Flink's."""

from __future__ import annotations

import json

from data import CACHE
from run import TIMED_EVENTS

COLOURS = {"Millrace": "#1f6fb2", "DuckDB": "#d9a441"}
LEFT, TOP, HEIGHT, GROUP, BAR = 40, 44, 220, 36, 13
TICK = 5


def rates(engine: str) -> dict[str, float]:
    results = json.loads((CACHE / "results" / f"{engine.lower()}-{TIMED_EVENTS}.json").read_text())
    return {name: result["events_per_s"] for name, result in results["queries"].items()}


def main() -> None:
    flink = rates("Flink")
    ratios = {engine: {name: rate / flink[name] for name, rate in rates(engine).items()} for engine in COLOURS}
    top = (int(max(max(each.values()) for each in ratios.values())) // TICK + 1) * TICK
    width, base = LEFT + GROUP * len(flink) + 10, TOP + HEIGHT
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {base + 26}"', end=" ")
    print('font-family="sans-serif" font-size="12" fill="#222"><rect width="100%" height="100%" fill="#fff"/>')
    print(f'<text x="{LEFT}" y="22" font-size="14">Nexmark throughput as a multiple of Flink\'s</text>')
    for tick in range(0, top + 1, TICK):
        y = base - HEIGHT * tick / top
        print(f'<path d="M{LEFT} {y:.1f}H{width - 10}" stroke="#ddd"/>', end="")
        print(f'<text x="{LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{tick}</text>')
    for nth, (engine, colour) in enumerate(COLOURS.items()):
        print(f'<text x="{width - 160 + 80 * nth}" y="22" fill="{colour}" font-weight="bold">{engine}</text>')
        for place, name in enumerate(flink):
            x, height = LEFT + GROUP * place + 5 + BAR * nth, HEIGHT * ratios[engine][name] / top
            print(f'<rect x="{x}" y="{base - height:.1f}" width="{BAR}" height="{height:.1f}" fill="{colour}"/>')
    for place, name in enumerate(flink):
        print(f'<text x="{LEFT + GROUP * place + GROUP // 2}" y="{base + 16}" text-anchor="middle">{name}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
