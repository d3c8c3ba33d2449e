"""The engines under test. To add one, subclass Engine and list it in ENGINES."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any, ClassVar

from data import CACHE, TABLES, Dataset, load_queries

THREADS = 2

# A result as a multiset. Values are int, Decimal, str, date, naive datetime or None.
Rows = Counter[tuple[object, ...]]


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float
    peak_rss_mib: float
    other_cpu_s: float  # used by the rest of the machine; near zero in an undisturbed run


def metered(pid: int, work: Callable[[], object]) -> Usage:
    """Call `work` and report what process `pid` used meanwhile (Linux only)."""
    proc = Path(f"/proc/{pid}")

    def clocks() -> tuple[float, float, float]:
        """Seconds on the wall, of the process's CPU time, and of the whole machine's."""
        own = (proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
        busy, tick = (user, nice, system, irq, softirq, steal), os.sysconf("SC_CLK_TCK")
        return time.perf_counter(), sum(map(int, own)) / tick, sum(map(int, busy)) / tick

    (proc / "clear_refs").write_text("5")  # resets the peak to the present size
    before = clocks()
    work()
    wall, cpu, machine_cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    peak_kib = int((proc / "status").read_text().partition("VmHWM:")[2].split()[0])
    return Usage(wall, cpu, peak_kib / 1024, max(machine_cpu - cpu, 0))


class Engine(ABC):
    dialect: ClassVar[str]  # its queries are in queries/DIALECT.sql

    def __init__(self, checkpoint_s: int) -> None:
        self.checkpoint_s = checkpoint_s  # 0 turns checkpoints off

    def queries(self) -> dict[str, str]:
        return load_queries(self.dialect)

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def measure(self, sql: str, data: Dataset) -> Usage:
        """Run the query to the end of the input, computing every column and keeping none."""

    @abstractmethod
    def result(self, sql: str, data: Dataset) -> Rows:
        """Run the query to the end of the input and return its final rows."""


class DuckDB(Engine):
    """One batch pass over the files: no intermediate results and no checkpoints."""

    dialect = "batch"

    def version(self) -> str:
        return version("duckdb")

    def measure(self, sql: str, data: Dataset) -> Usage:
        # In a process of its own, so that the peak RSS is this query's alone.
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as worker:
            return worker.submit(self._measure_here, sql, data).result()

    def _measure_here(self, sql: str, data: Dataset) -> Usage:
        with self._connect(data) as db:  # EXPLAIN ANALYZE runs the plan and drops its rows
            return metered(os.getpid(), lambda: db.execute(f"EXPLAIN ANALYZE {sql}").fetchall())

    def result(self, sql: str, data: Dataset) -> Rows:
        with self._connect(data) as db:
            return Counter(db.execute(sql).fetchall())

    def _connect(self, data: Dataset) -> Any:
        import duckdb

        db = duckdb.connect(
            config={
                "threads": THREADS,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "temp_directory": str(CACHE / "duckdb"),
            }
        )
        db.execute("SET enable_progress_bar = false")
        for table, columns in TABLES.items():
            types = {name: kind.removesuffix("(3)") for name, kind in columns.items()}
            files = data.path / table / "*.json"
            db.execute(f"CREATE VIEW {table} AS FROM read_ndjson('{files}', columns = {types})")
        return db


class Flink(Engine):
    """Streaming mode on a mini-cluster. Python only submits the SQL; the JVM does the work."""

    dialect = "flink"

    JVM_ARGS = "-Xms12g -Xmx12g -XX:+UseParallelGC -XX:+UseTransparentHugePages"
    SETTINGS: ClassVar[dict[str, str]] = {
        "execution.runtime-mode": "STREAMING",
        "parallelism.default": str(THREADS),
        "taskmanager.numberOfTaskSlots": str(THREADS),
        "taskmanager.memory.managed.size": "1g",
        "taskmanager.memory.network.min": "256m",
        "taskmanager.memory.network.max": "256m",
        "state.backend.type": "hashmap",
        "pipeline.object-reuse": "true",
        "restart-strategy.type": "none",
        "heartbeat.timeout": "10 min",
        "table.local-time-zone": "UTC",
        "table.exec.mini-batch.enabled": "true",
        "table.exec.mini-batch.allow-latency": "2 s",
        "table.exec.mini-batch.size": "50000",
        "table.exec.deduplicate.mini-batch.compact-changes-enabled": "true",
        "table.optimizer.agg-phase-strategy": "TWO_PHASE",
        "jobmanager.bind-host": "127.0.0.1",
        "jobmanager.rpc.address": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
        "taskmanager.host": "127.0.0.1",
        "rest.address": "127.0.0.1",
        "rest.bind-address": "127.0.0.1",
        "rest.bind-port": "0",
    }

    def __init__(self, checkpoint_s: int) -> None:
        super().__init__(checkpoint_s)
        self.scratch = CACHE / "flink"
        self.scratch.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JVM_ARGS", self.JVM_ARGS)
        os.environ["FLINK_LOG_DIR"] = str(self.scratch)
        # Otherwise PyFlink serves Python UDFs, which no query has, on every network interface.
        os.environ["_python_worker_execution_mode"] = "process"

    def version(self) -> str:
        return version("apache-flink")

    def measure(self, sql: str, data: Dataset) -> Usage:
        from pyflink.java_gateway import get_gateway
        from pyflink.table import TableDescriptor

        jvm = get_gateway().jvm  # one for all queries, so that its compiled code stays warm
        jvm_pid = int(jvm.java.io.File("/proc/self").getCanonicalFile().getName())
        jvm.System.gc()  # the previous job's state is not this job's garbage
        with tempfile.TemporaryDirectory(dir=self.scratch) as work:
            table = self._plan(sql, data, Path(work))
            # This returns once the query is planned and the cluster has accepted the job.
            job = table.execute_insert(TableDescriptor.for_connector("blackhole").build())
            return metered(jvm_pid, job.get_job_client().get_job_execution_result().result)

    def result(self, sql: str, data: Dataset) -> Rows:
        from pyflink.table import TableDescriptor

        with tempfile.TemporaryDirectory(dir=self.scratch) as work:
            table, out = self._plan(sql, data, Path(work)), Path(work) / "changelog"
            sink = TableDescriptor.for_connector("filesystem").format("debezium-json")
            table.execute_insert(sink.option("path", out.as_uri()).build()).wait()
            types = [str(kind) for kind in table.get_schema().get_field_data_types()]
            rows: Rows = Counter()
            for file in out.glob("part-*"):
                with file.open() as lines:
                    for line in lines:
                        change = json.loads(line, parse_float=Decimal)
                        for side, weight in (("before", -1), ("after", 1)):
                            if change[side]:
                                rows[tuple(map(self._value, change[side].values(), types))] += weight
            return Counter({row: count for row, count in rows.items() if count})

    @staticmethod
    def _value(value: Any, kind: str) -> object:
        if value is not None and kind.startswith("TIMESTAMP"):
            return datetime.fromisoformat(value)
        if value is not None and kind.startswith("DATE"):
            return date.fromisoformat(value)
        return value

    def _plan(self, sql: str, data: Dataset, work: Path) -> Any:
        from pyflink.common import Configuration
        from pyflink.table import EnvironmentSettings, TableEnvironment

        settings = {**self.SETTINGS, "io.tmp.dirs": str(work)}
        if self.checkpoint_s:
            settings["execution.checkpointing.interval"] = f"{self.checkpoint_s} s"
            settings["execution.checkpointing.min-pause"] = f"{self.checkpoint_s} s"
            settings["execution.checkpointing.dir"] = (work / "checkpoints").as_uri()
        overrides, _, query = sql.rpartition(";")
        settings.update(re.findall(r"SET '(.+?)' = '(.+?)'", overrides))
        config = Configuration()
        for key, value in settings.items():
            config.set_string(key, value)
        env = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(config).build())
        for table, columns in TABLES.items():
            env.execute_sql(f"""
                CREATE TABLE {table} (
                  {", ".join(f"`{name}` {kind}" for name, kind in columns.items())},
                  WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND
                ) WITH (
                  'connector' = 'filesystem', 'format' = 'json',
                  'path' = '{(data.path / table).as_uri()}'
                )""")
        return env.sql_query(query)


class Millrace(Engine):
    """A new server for each run, driven over the PostgreSQL protocol. MILLRACE_BIN names the binary."""

    dialect = "millrace"

    def __init__(self, checkpoint_s: int, workers: int = THREADS, nodes: int = 1) -> None:
        super().__init__(checkpoint_s)
        self.workers = workers  # on each node
        self.nodes = nodes
        self.exchanged_bytes = 0  # between node 0 and the others, in the last measured run
        built = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release" / "millrace"
        self.binary = Path(os.environ.get("MILLRACE_BIN", built)).resolve()
        if not self.binary.is_file():
            raise SystemExit(f"{self.binary} does not exist: build it, or set MILLRACE_BIN")

    def queries(self) -> dict[str, str]:
        return load_queries(DuckDB.dialect) | load_queries(self.dialect)

    def version(self) -> str:
        return subprocess.check_output([self.binary, "--version"], text=True).strip()

    def measure(self, sql: str, data: Dataset) -> Usage:
        with self._serve(data) as (pid, db):

            def work() -> None:
                db.execute(f"CREATE SINK result WITH (connector = 'blackhole') AS {sql}")
                db.execute("WAIT FOR result")
                if self.checkpoint_s:  # as Flink takes one at the end of its input
                    db.execute("CHECKPOINT")

            usage = metered(pid, work)
            self._require_clean(db)
            if self.nodes > 1:
                traffic = "SELECT sent_bytes + received_bytes FROM millrace.nodes WHERE node = 0"
                self.exchanged_bytes = db.execute(traffic).fetchone()[0]
            return usage

    def result(self, sql: str, data: Dataset) -> Rows:
        with self._serve(data) as (_, db):
            db.execute(f"CREATE MATERIALIZED VIEW result AS {sql}")
            db.execute("WAIT FOR result")
            self._require_clean(db)
            return Counter(db.execute("SELECT * FROM result").fetchall())

    @staticmethod
    def _require_clean(db: Any) -> None:
        """A run that drops rows as late or failed has done less work than the others."""
        for relation in ("millrace.rejected", "millrace.errors"):
            if row := db.execute(f"SELECT * FROM {relation} LIMIT 1").fetchone():
                raise RuntimeError(f"{relation} holds {row}")

    @contextmanager
    def _serve(self, data: Dataset) -> Iterator[tuple[int, Any]]:
        with ExitStack() as probes:
            ports = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(self.nodes + 1)]
            address, *cluster = (f"127.0.0.1:{port.getsockname()[1]}" for port in ports)
        with (
            tempfile.TemporaryDirectory(dir=CACHE) as work,
            (CACHE / "millrace.log").open("w") as log,
        ):
            command = [
                *(str(self.binary), "serve", "--listen", address),
                *("--http", "off", "--workers", str(self.workers)),
                *("--checkpoint-interval", f"{self.checkpoint_s or 3600}s"),
            ]
            servers = []
            try:
                for node in range(self.nodes):
                    place = ["--cluster", ",".join(cluster), "--node", str(node)] if self.nodes > 1 else []
                    flags = ["--data-dir", f"{work}/{node}", *place]
                    servers.append(subprocess.Popen(command + flags, cwd=data.path, stdout=log, stderr=log))
                with self._connect(servers[0], address) as db:
                    away = "SELECT node FROM millrace.nodes WHERE status <> 'active'"
                    if self.nodes > 1 and (row := db.execute(away).fetchone()):
                        raise RuntimeError(f"node {row[0]} did not join; see {CACHE / 'millrace.log'}")
                    for table, columns in TABLES.items():
                        db.execute(f"""
                            CREATE SOURCE {table} (
                              {", ".join(f"{name} {kind}" for name, kind in columns.items())},
                              WATERMARK FOR date_time AS date_time - INTERVAL '4 seconds'
                            ) WITH (
                              connector = 'file', path = '{table}', format = 'json', follow = false
                            )""")
                    yield servers[0].pid, db
            finally:
                for server in servers:
                    server.kill()
                    server.wait()

    @staticmethod
    def _connect(server: subprocess.Popen[bytes], address: str) -> Any:
        import psycopg

        deadline = time.monotonic() + 30
        while server.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(f"postgresql://millrace@{address}/millrace", autocommit=True)
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"the server did not start; see {CACHE / 'millrace.log'}")


ENGINES: dict[str, type[Engine]] = {"duckdb": DuckDB, "flink": Flink, "millrace": Millrace}
