#!/usr/bin/env python3
"""With about 1 GB of state, how much does a checkpoint write after a 1% change, and how long is a restart?

The state is a table, an aggregate over it and the aggregate's rows. The changed rows are spread evenly.
The restart follows a SIGKILL, finds its files in the page cache, and is timed to the first answer from
the view. The exit status is 1 if a figure is over its limit. Linux only.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from server import Server, serve

SHARE_LIMIT = 0.05
RESTART_LIMIT_S = 5
ROWS_PER_INSERT = 100_000


def checkpoint_bytes(server: Server) -> int:
    """All that the server writes while it takes a checkpoint."""

    def written() -> int:
        return int(Path(f"/proc/{server.pid}/io").read_text().partition("wchar:")[2].split()[0])

    with server.connect() as db:
        before = written()
        db.execute("CHECKPOINT")
        return written() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_250_000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as data_dir:
        with serve(data_dir, args.workers) as server, server.connect() as db:
            db.execute("CREATE TABLE documents (id int PRIMARY KEY, body text)")
            db.execute("CREATE MATERIALIZED VIEW latest AS SELECT id / 2 AS pair, max(body) FROM documents GROUP BY 1")
            db.execute("CREATE INDEX ON latest (pair)")
            for first in range(0, args.rows, ROWS_PER_INSERT):
                db.execute(
                    "INSERT INTO documents SELECT i, repeat(md5(i::text), 10) FROM generate_series(%s::int, %s::int) i",
                    [first, min(first + ROWS_PER_INSERT, args.rows) - 1],
                )
            whole = checkpoint_bytes(server)
            db.execute("UPDATE documents SET body = 'z' || body WHERE id % 100 = 0")
            change = checkpoint_bytes(server)
            expected = db.execute("SELECT * FROM latest WHERE pair = 0").fetchall()

        start = time.perf_counter()
        with serve(data_dir, args.workers) as server, server.connect() as db:
            if db.execute("SELECT * FROM latest WHERE pair = 0").fetchall() != expected:
                raise SystemExit("the view has changed across the restart")
            restart_s = time.perf_counter() - start

    print("| what | figure | limit |\n|---|--:|--:|")
    print(f"| first checkpoint | {whole / 1e6:,.0f} MB | |")
    print(f"| checkpoint after a 1% change | {change / 1e6:,.1f} MB, {change / whole:.1%} | {SHARE_LIMIT:.0%} |")
    print(f"| restart to the first read | {restart_s:.1f} s | {RESTART_LIMIT_S} s |")
    return int(change / whole > SHARE_LIMIT or restart_s > RESTART_LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
