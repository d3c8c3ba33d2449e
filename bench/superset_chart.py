#!/usr/bin/env python3
"""Apache Superset connects to Millrace, lists its views, and charts one as rows arrive.

Superset needs an environment of its own, which SUPERSET_BIN names the program of:

    python3 -m venv superset
    superset/bin/pip install apache-superset psycopg2-binary rich cachetools flask-caching==2.3.1
    SUPERSET_BIN=superset/bin/superset python bench/superset_chart.py

Setting up its metadata takes about a minute. Both servers listen on loopback and end with the script.
"""

from __future__ import annotations

import argparse
import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from server import serve

START_SECONDS = 300
SCHEMA = """
CREATE TABLE orders (id bigint PRIMARY KEY, region text NOT NULL, amount numeric(12,2), placed timestamp);
CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount > 100;
CREATE MATERIALIZED VIEW daily_sales AS
  SELECT region, date_trunc('day', placed) AS day, sum(amount) AS total FROM orders GROUP BY 1, 2;
"""


@dataclass
class Superset:
    port: int
    token: str = ""

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}/api/v1/{path}", data, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise SystemExit(f"{path}: {error.code} {error.read().decode()}") from None


@contextmanager
def superset(home: Path) -> Iterator[Superset]:
    """A new Superset with an administrator, who is logged in."""
    program, password = os.environ.get("SUPERSET_BIN", "superset"), secrets.token_hex(16)
    config = home / "superset_config.py"
    config.write_text(f"SECRET_KEY = '{secrets.token_hex(32)}'\nWTF_CSRF_ENABLED = False\n")
    env = {**os.environ, "SUPERSET_HOME": str(home), "SUPERSET_CONFIG_PATH": str(config), "FLASK_APP": "superset"}
    administrator = ["--username", "admin", "--password", password, "--email", "admin@example.org"]
    administrator += ["--firstname", "Admin", "--lastname", "Admin"]
    for arguments in ["db", "upgrade"], ["fab", "create-admin", *administrator], ["init"]:
        result = subprocess.run([program, *arguments], env=env, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"superset {arguments[0]} failed:\n{result.stderr[-2000:]}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "run", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            client = Superset(port)
            login = {"username": "admin", "password": password, "provider": "db"}
            client.token = client.call("security/login", login)["access_token"]
            yield client
        finally:
            process.kill()


def wait_for_port(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.5)
    raise SystemExit("Superset did not start")


def chart_data(client: Superset, dataset: int) -> dict[str, float]:
    """The data of a time-series chart with one line for each region, summed over its months."""
    month = {"columnType": "BASE_AXIS", "expressionType": "SQL", "sqlExpression": "day", "label": "day"}
    total = {"expressionType": "SIMPLE", "column": {"column_name": "total"}, "aggregate": "SUM", "label": "sales"}
    query = {
        "columns": [{**month, "timeGrain": "P1M"}, "region"],
        "metrics": [total],
        "filters": [{"col": "day", "op": "TEMPORAL_RANGE", "val": "2024-01-01 : 2025-01-01"}],
        "row_limit": 1000,
    }
    context = {"datasource": {"id": dataset, "type": "table"}, "queries": [query], "force": True}
    sums: dict[str, float] = {}
    for row in client.call("chart/data", context)["result"][0]["data"]:
        sums[row["region"]] = sums.get(row["region"], 0) + row["sales"]
    return sums


def expect(what: str, found: object, wanted: object) -> None:
    print(f"{what}: {found}")
    if found != wanted:
        raise SystemExit(f"expected {wanted}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        serve(f"{home}/data", workers=1) as server,
        server.connect() as db,
        superset(Path(home)) as client,
    ):
        db.execute(SCHEMA)
        connection = {"database_name": "Millrace", "sqlalchemy_uri": server.url}
        expect("connection", client.call("database/test_connection/", connection)["message"], "OK")
        database = client.call("database/", connection)["id"]
        listed = client.call(f"database/{database}/tables/?q=(schema_name:public,force:!t)")["result"]
        expect("relations", sorted(item["value"] for item in listed), ["daily_sales", "large_orders", "orders"])
        table = client.call(f"database/{database}/table_metadata/?name=orders&schema=public")
        expect("columns", [column["name"] for column in table["columns"]], ["id", "region", "amount", "placed"])
        dataset = client.call("dataset/", {"database": database, "schema": "public", "table_name": "daily_sales"})["id"]
        db.execute("INSERT INTO orders VALUES (1, 'north', 10, '2024-03-01 09:00'), (2, 'south', 250, '2024-04-02')")
        expect("chart", chart_data(client, dataset), {"north": 10, "south": 250})
        db.execute("INSERT INTO orders VALUES (3, 'north', 5.5, '2024-03-01 17:00'), (4, 'west', 1, '2024-05-05')")
        expect("chart after more rows", chart_data(client, dataset), {"north": 15.5, "south": 250, "west": 1})


if __name__ == "__main__":
    main()
