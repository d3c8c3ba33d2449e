#!/usr/bin/env python3
"""How many transfers a second does a trigger settle from a file, beside PostgreSQL calling the same procedure?

Both have the same accounts, with a check against overdrafts, and commit durably. Millrace's time runs from
CREATE TRIGGER until WAIT FOR returns, and it also keeps a view of the total. PostgreSQL is called by 32 clients
with prepared statements. The balances are compared with those of settling the file's transfers one by one.
The exit status is 1 if the ratio misses its target.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from reference import pgbench, serve_postgres

from server import Connection, serve

TARGET = 10
CLIENTS = 32
OPENING_BALANCE = 100_000
LARGEST_AMOUNT = 100
PROCEDURE = """
CREATE PROCEDURE transfer(payer int, payee int, amount numeric) LANGUAGE sql BEGIN ATOMIC
  UPDATE accounts SET balance = balance + amount WHERE id = payee;
  UPDATE accounts SET balance = balance - amount WHERE id = payer;
END"""
# One in this many of the file's transfers overdraws. pgbench would stop at such an error, so it sends none.
OVERDRAFT_EVERY = 1000


def open_accounts(db: Connection, accounts: int) -> None:
    db.execute("CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12,2) NOT NULL CHECK (balance >= 0))")
    db.execute(f"INSERT INTO accounts SELECT i, {OPENING_BALANCE} FROM generate_series(0, {accounts - 1}) i")
    db.execute(PROCEDURE)


def write_transfers(path: Path, accounts: int, transfers: int) -> list[int]:
    """Gives the balances after them."""
    balances, rng = [OPENING_BALANCE] * accounts, random.Random(1)
    with path.open("w") as file:
        for number in range(1, transfers + 1):
            payer, payee = rng.randrange(accounts), rng.randrange(accounts)
            amount = rng.randint(1, LARGEST_AMOUNT) if number % OVERDRAFT_EVERY else 10 * OPENING_BALANCE
            file.write(f'{{"payer":{payer},"payee":{payee},"amount":{amount}}}\n')
            if amount <= balances[payer]:
                balances[payer] -= amount
                balances[payee] += amount
    return balances


def millrace_rate(accounts: int, transfers: int, workers: int) -> float:
    with tempfile.TemporaryDirectory() as data_dir, tempfile.TemporaryDirectory() as files:
        path = Path(files) / "payments.json"
        expected = write_transfers(path, accounts, transfers)
        with (
            serve(data_dir, workers, "--file-root", files, checkpoint_interval="10s") as server,
            server.connect() as db,
        ):
            open_accounts(db, accounts)
            db.execute("CREATE MATERIALIZED VIEW money AS SELECT sum(balance) FROM accounts")
            db.execute(
                "CREATE SOURCE payments (payer int, payee int, amount numeric(12,2)) "
                f"WITH (connector = 'file', path = '{path}', format = 'json')"
            )
            db.execute("CHECKPOINT")
            start = time.perf_counter()
            db.execute(
                "CREATE TRIGGER settle AFTER INSERT ON payments "
                "FOR EACH ROW CALL transfer(NEW.payer, NEW.payee, NEW.amount)"
            )
            db.execute("WAIT FOR settle")
            seconds = time.perf_counter() - start
            if [row[0] for row in db.execute("SELECT balance::int FROM accounts ORDER BY id")] != expected:
                raise SystemExit("the balances are not those of settling the transfers in order")
    return transfers / seconds


def postgres_rate(accounts: int, seconds: int) -> float:
    with serve_postgres() as server:
        with server.connect() as db:
            open_accounts(db, accounts)
            db.execute("VACUUM ANALYZE")
            db.execute("CHECKPOINT")
        script = (
            f"\\set payer random(0, {accounts - 1})\n\\set payee random(0, {accounts - 1})\n"
            f"\\set amount random(1, {LARGEST_AMOUNT})\nCALL transfer(:payer, :payee, :amount)\n"
        )
        return pgbench(server, script, CLIENTS, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--accounts", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--transfers", type=int, default=3_000_000, help="default: %(default)s")
    parser.add_argument("--seconds", type=int, default=15, help="that PostgreSQL runs; default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()

    ours = millrace_rate(args.accounts, args.transfers, args.workers)
    theirs = postgres_rate(args.accounts, args.seconds)
    print(f"Millrace    {ours:10,.0f} transfers/s\nPostgreSQL  {theirs:10,.0f} transfers/s")
    print(f"ratio       {ours / theirs:10.1f} (at least {TARGET})")
    return int(ours < TARGET * theirs)


if __name__ == "__main__":
    sys.exit(main())
