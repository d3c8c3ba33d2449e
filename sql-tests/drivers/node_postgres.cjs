// node-postgres with pg-cursor, against the relations of conftest.py.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { Client } = require("pg");
const Cursor = require("pg-cursor");

async function connect() {
  const ssl = { ca: readFileSync(process.env.PGSSLROOTCERT) };
  const client = new Client({ ssl, enableChannelBinding: true, statement_timeout: 60000, lock_timeout: 1000 });
  await client.connect();
  return client;
}

async function main() {
  const [writer, reader] = [await connect(), await connect()];
  const values = [true, 7, 0.5, "naïve ☃", Buffer.from([0, 255]), new Date(1e12), { a: [1] }, ["a,b", null]];
  const types = ["bool", "int", "float8", "text", "bytea", "timestamptz", "jsonb", "text[]"];
  const text = `SELECT ${types.map((type, index) => `$${index + 1}::${type}`)}`;
  assert.deepEqual((await writer.query({ text, values, rowMode: "array" })).rows, [values]);

  const insert = (...values) => writer.query({ name: "insert", text: "INSERT INTO bids VALUES ($1, $2, $3)", values });
  await insert(1, "lamp", 10);
  await assert.rejects(insert(1, "lamp", 10), { code: "23505" });

  const cursor = reader.query(new Cursor("SUBSCRIBE totals"));
  assert.equal((await cursor.read(100))[0].top, "10");
  await insert(2, "vase", 20);
  assert.equal((await cursor.read(100))[0].item, "vase");
  await cursor.close();
  assert.deepEqual((await reader.query("SELECT count(*) FROM totals")).rows, [{ count: "2" }]);
  await Promise.all([writer.end(), reader.end()]);
}

main();
