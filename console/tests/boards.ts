// What the tests of dashboards and of the designer share.
import type { Locator, Page } from "@playwright/test";

export const SALES = `
  CREATE TABLE sales (id int PRIMARY KEY, day date, country text, product text, amount int);
  INSERT INTO sales VALUES
    (1, '2024-05-01', 'FR', 'tea', 10), (2, '2024-05-02', 'FR', 'coffee', 20), (3, '2024-05-02', 'BR', 'coffee', 40);`;

export const widget = (page: Page, title: string) => page.getByRole("region", { name: title, exact: true });
export const figure = (page: Page, title: string) => widget(page, title).locator(".figure-value");
export const connection = (page: Page) => page.getByRole("status", { name: "Connection" });

/** The texts of a table's cells, row by row, as of one moment. */
export function cells(table: Locator): Promise<string[][]> {
  return table
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent)));
}

export async function boxOf(element: Locator) {
  const box = await element.boundingBox();
  if (!box) throw new Error(`${element.toString()} is not visible`);
  return box;
}
