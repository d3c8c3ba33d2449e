import { readFile } from "node:fs/promises";
import { cellsOf, editorOf, run, watchMarks } from "./editor";
import { expect, test } from "./harness";

test("a live query marks inserts, updates and retractions", async ({ page, millrace }) => {
  await millrace.sql(
    "CREATE TABLE sales (item text, amount int); INSERT INTO sales VALUES ('fig', 1), ('pear', 2)",
  );
  await page.goto("/sql");
  await run(page, "SELECT item, sum(amount) FROM sales GROUP BY item ORDER BY item;");
  await page.getByRole("button", { name: "Keep live" }).click();
  const cells = cellsOf(page, "Live result");
  await expect(cells).toHaveText(["fig", "1", "pear", "2"]);
  const marks = await watchMarks(page);

  await run(page, "DELETE FROM sales WHERE item = 'fig'");
  await expect.poll(marks).toEqual(["retracted fig 1"]);
  await millrace.sql("INSERT INTO sales VALUES ('pear', 5), ('plum', 3)");
  await expect.poll(marks).toEqual(["retracted fig 1", "updated pear 7", "inserted plum 3"]);
  await expect(cells).toHaveText(["pear", "7", "plum", "3"]);
  const log = page.getByRole("list", { name: "Latest changes" }).locator("code");
  await expect(log).toHaveText(["− pear, 2", "+ pear, 7", "+ plum, 3", "− fig, 1"]);

  await page.getByRole("button", { name: "Stop the live query" }).click();
  await expect.poll(() => millrace.sql("SELECT query FROM millrace.live_queries")).toEqual([]);
});

test("a live query reconnects after a restart and after a crash", async ({ page, millrace }) => {
  await millrace.sql("CREATE TABLE events (n int)");
  await page.goto("/sql");
  await run(page, "SELECT 'not this one'; SELECT count(*) FROM events", "Run live");
  const connection = page.getByRole("status", { name: "Connection" });
  for (const [count, signal] of (["SIGTERM", "SIGKILL"] as const).entries()) {
    await expect(cellsOf(page, "Live result")).toHaveText([`${count}`]);
    await millrace.stop(signal);
    await expect(connection).toHaveText("Reconnecting");
    await millrace.start();
    await millrace.sql("INSERT INTO events VALUES (1)");
    await expect(cellsOf(page, "Live result")).toHaveText([`${count + 1}`]);
    await expect(connection).toHaveText("Live");
  }
});

test("the editor completes names, points at errors and keeps a history", async ({ page, millrace }) => {
  await millrace.sql(`CREATE TABLE "Order Lines" (quantity int); INSERT INTO "Order Lines" VALUES (4)`);
  await page.goto("/sql");
  await expect(page.getByRole("button", { name: "Order Lines", exact: true })).toBeVisible();
  const editor = editorOf(page);
  await editor.pressSequentially("SELECT * FROM OrderL");
  await page.getByRole("option", { name: /Order Lines/ }).click();
  await editor.pressSequentially(" WHERE 0 < quan");
  await page.getByRole("option", { name: /quantity/ }).click();
  await expect(editor).toHaveText(`SELECT * FROM "Order Lines" WHERE 0 < quantity`);
  await editor.press("ControlOrMeta+Enter");
  await expect(cellsOf(page, "Result")).toHaveText(["4"]);

  await run(page, `SELECT '🌊🌊';\nSELECT quantify FROM "Order Lines"`);
  await expect(page.getByRole("alert")).toContainText("42703");
  await expect(page.locator(".cm-lintRange-error")).toHaveText("quantify");
  await run(page, "SELECT missing", "Run live");
  await expect(page.getByRole("alert")).toContainText(`column "missing" does not exist`);
  await run(page, "CREATE ROLE ana LOGIN PASSWORD 'hush'");
  await expect(page.getByRole("button", { name: "CREATE ROLE" })).toBeVisible();

  await page.reload();
  await page.getByRole("button", { name: "History", exact: true }).click();
  const history = page.getByRole("list", { name: "History" }).getByRole("listitem");
  await expect(history).toHaveText([/missing/, /quantify/, /0 < quantity/]);
  expect(await page.evaluate(() => JSON.stringify(localStorage))).not.toContain("hush");
  await history.last().click();
  await editor.press("ControlOrMeta+Enter");
  await expect(cellsOf(page, "Result")).toHaveText(["4"]);
});

test("a running statement can be cancelled", async ({ page, millrace }) => {
  const sleepers = () =>
    millrace.sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT pg_sleep%'");
  await page.goto("/sql");
  await run(page, "SELECT pg_sleep(600)");
  await expect.poll(sleepers).toEqual([["1"]]);
  await page.getByRole("button", { name: "Cancel" }).click();
  await expect(page.getByRole("alert")).toContainText("cancelled");
  await expect.poll(sleepers).toEqual([["0"]]);
});

test("a CSV download starts no formula", async ({ page }) => {
  await page.goto("/sql");
  await run(
    page,
    `SELECT t AS "=t", n FROM (VALUES ('=1+1', -7), ('+1', -6), ('-1+1', -5), ('@SUM(A1)', -4), (E'\\t=1', -3),
       (' =1', -2), ('a;=1', -1), ('say "hi", é', 0), ('', 1), (NULL, 2)) v (t, n) ORDER BY n`,
  );
  const downloading = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  const csv = await readFile(await (await downloading).path(), "utf8");
  expect(csv.split("\r\n")).toEqual([
    "\uFEFF'=t,n",
    "'=1+1,-7",
    "'+1,-6",
    "'-1+1,-5",
    "'@SUM(A1),-4",
    `"'\t'=1",-3`,
    `"' =1",-2`,
    `"a;'=1",-1`,
    `"say ""hi"", é",0`,
    `"",1`,
    ",2",
    "",
  ]);
});
