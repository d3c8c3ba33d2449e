import { readFile } from "node:fs/promises";
import type { Page } from "@playwright/test";
import { literal } from "../src/lib/quote";
import { boxOf, cells, connection, figure, SALES, widget } from "./boards";
import { expect, test } from "./harness";

const SHOP = `${SALES}
  CREATE DASHBOARD shop (
    country INPUT text AS (SELECT DISTINCT country FROM sales ORDER BY country),
    revenue NUMBER AS (SELECT sum(amount) FROM sales WHERE :country IS NULL OR country = :country),
    countries MAP WITH (sets = 'country') AS (SELECT country, sum(amount) AS amount FROM sales GROUP BY country),
    ranking BAR WITH (sets = 'country') AS (SELECT country, sum(amount) FROM sales GROUP BY country ORDER BY country),
    orders TABLE AS (SELECT id, product, amount FROM sales ORDER BY id),
    sell FORM AS (INSERT INTO sales (id, country, amount) VALUES (:id, :country, :amount)));`;

async function downloaded(page: Page, title: string): Promise<string> {
  const download = page.waitForEvent("download");
  await widget(page, title).getByRole("button", { name: "Download as CSV" }).click();
  return readFile(await (await download).path(), "utf8");
}

test("an input filters, is kept in the address, and is set by a click", async ({ page, millrace }) => {
  await millrace.sql(SHOP);
  await page.goto("/d/shop?country=BR");
  await expect(figure(page, "Revenue")).toHaveText("40");

  await page.getByRole("combobox", { name: "Country" }).selectOption("FR");
  await expect(figure(page, "Revenue")).toHaveText("30");
  await expect(page).toHaveURL("/d/shop?country=FR");
  await page.getByRole("button", { name: "Clear Country" }).click();
  await expect(figure(page, "Revenue")).toHaveText("70");
  await expect(page).toHaveURL("/d/shop");

  await page.getByLabel("Brazil: 40").click();
  await expect(figure(page, "Revenue")).toHaveText("40");
  const bars = widget(page, "Ranking").getByRole("img");
  const { width, height } = await boxOf(bars);
  await bars.click({ position: { x: width * 0.75, y: height * 0.6 } });
  await expect(page).toHaveURL("/d/shop?country=FR");
});

test("an input's default can be cleared, and its text is never SQL", async ({ page, millrace }) => {
  await millrace.sql(`${SALES} CREATE DASHBOARD shop (
    product INPUT text WITH (default = 'tea'),
    orders NUMBER AS (SELECT count(*) FROM sales WHERE :product IS NULL OR product = :product))`);
  await page.goto("/d/shop");
  await expect(figure(page, "Orders")).toHaveText("1");
  await page.getByRole("textbox", { name: "Product" }).fill("' OR true --");
  await expect(figure(page, "Orders")).toHaveText("0");
  await page.getByRole("button", { name: "Clear Product" }).click();
  await expect(figure(page, "Orders")).toHaveText("3");
  await page.reload();
  await expect(figure(page, "Orders")).toHaveText("3");
});

test("a form says what it did, and keeps its fields when it fails", async ({ page, millrace }) => {
  await millrace.sql(SHOP);
  await page.goto("/d/shop?country=FR");
  const form = widget(page, "Sell");
  await form.getByLabel("Id").fill("1");
  await form.getByLabel("Amount").fill("5");
  await form.getByRole("button", { name: "Submit" }).click();
  await expect(form.getByRole("alert")).toContainText("23505");

  await form.getByLabel("Id").fill("4");
  await page.keyboard.press("Enter");
  await expect(form.getByRole("status")).toHaveText("Added 1 row");
  await expect(figure(page, "Revenue")).toHaveText("35");
  await expect(form.getByLabel("Amount")).toHaveValue("");
});

test("the page reconnects by itself after a restart and after a crash", async ({ page, millrace }) => {
  await millrace.sql(SHOP);
  await page.goto("/d/shop?country=FR");
  await expect(figure(page, "Revenue")).toHaveText("30");
  for (const [id, signal] of [
    [4, "SIGTERM"],
    [5, "SIGKILL"],
  ] as const) {
    await millrace.stop(signal);
    await expect(connection(page)).toHaveText("Reconnecting");
    await millrace.start();
    await millrace.sql(`INSERT INTO sales (id, country, amount) VALUES (${id}, 'FR', 1)`);
    await expect(figure(page, "Revenue")).toHaveText(String(27 + id));
    await expect(connection(page)).toHaveText("Live");
  }
});

