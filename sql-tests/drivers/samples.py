"""A value of each type, as Python's drivers give it back."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address, ip_network
from uuid import UUID

VALUES: dict[str, object] = {
    "bool": True,
    "int2": -2,
    "int4": 4,
    "int8": 2**40,
    "float4": 0.5,
    "float8": 1e-300,
    "numeric(12,3)": Decimal("-1234.500"),
    "text": "naïve ☃",
    "varchar(9)": "short",
    "bytea": b"\x00\xff",
    "date": date(1999, 12, 31),
    "time": time(23, 59, 1, 5),
    "timestamp": datetime(2024, 2, 29, 1, 2, 3, 4),
    "timestamptz": datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
    "interval": timedelta(days=2, microseconds=3),
    "uuid": UUID(int=7),
    "inet": ip_address("10.1.2.3"),
    "cidr": ip_network("2001:db8::/32"),
    "int8[]": [1, None, 2**40],
    "text[]": ["a,b", None, ""],
}
ROW = tuple(VALUES.values())
CREATE_KINDS = f"CREATE TABLE kinds ({', '.join(f'c{index} {kind}' for index, kind in enumerate(VALUES))})"
BIDS = [(1, "lamp", 10), (2, "lamp", 30), (3, "vase", 20)]
