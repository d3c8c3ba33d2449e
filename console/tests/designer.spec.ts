import type { Locator, Page } from "@playwright/test";
import { boxOf, cells, figure, SALES, widget } from "./boards";
import { expect, test } from "./harness";

const settings = (page: Page) => page.getByRole("complementary", { name: "Settings" });
const grip = (page: Page, title: string) => page.getByRole("button", { name: `Arrange ${title}` });
const changes = (page: Page) => page.getByRole("status", { name: "Changes" });

async function addWidget(page: Page, kind: string, title: string) {
  await page.getByRole("group", { name: "Add a widget" }).getByRole("button", { name: kind }).click();
  await settings(page).getByLabel("Title").fill(title);
}

async function drag(page: Page, handle: Locator, right: number, down: number) {
  await handle.hover();
  const { x, y, width, height } = await boxOf(handle);
  await page.mouse.down();
  await page.mouse.move(x + width / 2 + right, y + height / 2 + down, { steps: 6 });
  await page.mouse.up();
}

async function save(page: Page) {
  const ran = page.waitForResponse(
    (response) => response.request().method() === "POST" && response.url().endsWith("/api/dashboards"),
  );
  await page.getByRole("button", { name: "Save" }).click();
  await ran;
  await expect(page.getByRole("button", { name: "Save" })).toBeEnabled();
}

test("a dashboard is built with a live preview, arranged and saved", async ({ page, millrace }) => {
  await millrace.sql(SALES);
  await page.goto("/dashboards");
  await page.getByRole("link", { name: "New dashboard" }).click();
  const panel = settings(page);
  await panel.getByLabel("Title").fill("My shop");

  await addWidget(page, "Number", "Revenue");
  await panel.getByLabel("Table or view").selectOption("sales");
  await panel.getByLabel("Unit").fill("€");
  await expect(figure(page, "Revenue")).toHaveText("70");
  await millrace.sql("UPDATE sales SET amount = 15 WHERE id = 1");
  await expect(figure(page, "Revenue")).toHaveText("75");

  await addWidget(page, "Table", "Orders");
  await panel.getByLabel("Table or view").selectOption("sales");
  for (const column of ["id", "day", "country"])
    await panel.getByRole("checkbox", { name: column }).uncheck();
  await panel.getByLabel("Sort by").selectOption("↓ amount");
  await panel.getByLabel("Row limit").fill("2");
  await expect
    .poll(() => cells(widget(page, "Orders")))
    .toEqual([
      ["coffee", "40"],
      ["coffee", "20"],
    ]);

  // A column is a twelfth of the grid, and a row 80 pixels.
  const column = ((await boxOf(page.locator(".canvas"))).width + 16) / 12;
  await drag(page, grip(page, "Orders"), -4 * column, 0);
  await drag(page, page.locator(".cell.selected .react-resizable-handle"), -column, -80);
  await grip(page, "Revenue").press("ArrowRight");
  await grip(page, "Revenue").press("Shift+ArrowUp");

  await addWidget(page, "Input", "Product");

  await grip(page, "Revenue").click();
  await panel.getByLabel("Product filters").selectOption("product");
  await grip(page, "Product").click();
  await panel.getByLabel("Name").fill("item");
  await panel.getByLabel("Name").press("Enter");
  await save(page);
  await expect(changes(page)).toHaveText("Saved");
  await expect(page).toHaveURL("/design/my_shop");

  const statement = String(await millrace.sql("SHOW CREATE DASHBOARD my_shop"));
  expect(statement).toContain(
    "revenue NUMBER WITH (title = 'Revenue', unit = '€', left = 1, top = 5, width = 4, height = 4)",
  );
  expect(statement).toContain("title = 'Orders', left = 0, top = 1, width = 7, height = 4");
  await page.getByRole("link", { name: "Open" }).click();
  await page.getByRole("textbox", { name: "Product" }).fill("tea");
  await expect(figure(page, "Revenue")).toHaveText("15");
  await expect(page).toHaveURL("/d/my_shop?item=tea");
});

