"""psycopg 3."""

from __future__ import annotations

import psycopg
import pytest
from samples import BIDS, CREATE_KINDS, ROW, VALUES


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_values_come_back(placeholder: str) -> None:
    with psycopg.connect(autocommit=True) as connection:
        connection.execute(CREATE_KINDS)
        insert = f"INSERT INTO kinds VALUES ({', '.join([placeholder] * len(ROW))}) RETURNING *"
        assert connection.execute(insert, ROW, binary=placeholder == "%b").fetchone() == ROW


def test_binary_copy() -> None:
    types = [kind.split("(")[0] for kind in VALUES]
    with psycopg.connect() as connection, connection.cursor() as cursor:
        cursor.execute(CREATE_KINDS)
        with cursor.copy("COPY kinds FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(types)
            copy.write_row(ROW)
        with cursor.copy("COPY kinds TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(types)
            assert list(copy.rows()) == [ROW]


def test_an_error_undoes_its_pipeline() -> None:
    with psycopg.connect(autocommit=True) as connection, connection.cursor() as cursor:
        with pytest.raises(psycopg.errors.UniqueViolation):
            cursor.executemany("INSERT INTO bids VALUES (%s, %s, %s)", BIDS * 2)
        cursor.executemany("INSERT INTO bids VALUES (%s, %s, %s)", BIDS)
        assert cursor.execute("SELECT count(*) FROM bids").fetchone() == (3,)


def test_a_named_cursor_and_a_stream_follow_a_view() -> None:
    with psycopg.connect(autocommit=True) as writer, psycopg.connect() as reader:
        writer.execute("INSERT INTO bids VALUES (1, 'lamp', 10)")
        with reader.cursor("changes") as cursor:
            [(epoch, *first)] = cursor.execute("SUBSCRIBE totals").fetchmany(100)
        assert first == [1, "lamp", 10]
        writer.execute("INSERT INTO bids VALUES (2, 'lamp', 30)")
        stream = reader.cursor().stream("SUBSCRIBE totals WITH (snapshot = false) AS OF %s", [epoch])
        assert [next(stream)[1:], next(stream)[1:]] == [(-1, "lamp", 10), (1, "lamp", 30)]
        del stream
        reader.rollback()
        assert reader.execute("SELECT 1").fetchone() == (1,)
