import type { Locator } from "@playwright/test";
import { cells, connection, figure, widget } from "./boards";
import { expect, test } from "./harness";

test.use({ serverOptions: { command: ["demo", "--rate", "200"] } });

// The port opens before the example has loaded.
test.beforeEach(({ millrace }) => expect(() => millrace.sql("SHOW CREATE DASHBOARD dns")).toPass());

const pixels = (chart: Locator) => chart.evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());

async function expectToChange(read: () => Promise<unknown>) {
  const before = await read();
  await expect.poll(read).not.toEqual(before);
}

test("the demo's gauge, chart, table and map update, over one stream", async ({ page }) => {
  let streams = 0;
  page.on("request", (request) => (streams += Number(request.url().endsWith("/api/stream"))));
  await page.goto("/d/dns");
  await expect(connection(page)).toHaveText("Live");

  const gauge = page.getByRole("meter");
  const chart = widget(page, "Queries by outcome").getByRole("img");
  const table = widget(page, "A sample of the latest queries");
  const country = page.locator('.mark[data-place="US"]');
  await expect(country).toBeVisible();
  await expect(chart).toBeVisible();
  await expect(table.getByRole("cell").first()).toBeVisible();

  await expectToChange(() => gauge.getAttribute("aria-valuenow"));
  await expectToChange(() => pixels(chart));
  await expectToChange(() => cells(table));
  await expectToChange(() => country.getAttribute("aria-label"));
  expect(streams).toBe(1);
  await expect(page.getByRole("alert")).toHaveCount(0);
});

test("blocking a domain changes the other widgets", async ({ page, millrace }) => {
  await page.goto("/d/dns");
  const domains = widget(page, "Top allowed domains");
  await domains.getByRole("button", { name: "Show as a table" }).click();
  await expect(domains.getByRole("cell").first()).toBeVisible();

  // With the traffic stopped and nothing blocked, only the form can move the gauge.
  await millrace.sql("ALTER SOURCE dns_queries PAUSE; DELETE FROM blacklist");
  await expect(figure(page, "Blocked")).toHaveText("0.0");
  const names = async () => (await cells(domains)).map(([domain]) => domain);
  const [busiest = ""] = await names();

  const block = widget(page, "Block a domain");
  await block.getByLabel("Domain").fill(`www.${busiest}`);
  await block.getByRole("button", { name: "Block" }).click();
  await expect(block.getByRole("status")).toHaveText("Added 1 row");
  await expect(widget(page, "Blacklist").getByRole("cell").first()).toHaveText(busiest);
  await expect.poll(names).not.toContain(busiest);
  await expect(figure(page, "Blocked")).toHaveText(/[1-9]/);
});
