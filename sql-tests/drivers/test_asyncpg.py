"""asyncpg, which has the server infer every parameter's type and sends all values in binary."""

from __future__ import annotations

import asyncio

import asyncpg
import pytest
from samples import BIDS, CREATE_KINDS, ROW


def test_values_and_binary_copy() -> None:
    async def check() -> None:
        connection = await asyncpg.connect()
        await connection.execute(CREATE_KINDS)
        await connection.execute(f"INSERT INTO kinds VALUES ({', '.join(f'${n + 1}' for n in range(len(ROW)))})", *ROW)
        await connection.copy_records_to_table("kinds", records=[ROW])
        assert [tuple(row) for row in await connection.fetch("SELECT * FROM kinds")] == [ROW, ROW]
        assert await connection.fetchval("SELECT $1::jsonb -> 'a'", '{"a": [1]}') == "[1]"
        await connection.close()

    asyncio.run(check())


def test_a_pool_recovers_from_errors_and_timeouts() -> None:
    async def check() -> None:
        async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
            with pytest.raises(asyncpg.UniqueViolationError):
                await pool.executemany("INSERT INTO bids VALUES ($1, $2, $3)", BIDS * 2)
            await pool.executemany("INSERT INTO bids VALUES ($1, $2, $3)", BIDS)
            with pytest.raises(TimeoutError):
                await pool.execute("SELECT pg_sleep(600)", timeout=0.2)
            rows = await pool.fetch("SELECT id FROM bids WHERE id = ANY($1) ORDER BY id LIMIT $2", [3, 2], 1)
            assert [row["id"] for row in rows] == [2]

    asyncio.run(check())


def test_a_cursor_follows_a_view() -> None:
    async def check() -> None:
        writer, reader = await asyncpg.connect(), await asyncpg.connect()
        await writer.execute("INSERT INTO bids VALUES (1, 'lamp', 10)")
        async with reader.transaction():
            changes = aiter(reader.cursor("SUBSCRIBE totals", prefetch=50))
            assert tuple(await anext(changes))[1:] == (1, "lamp", 10)
            await writer.execute("INSERT INTO bids VALUES (2, 'vase', 20)")
            assert tuple(await anext(changes))[1:] == (1, "vase", 20)
        await asyncio.gather(writer.close(), reader.close())

    asyncio.run(check())
