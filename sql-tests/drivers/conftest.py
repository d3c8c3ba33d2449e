"""Each test starts with an empty table `bids` and a view `totals` over it."""

from __future__ import annotations

import os

import psycopg
import pytest


@pytest.fixture(autouse=True)
def relations() -> None:
    if "MILLRACE_DRIVER_TESTS" not in os.environ:
        pytest.exit("start these tests with run.py, which gives them a server of their own")
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("""
            DROP TABLE IF EXISTS bids, kinds, loaded CASCADE;
            CREATE TABLE bids (id int PRIMARY KEY, item text, price bigint);
            CREATE MATERIALIZED VIEW totals AS SELECT item, max(price) AS top FROM bids GROUP BY item""")
