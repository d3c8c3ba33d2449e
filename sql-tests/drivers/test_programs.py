"""The clients that are not Python's: psql, node-postgres and JDBC."""

from __future__ import annotations

import os
import signal
import subprocess
from pathlib import Path

PSQL = ["stdbuf", "-oL", "psql", "-XAtq"]


def test_node_postgres() -> None:
    subprocess.run(["node", "node_postgres.cjs"], check=True, timeout=60)


def test_jdbc() -> None:
    jar = os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar")
    subprocess.run(["java", "-ea", "-cp", jar, "Jdbc.java"], check=True, timeout=120)


def test_psql_copies_a_file(tmp_path: Path) -> None:
    (tmp_path / "bids.csv").write_text("id,item,price\n1,lamp,10\n")
    script = "\\copy bids from bids.csv csv header\n\\copy totals to totals.csv csv\n"
    subprocess.run(PSQL, input=script, text=True, cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "totals.csv").read_text() == "lamp,10\n"


def test_psql_describes_a_trigger() -> None:
    script = """
        CREATE TABLE knocks (n int) WITH (append_only = true);
        CREATE TABLE answers (n int);
        CREATE PROCEDURE answer(n int) BEGIN ATOMIC INSERT INTO answers VALUES (n); END;
        CREATE TRIGGER door AFTER INSERT ON knocks FOR EACH ROW CALL answer(NEW.n);
        \\d knocks
    """
    shown = subprocess.check_output(["psql", "-Xq", "-v", "ON_ERROR_STOP=1"], input=script, text=True, timeout=60)
    assert "Triggers:\n    door AFTER INSERT ON knocks FOR EACH ROW CALL answer(NEW.n)\n" in shown


def test_ctrl_c_ends_a_subscription_and_a_watch() -> None:
    for following in ["COPY (SUBSCRIBE (SELECT 'row')) TO STDOUT;", "SELECT 'row' \\watch 0.1"]:
        pipe = subprocess.PIPE
        with subprocess.Popen(PSQL, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as psql:
            assert psql.stdin and psql.stdout
            print(following, file=psql.stdin, flush=True)
            assert psql.stdout.readline().endswith("row\n")
            psql.send_signal(signal.SIGINT)
            _, errors = psql.communicate(timeout=60)
            assert "watch" in following or "due to user request" in errors
