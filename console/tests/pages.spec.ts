import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { identifier, literal } from "../src/lib/quote";
import { cellsOf, run } from "./editor";
import { expect, test } from "./harness";

const HOSTILE = `<img src=/x onerror=alert(1)><script>"'&%/?#`;

test("hostile names and values stay text on every page", async ({ page, millrace }) => {
  const [name, view, value] = [identifier(HOSTILE), identifier(`v${HOSTILE}`), literal(HOSTILE)];
  writeFileSync(join(millrace.folder, "in.json"), `${HOSTILE}\n`);
  await millrace.sql(`
    CREATE TABLE ${name} (${name} text); INSERT INTO ${name} VALUES (${value});
    CREATE MATERIALIZED VIEW ${view} AS SELECT ${name}::int AS n FROM ${name};
    CREATE SOURCE lines (n int) WITH (connector = 'file', path = 'in.json', format = 'json', follow = false);
    CREATE MATERIALIZED VIEW parsed AS SELECT * FROM lines; WAIT FOR parsed`);
  const shows = async (text = page.getByRole("main")) => {
    await expect(text).toContainText(HOSTILE);
    await expect(page.getByRole("main").locator("img[onerror], script")).toHaveCount(0);
  };

  await page.goto("/sql");
  await page.getByRole("button", { name: `Watch ${HOSTILE}` }).click();
  await shows(cellsOf(page, "Live result"));
  await run(page, `SELECT * FROM ${name}`);
  await shows(cellsOf(page, "Result"));
  await page.getByRole("button", { name: "Row 1" }).first().click();
  await shows(page.getByRole("dialog"));

  await page.goto("/");
  await page.getByRole("link", { name: "lines 1 row rejected" }).click();
  await shows(page.getByRole("table", { name: "Rejected rows" }));
  await page.getByRole("link", { name: "Errors" }).click();
  await shows(page.getByRole("cell", { name: "invalid input" }));
  await page.getByRole("link", { name: `v${HOSTILE}` }).click();
  await shows(page.getByLabel("Details").getByRole("heading", { level: 2 }));
  await page.getByRole("link", { name: "Operators" }).click();
  await page.reload();
  await shows(page.getByRole("region", { name: "Operators" }));
});

test("every page fits a phone, in the dark, under a strict policy", async ({ page, millrace }) => {
  await millrace.sql("CREATE TABLE t (n int); CREATE SINK drain FROM t WITH (connector = 'blackhole')");
  await page.setViewportSize({ width: 375, height: 700 });
  const policy = (await page.goto("/"))?.headers()["content-security-policy"] ?? "";
  expect(policy).toContain("default-src");
  expect(policy).not.toContain("unsafe");
  await page.getByRole("button", { name: "Use the dark theme" }).click();
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");

  const visit = async (link: string, text: string | RegExp) => {
    await page.getByRole("navigation").getByRole("link", { name: link }).click();
    await expect(page.getByRole("main")).toContainText(text);
    await expect(page.getByRole("alert")).toHaveCount(0);
    expect(await page.getByRole("main").evaluate((main) => main.scrollWidth)).toBe(375);
  };
  await visit("Overview", "Nothing has failed");
  await visit("SQL", "Results appear here");
  await visit("Graph", "blackhole sink");
  await visit("Status", "running");
  await visit("Rejected rows", "No rows have been rejected");
  await visit("Errors", "No view has a failing row");
  await visit("Backfills", "Everything has caught up");
  await visit("Live queries", "Nobody is watching");
  await visit("Checkpoints", "Checkpoint now");
  await page.getByRole("button", { name: "Checkpoint now" }).click();
  await expect(page.getByRole("table", { name: "Checkpoints" })).toContainText(/\d k?B/);
  await visit("Nodes", "active");
});

test("the newest rejected rows come first, and a backfill shows its progress", async ({ page, millrace }) => {
  await millrace.sql(`
    CREATE TABLE beats (n int, ts timestamp, WATERMARK FOR ts AS ts); INSERT INTO beats VALUES (0, '2025-01-01');
    INSERT INTO beats SELECT n, '2020-01-01' FROM generate_series(1, 150) n;
    INSERT INTO beats VALUES (-1, '2020-01-01');
    CREATE TABLE numbers AS SELECT n FROM generate_series(1, 50000) n;
    CREATE FUNCTION slow(n int) RETURNS int LANGUAGE javascript AS $$ for (let i = 0; i < 20000; i++); return n $$`);
  await page.goto("/status/rejected");
  const records = page.getByRole("table", { name: "Rejected rows" }).locator("code");
  await expect(records).toHaveCount(100);
  await expect(records.first()).toContainText("(-1,");

  const editor = await page.context().newPage();
  await editor.goto("/sql");
  await run(editor, "CREATE MATERIALIZED VIEW slowly AS SELECT slow(n) FROM numbers");
  await page.getByRole("link", { name: "Backfills" }).click();
  await expect(page.getByRole("row", { name: "slowly" })).toContainText(/50,000\d+%/);
  await editor.getByRole("button", { name: "Cancel" }).click();
  await expect(page.getByText("Everything has caught up")).toBeVisible();
});

test.describe("with a password", () => {
  test.use({ serverOptions: { password: "sesame" } });

  test("a login leads to the page that was asked for, with that role's rights", async ({
    page,
    millrace,
  }) => {
    await millrace.sql("CREATE ROLE guest LOGIN PASSWORD 'welcome'");
    await page.goto("/graph");
    await page.getByLabel("User").fill("guest");
    await page.getByLabel("Password").fill("wrong");
    await page.keyboard.press("Enter");
    await expect(page.getByRole("alert")).toBeVisible();
    await page.getByLabel("Password").fill("welcome");
    await page.keyboard.press("Enter");
    await expect(page.getByRole("heading", { name: "This login cannot see that" })).toBeVisible();
    await page.getByRole("link", { name: "Overview" }).click();
    await expect(page.getByRole("heading", { name: "Dashboards", exact: true })).toBeVisible();
    await page.getByRole("button", { name: "Log out guest" }).click();
    await expect(page.getByRole("heading", { name: "Log in to Millrace" })).toBeVisible();
  });
});
