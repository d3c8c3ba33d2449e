#!/usr/bin/env python3
"""Runs real drivers against a server of its own that asks for SCRAM and TLS. Arguments go to pytest.

MILLRACE_BIN names the server. docs/clients.md lists what has to be installed.
"""

from __future__ import annotations

import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("MILLRACE_BIN", HERE.parents[1] / "target/debug/millrace")
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
    " -subj /CN=localhost -addext subjectAltName=DNS:localhost"
)
SERVE = "serve --listen 127.0.0.1:0 --http off --workers 2 --tls-cert cert.pem --tls-key key.pem"


def main() -> int:
    password = secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(MAKE_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
        server = subprocess.Popen(
            [Path(BINARY).resolve(), *SERVE.split()],
            cwd=folder,
            env=os.environ | {"MILLRACE_PASSWORD": password},
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            ready = re.search(r"-p (\d+)", server.stdout.readline() if server.stdout else "")
            if not ready:
                sys.exit("the server did not start")
            variables = {
                "MILLRACE_DRIVER_TESTS": "1",
                "PGHOST": "localhost",
                "PGPORT": ready[1],
                "PGUSER": "millrace",
                "PGDATABASE": "millrace",
                "PGPASSWORD": password,
                "PGSSLMODE": "verify-full",
                "PGSSLROOTCERT": f"{folder}/cert.pem",
                "PGCHANNELBINDING": "require",
            }
            pytest = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", *sys.argv[1:]]
            return subprocess.run(pytest, cwd=HERE, env=os.environ | variables, check=False).returncode
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    sys.exit(main())
