"""A PostgreSQL server to measure against, and pgbench to drive either kind.

POSTGRES_BIN names the folder of its programs (default: what pg_config says).
"""

from __future__ import annotations

import os
import pwd
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from server import Server


def program(name: str) -> str:
    folder = os.environ.get("POSTGRES_BIN") or subprocess.check_output(["pg_config", "--bindir"], text=True)
    return str(Path(folder.strip()) / name)


@contextmanager
def serve_postgres() -> Iterator[Server]:
    """Run PostgreSQL in a temporary folder, with durable commits and room to keep its tables in memory."""
    # It refuses to run as root.
    user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user is not None:
            os.chown(folder, user, -1)
        initdb = [program("initdb"), "--no-sync", "--auth=trust", "--username=postgres", "--no-locale", "-EUTF8", "."]
        subprocess.run(initdb, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = ["fsync=on", "synchronous_commit=on", "shared_buffers=512MB", "max_wal_size=4GB"]
        settings += ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories=", "log_min_messages=log"]
        command = [program("postgres"), "-D", ".", *(f"--{setting}" for setting in settings)]
        with subprocess.Popen(command, cwd=folder, user=user, stderr=subprocess.PIPE, text=True) as server:
            try:
                if not any("ready to accept connections" in line for line in server.stderr or []):
                    raise SystemExit("PostgreSQL did not start")
                yield Server(server.pid, port, "postgres")
            finally:
                server.send_signal(signal.SIGQUIT)


def pgbench(server: Server, script: str, clients: int, seconds: int) -> float:
    """How many times a second the clients together run the script, whose statements are prepared."""
    command = [program("pgbench"), "--no-vacuum", "--protocol=prepared", "--file=-", "--max-tries=10"]
    command += [f"--client={clients}", f"--time={seconds}", server.url]
    report = subprocess.run(command, input=script, text=True, capture_output=True)
    if report.returncode != 0 or not (rate := re.search(r"tps = ([\d.]+)", report.stdout)):
        raise SystemExit(f"pgbench failed: {report.stderr}")
    return float(rate[1])
