"""psqlODBC, through pyodbc."""

from __future__ import annotations

import os
from datetime import date, datetime
from decimal import Decimal

import pyodbc
import pytest
from samples import BIDS


def connect(options: str = "") -> pyodbc.Connection:
    settings = "Server={PGHOST};Port={PGPORT};Database={PGDATABASE};Uid={PGUSER};Pwd={PGPASSWORD};SSLmode={PGSSLMODE}"
    return pyodbc.connect(f"Driver={{PostgreSQL Unicode}};{settings.format_map(os.environ)};{options}")


def test_values_come_back() -> None:
    row = (2**40, 0.5, Decimal("-12.50"), "naïve ☃", b"\x00\xff", date(1999, 12, 31), datetime(2024, 2, 29, 1, 2), None)
    cursor = connect().cursor()
    cursor.execute("CREATE TABLE kinds (a int8, b float8, c numeric(9,2), d text, e bytea, f date, g timestamp, h int)")
    cursor.execute("INSERT INTO kinds VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    assert [tuple(found) for found in cursor.execute("SELECT * FROM kinds")] == [row]


def test_a_batch_after_an_error() -> None:
    cursor = connect().cursor()
    cursor.fast_executemany = True
    cursor.executemany("INSERT INTO bids VALUES (?, ?, ?)", BIDS)
    with pytest.raises(pyodbc.IntegrityError):
        cursor.execute("INSERT INTO bids VALUES (?, ?, ?)", BIDS[0])
    cursor.commit()
    assert cursor.execute("SELECT top FROM totals WHERE item = ?", "lamp").fetchval() == 30


def test_the_catalog_functions() -> None:
    cursor = connect().cursor()
    assert {"bids", "totals"} <= {row.table_name for row in cursor.tables(schema="public")}
    assert [row.column_name for row in cursor.columns("bids")] == ["id", "item", "price"]
    assert [row.column_name for row in cursor.primaryKeys("bids")] == ["id"]


def test_cursors() -> None:
    writer, reader = connect().cursor(), connect().cursor()
    reader.execute("DECLARE changes CURSOR FOR SUBSCRIBE totals")
    writer.execute("INSERT INTO bids VALUES (1, 'lamp', 10)").commit()
    assert [tuple(row)[1:] for row in reader.execute("FETCH ALL changes")] == [(1, "lamp", 10)]
    parts = connect("UseDeclareFetch=1;Fetch=2").execute("SELECT * FROM generate_series(1, 5)")
    assert [row[0] for row in parts] == [1, 2, 3, 4, 5]