test("opening and saving loses nothing, and the statement can be edited", async ({ page, millrace }) => {
  await millrace.sql(`${SALES}
    CREATE SCHEMA "Ops";
    CREATE DASHBOARD "Ops"."Shop floor" WITH (title = 'It''s ours', description = 'All of it') (
      since INPUT date WITH (default = '2024-05-01'),
      "Daily sales" LINE WITH (x = 'day', y = 'low, high', area = false, min = -0.5, width = 8)
        AS (SELECT day, min(amount) AS low, -- the smallest order
                   max(amount) AS high FROM sales WHERE day >= :since GROUP BY day),
      revenue GAUGE WITH (warn = 50, alert = 90, decimals = 0) AS (select SUM(amount) from sales),
      refund FORM WITH (submit = 'Refund') AS (DELETE FROM sales WHERE id = :id))`);
  const stored = async () =>
    JSON.stringify((await (await page.request.get("/api/dashboards/Ops.Shop floor")).json()).definition);
  const [, statement = ""] = (await millrace.sql(`SHOW CREATE DASHBOARD "Ops"."Shop floor"`))
    .flat()
    .map(String);
  const before = await stored();
  await page.goto("/dashboards");
  await page.getByRole("link", { name: "Edit Ops.Shop floor" }).click();
  for (const title of ["Since", "Daily sales", "Refund", "Revenue"]) await grip(page, title).click();
  await save(page);
  await expect(page.getByRole("alert")).toHaveCount(0);
  expect(await stored()).toBe(before);

  await page.getByRole("button", { name: "Statement" }).click();
  const dialog = page.getByRole("dialog");
  const rewrite = async (text: string) => {
    await dialog.getByRole("textbox").press("ControlOrMeta+a");
    await page.keyboard.press("Backspace");
    await page.keyboard.insertText(text);
  };
  await expect(dialog.getByRole("textbox")).toContainText("-- the smallest order");
  await rewrite(statement.replace("warn = 50", "colour = 50"));
  await dialog.getByRole("button", { name: "Apply" }).click();
  await expect(dialog.getByRole("alert")).toContainText('unrecognized option "colour"');
  await rewrite(statement.replace("warn = 50", "warn = 60"));
  await dialog.getByRole("button", { name: "Apply" }).click();
  await expect(settings(page).getByLabel("Warn at")).toHaveValue("60");
  await save(page);
  expect(await stored()).toBe(before.replace('"warn":50', '"warn":60'));
});

test("mistakes show in place, and no work is lost without a question", async ({ page, millrace }) => {
  const shop = "DASHBOARD shop (orders NUMBER AS (SELECT count(*) FROM sales))";
  await millrace.sql(`${SALES} CREATE ${shop}`);
  await page.goto("/design/shop");
  await addWidget(page, "Number", "Best");
  await settings(page).getByRole("button", { name: "SQL" }).click();
  const query = settings(page).getByRole("textbox", { name: "Query" });
  await query.fill("SELECT max(price) FROM sales");
  await expect(widget(page, "Best").getByRole("alert")).toContainText('column "price" does not exist');
  await expect(figure(page, "Orders")).toHaveText("3");
  await query.fill("SELECT max(product) FROM sales");
  await expect(figure(page, "Best")).toHaveText("tea");
  await settings(page).getByLabel("Warn at").pressSequentially("-0.05");
  await expect(settings(page).getByLabel("Warn at")).toHaveValue("-0.05");
  await settings(page).getByLabel("Show as").selectOption("gauge");
  await expect(widget(page, "Best").getByRole("alert")).toContainText("no column of numbers");
  await page.getByRole("button", { name: "Undo" }).click();
  await expect(figure(page, "Best")).toHaveText("tea");

  await addWidget(page, "Form", "Refund");
  await settings(page).getByRole("button", { name: "SQL" }).click();
  await query.fill("DELETE FROM sale WHERE id = :id");
  await expect(widget(page, "Refund").getByRole("alert")).toContainText("42P01");
  await query.fill("DELETE FROM sales WHERE id = :id");
  await expect(widget(page, "Refund").getByLabel("Id")).toBeVisible();

  const questions: string[] = [];
  page.on("dialog", (dialog) => void (questions.push(dialog.message()), dialog.dismiss()));
  await page.getByRole("link", { name: "Open" }).click();
  await expect.poll(() => questions.join()).toContain("without saving");
  await expect(page).toHaveURL("/design/shop");

  await millrace.sql(`CREATE OR REPLACE ${shop.replace("orders", "theirs")}`);
  await page.getByRole("button", { name: "Save" }).click();
  await expect.poll(() => questions.join()).toContain("changed elsewhere");
  await expect(changes(page)).toHaveText("Unsaved changes");
  expect(String(await millrace.sql("SHOW CREATE DASHBOARD shop"))).toContain("theirs");
});

test("a dashboard starts from a relation, and is deleted from the list", async ({ page, millrace }) => {
  await millrace.sql(SALES);
  await page.goto("/design?relation=sales");
  await expect(widget(page, "Summary").getByRole("img")).toHaveAccessibleName(/2 points/);
  await save(page);
  await page.getByRole("link", { name: "Dashboards" }).click();
  await page.getByRole("button", { name: "Delete sales_overview" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("heading", { name: "No dashboards yet" })).toBeVisible();
});
