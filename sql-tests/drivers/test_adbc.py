"""ADBC's PostgreSQL driver, which reads and loads Arrow tables by binary COPY."""

from __future__ import annotations

from datetime import UTC, date, datetime

import pyarrow
import pytest
from adbc_driver_postgresql import dbapi
from samples import BIDS

# The rest comes from libpq's variables.
URI = "postgresql://"


def test_a_table_is_loaded_and_read_back() -> None:
    table = pyarrow.table(
        {
            "n": [1, None],
            "x": [0.5, None],
            "name": ["naïve", None],
            "day": [date(1999, 12, 31), None],
            "at": [datetime(2024, 2, 29, tzinfo=UTC), None],
            "list": [[1, 2], None],
        }
    )
    with dbapi.connect(URI) as connection, connection.cursor() as cursor:
        assert cursor.adbc_ingest("loaded", table) == 2
        connection.commit()
        cursor.execute("SELECT * FROM loaded ORDER BY n")
        assert cursor.fetch_arrow_table().to_pylist() == table.to_pylist()


def test_parameters_after_an_error() -> None:
    with dbapi.connect(URI) as connection, connection.cursor() as cursor:
        with pytest.raises(dbapi.Error):
            cursor.execute("SELECT * FROM missing")
        connection.rollback()
        cursor.executemany("INSERT INTO bids VALUES ($1, $2, $3)", BIDS)
        connection.commit()
        cursor.execute("SELECT top FROM totals WHERE item = $1", ["lamp"])
        assert cursor.fetchall() == [(30,)]


def test_the_catalog_functions() -> None:
    with dbapi.connect(URI) as connection:
        assert connection.adbc_get_table_schema("totals").names == ["item", "top"]
        assert "price" in str(connection.adbc_get_objects(table_name_filter="bids").read_all().to_pylist())


def test_polling_for_changes() -> None:
    with dbapi.connect(URI, autocommit=True) as connection, connection.cursor() as cursor:
        epoch = 0
        for bid in BIDS[1:]:
            cursor.execute("INSERT INTO bids VALUES ($1, $2, $3)", bid)
            cursor.execute("SELECT * FROM changes('totals', $1)", [epoch])
            [(epoch, *change)] = cursor.fetchall()
            assert change == [1, *bid[1:]]
