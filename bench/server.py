"""A Millrace server for a benchmark.

MILLRACE_BIN names the binary (default target/release/millrace, or under CARGO_TARGET_DIR).
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

Connection = psycopg.Connection[tuple[object, ...]]


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    user: str = "millrace"

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}@127.0.0.1:{self.port}/{self.user}"

    def connect(self) -> Connection:
        return psycopg.connect(self.url, autocommit=True)


def binary() -> str:
    built = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release" / "millrace"
    return os.environ.get("MILLRACE_BIN", str(built))


@contextmanager
def serve(data_dir: str, workers: int, *flags: str, checkpoint_interval: str = "3600s") -> Iterator[Server]:
    """Run a server on a free port, by default with no periodic checkpoints, and end it with SIGKILL."""
    command = [
        *(binary(), "serve", "--listen", "127.0.0.1:0", "--http", "off"),
        *("--data-dir", data_dir, "--workers", str(workers), "--checkpoint-interval", checkpoint_interval),
        *flags,
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env={"MILLRACE_LOG": "warn", **os.environ}, text=True
    ) as server:
        try:
            ports = (re.search(r"(?:127\.0\.0\.1:| -p )(\d+)", line) for line in server.stdout or [])
            if not (port := next(filter(None, ports), None)):
                raise SystemExit("the server did not start")
            yield Server(server.pid, int(port[1]))
        finally:
            server.kill()
