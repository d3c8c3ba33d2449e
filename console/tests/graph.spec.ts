import type { Page } from "@playwright/test";
import { cellsOf } from "./editor";
import { expect, test } from "./harness";

const node = (page: Page, name: string) =>
  page.getByRole("region", { name: "Relations" }).getByRole("button", { name, exact: true });
const details = (page: Page) => page.getByRole("complementary", { name: "Details" });

test("the example flows through the graph, which opens into operators", async ({ page, millrace }) => {
  await page.goto("/");
  await page.getByRole("button", { name: "Start with an example" }).click();
  await page.getByRole("button", { name: "Run", exact: true }).click();
  await expect(page.getByRole("button", { name: "Keep live" })).toBeVisible();
  await millrace.sql(`
    CREATE TABLE types (type text PRIMARY KEY, meaning text);
    CREATE SINK drain FROM lookup_counts WITH (connector = 'blackhole');
    CREATE DASHBOARD lookups (total NUMBER AS (SELECT sum(requests) FROM lookup_counts))`);

  await page.getByRole("link", { name: "Graph" }).click();
  await expect(node(page, "source lookups")).toContainText(/rate[1-9][\d.]*\/slag\d.*\d\d:\d\d:\d\d/);
  await expect(node(page, "materialized view lookup_counts")).toContainText(/state[1-9]/);
  await expect(node(page, "sink drain")).toBeVisible();
  await expect(node(page, "dashboard lookups")).toBeVisible();
  await expect(page.locator(".diagram-canvas .line")).toHaveCount(3);

  await node(page, "source lookups").press("Enter");
  await details(page).getByRole("button", { name: "Join" }).click();
  await page.getByLabel("Join with").selectOption("types");
  await page.getByLabel("Look each row up once").check();
  await page.getByRole("button", { name: "Create view" }).click();
  await expect(details(page).getByLabel("Definition")).toContainText("FOR SYSTEM_TIME AS OF proctime()");

  await node(page, "source lookups").click();
  await details(page).getByRole("button", { name: "Pause" }).click();
  await expect(node(page, "source lookups")).toContainText("paused");

  await node(page, "materialized view lookup_counts").click();
  await details(page).getByRole("link", { name: "Operators" }).click();
  await expect(page.getByRole("article").filter({ hasText: /^Aggregate/ })).toContainText(
    /[1-9]\d* rows? ·.*keeps/,
  );
  await page.getByRole("article").getByRole("link", { name: "lookups" }).click();
  await expect(details(page).getByRole("heading", { name: "lookups" })).toBeVisible();

  await millrace.stop();
  await expect(page.getByText("the server cannot be reached")).toBeVisible();
  await millrace.start();
  await expect(page.getByText("the server cannot be reached")).toBeHidden();
});

test("a node's forms add a filter, a join and a windowed aggregate", async ({ page, millrace }) => {
  await millrace.sql(`
    CREATE SCHEMA "Shop";
    CREATE TABLE "Shop"."order" ("user" int, "No""te" text, price int, ts timestamp);
    INSERT INTO "Shop"."order" VALUES
      (1, 'it''s 100%', 5, '2025-01-01 10:00:10'), (1, 'it''s 100%!', 7, '2025-01-01 10:01:20'),
      (1, 'it''s 1000', 9, '2025-01-01 10:00:30'), (2, 'it''s 100%', -1, '2025-01-01 10:00:40');
    CREATE TABLE people ("user" int PRIMARY KEY, name text, price int);
    INSERT INTO people VALUES (1, 'first', 0)`);
  await page.goto("/graph");
  const dialog = page.getByRole("dialog");
  const create = () => dialog.getByRole("button", { name: "Create view" }).click();

  await node(page, "table Shop.order").click();
  await details(page).getByRole("button", { name: "Filter" }).click();
  await dialog.getByLabel("Name of the new view").fill("Paid");
  await dialog.getByLabel("Column").selectOption('No"te');
  await dialog.getByLabel("Test").selectOption("contains");
  await dialog.getByLabel("Value").fill("it's 100%");
  await dialog.getByRole("button", { name: "Add a condition" }).click();
  await dialog.getByLabel("Column").last().selectOption("price");
  await dialog.getByLabel("Test").last().selectOption("is more than");
  await dialog.getByLabel("Value").last().fill("0 OR true");
  await create();
  await expect(dialog.getByRole("alert")).toContainText("22P02");
  await dialog.getByLabel("Value").last().fill("0");
  await expect(dialog.getByLabel("SQL of the new view").locator(".cm-line")).toHaveText([
    `CREATE MATERIALIZED VIEW "Paid" AS`,
    "SELECT *",
    `FROM "Shop"."order"`,
    `WHERE "No""te" LIKE '%it''s 100\\%%'`,
    "AND price > 0;",
  ]);
  await create();
  await expect(node(page, "materialized view Paid")).toHaveAttribute("aria-pressed", "true");

  await details(page).getByRole("button", { name: "Join" }).click();
  await dialog.getByLabel("Join with").selectOption("people");
  await create();
  await expect(node(page, "materialized view Paid_joined")).toHaveAttribute("aria-pressed", "true");
  expect(
    await millrace.sql(`SELECT "user", name, price, people_price FROM "Paid_joined" ORDER BY ts`),
  ).toEqual([
    ["1", "first", "5", "0"],
    ["1", "first", "7", "0"],
  ]);

  await details(page).getByRole("button", { name: "Window" }).click();
  await dialog.getByLabel("Size", { exact: true }).fill("5");
  await dialog.getByRole("checkbox", { name: "user" }).check();
  await dialog.getByRole("button", { name: "Add a measure" }).click();
  await dialog.getByLabel("Aggregate").last().selectOption("sum of");
  await dialog.getByLabel("Column", { exact: true }).selectOption("price");
  await create();
  await expect(node(page, "materialized view Paid_joined_windows")).toHaveAttribute("aria-pressed", "true");
  await details(page).getByRole("button", { name: "Watch" }).click();
  await expect(cellsOf(page, "Live result")).toHaveText([
    "2025-01-01 10:00:00",
    "2025-01-01 10:05:00",
    "1",
    "2",
    "12",
  ]);
});