test("an open page follows its dashboard being replaced and dropped", async ({ page, millrace }) => {
  await millrace.sql(SHOP);
  await page.goto("/d/shop");
  await expect(figure(page, "Revenue")).toHaveText("70");
  await millrace.sql("CREATE OR REPLACE DASHBOARD shop (orders NUMBER AS (SELECT count(*) FROM sales))");
  await expect(figure(page, "Orders")).toHaveText("3");
  await expect(widget(page, "Revenue")).toHaveCount(0);
  await millrace.sql("DROP DASHBOARD shop");
  await expect(page.getByRole("heading", { name: "There is no such dashboard" })).toBeVisible();
});

test("hostile text stays text in every widget and in a download", async ({ page, millrace }) => {
  const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>`;
  const text = literal(markup);
  await millrace.sql(`
    CREATE TABLE notes (n int, note text);
    INSERT INTO notes VALUES (1, ${text}), (-2, '=1+1');
    CREATE DASHBOARD hostile WITH (title = ${text}, description = ${text}) (
      choice INPUT text AS (SELECT note FROM notes),
      figure NUMBER WITH (unit = ${text}) AS (SELECT note FROM notes WHERE n = 1),
      dial GAUGE WITH (title = ${text}, unit = ${text}) AS (SELECT count(*) FROM notes),
      lines LINE WITH (x = 'n', y = 'm', series = 'note') AS (SELECT n, n AS m, note FROM notes),
      bars BAR AS (SELECT note, n FROM notes),
      regions MAP AS (SELECT note, n FROM notes),
      points MAP AS (SELECT note, 10 AS latitude, 10 AS longitude FROM notes WHERE n = 1),
      notes TABLE AS (SELECT n, note AS "@note" FROM notes ORDER BY n),
      add_note FORM WITH (submit = ${text}) AS (INSERT INTO notes (n) VALUES (CAST(:n || '' AS int))))`);
  const dialogs: string[] = [];
  page.on("dialog", (dialog) => void (dialogs.push(dialog.message()), dialog.dismiss()));
  await page.goto("/d/hostile");

  await expect(page.getByRole("heading", { level: 1 })).toHaveText(markup);
  await expect(page.getByRole("option", { name: markup })).toHaveCount(1);
  await expect(figure(page, "Figure")).toHaveText(markup);
  await expect(page.getByRole("meter")).toContainText(markup);
  await expect(widget(page, "Lines").getByRole("button", { name: markup })).toBeVisible();
  await expect(widget(page, "Regions").getByText("Not on the map")).toContainText(markup);
  await expect(widget(page, "Notes").getByRole("cell", { name: markup })).toBeVisible();
  await widget(page, "Lines").getByRole("img").hover();
  await widget(page, "Bars").getByRole("img").hover();
  await widget(page, "Points").locator(".mark").hover();
  await expect(page.getByRole("tooltip")).toContainText(markup);
  await widget(page, "Add note").getByRole("textbox").fill(markup);
  await page.getByRole("button", { name: markup }).last().click();
  await expect(page.getByRole("alert")).toContainText(markup);

  expect(await downloaded(page, "Notes")).toBe(`\uFEFFn,'@note\r\n-2,'=1+1\r\n1,"${markup}"\r\n`);
  await expect(page.locator("#root script, #root [onerror]")).toHaveCount(0);
  expect(dialogs).toEqual([]);
});

test("a failing widget shows its error while the others go on", async ({ page, millrace }) => {
  await millrace.sql(`${SALES}
    CREATE MATERIALIZED VIEW strict WITH (on_error = 'fail') AS SELECT id, 100 / amount AS ratio FROM sales;
    CREATE DASHBOARD shop (
      orders NUMBER AS (SELECT count(*) FROM sales),
      strict TABLE AS (SELECT * FROM strict ORDER BY id),
      lenient TABLE AS (SELECT 100 / amount FROM sales ORDER BY 1))`);
  await page.goto("/d/shop");
  await expect(figure(page, "Orders")).toHaveText("3");

  await millrace.sql("INSERT INTO sales (id, amount) VALUES (4, 0)");
  await expect(widget(page, "Strict").getByRole("alert")).toContainText("division by zero");
  await expect(widget(page, "Lenient")).toContainText("division by zero");
  expect(await cells(widget(page, "Lenient"))).toEqual([["2"], ["5"], ["10"]]);
  await expect(figure(page, "Orders")).toHaveText("4");

  await millrace.sql("UPDATE sales SET amount = 100 WHERE id = 4");
  await expect.poll(async () => (await cells(widget(page, "Strict"))).at(-1)).toEqual(["4", "1"]);
  await expect(page.getByText("division by zero")).toHaveCount(0);
});

test("a map knows codes and names, and nothing is left out silently", async ({ page, millrace }) => {
  await millrace.sql(`
    CREATE TABLE numbers AS SELECT n FROM generate_series(1, 600) AS n;
    CREATE TABLE places (place text, n int);
    INSERT INTO places VALUES ('de', 1), ('DEU', 2), ('Germany', 4), ('Ivory Coast', 8), ('SG', 16), ('Atlantis', 32);
    CREATE DASHBOARD limits (
      numbers TABLE AS (SELECT n FROM numbers ORDER BY n),
      places MAP AS (SELECT * FROM places))`);
  await page.goto("/d/limits");
  await expect(widget(page, "Numbers")).toContainText("Only the first 500 rows are shown");
  await expect(page.getByLabel("Germany: 7")).toBeVisible();
  await expect(page.getByLabel(/Ivoire: 8/)).toBeVisible();
  await expect(page.getByLabel("Singapore: 16")).toBeVisible();
  await expect(widget(page, "Places")).toContainText("Not on the map: Atlantis");
});

test("on a phone, widgets stack and nothing sticks out", async ({ page, millrace }) => {
  await millrace.sql(SHOP);
  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto("/d/shop");
  await expect(page.getByLabel("Brazil: 40")).toBeAttached();
  expect((await boxOf(widget(page, "Ranking"))).width).toBeGreaterThan(340);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375);
});

test.describe("with logins", () => {
  test.use({ serverOptions: { password: "owner's secret" } });

  async function logIn(page: Page, user: string, password: string) {
    await page.getByLabel("User").fill(user);
    await page.getByLabel("Password").fill(password);
    await page.getByRole("button", { name: "Log in" }).click();
  }

  test("a read-only viewer sees the data, and only controls that work", async ({ page, millrace }) => {
    await millrace.sql(SHOP);
    await page.goto("/d/shop");
    await logIn(page, "millrace", "owner's secret");
    await page.getByRole("button", { name: "Share" }).click();
    const dialog = page.getByRole("dialog");
    await dialog.getByText("Create a login").click();
    await dialog.getByLabel("User").fill("viewer");
    await dialog.getByLabel("Password").fill("viewer's secret");
    await dialog.getByRole("button", { name: "Create" }).click();
    await expect(dialog.getByRole("button", { name: "Remove viewer" })).toBeVisible();
    await page.keyboard.press("Escape");
    await page.getByRole("button", { name: "Log out" }).click();

    await logIn(page, "viewer", "viewer's secret");
    await expect(figure(page, "Revenue")).toHaveText("70");
    await page.getByRole("combobox", { name: "Country" }).selectOption("BR");
    await expect(figure(page, "Revenue")).toHaveText("40");
    await expect(widget(page, "Sell")).toHaveCount(0);
    await expect(page.getByText(/^(Edit|Share)$/)).toHaveCount(0);

    await millrace.sql("GRANT INSERT ON sales TO viewer");
    await expect(widget(page, "Sell")).toBeVisible();
    await millrace.sql("REVOKE SELECT ON DASHBOARD shop FROM viewer");
    await expect(page.getByRole("heading", { name: "not shared with you" })).toBeVisible();
    await expect(widget(page, "Revenue")).toHaveCount(0);
  });
});

test("columns of one name are series of their own", async ({ page, millrace }) => {
  await millrace.sql(`${SALES} CREATE DASHBOARD shop (
    sums LINE AS (SELECT day, sum(amount), sum(id) FROM sales GROUP BY day))`);
  await page.goto("/d/shop");
  const legend = widget(page, "Sums").getByRole("group", { name: "Series" });
  await expect(legend.getByRole("button")).toHaveText(["Sum", "Sum (2)"]);
});

test("a table sorts times by their fractions too", async ({ page, millrace }) => {
  await millrace.sql(`CREATE TABLE t (n int, ts timestamp);
    INSERT INTO t VALUES (1, '2024-05-01 12:00:00.5'), (2, '2024-05-01 12:00:00.25');
    CREATE DASHBOARD shop (times TABLE AS (SELECT n, ts FROM t ORDER BY n))`);
  await page.goto("/d/shop");
  const table = widget(page, "Times");
  await table.getByRole("button", { name: "Ts", exact: true }).click();
  await expect.poll(async () => (await cells(table)).map(([n]) => n)).toEqual(["2", "1"]);
});
