// Helpers for tests that use the SQL page.
import type { Locator, Page } from "@playwright/test";

export const editorOf = (page: Page) => page.getByRole("textbox", { name: "SQL", exact: true });

export async function run(page: Page, sql: string, button: "Run" | "Run live" = "Run") {
  await editorOf(page).fill(sql);
  await page.getByRole("button", { name: button, exact: true }).click();
}

/** The cells of the rows that a result holds now. */
export function cellsOf(page: Page, table: "Result" | "Live result"): Locator {
  return page
    .getByRole("table", { name: table, exact: true })
    .locator("tbody tr:not(.retracted)")
    .getByRole("cell");
}

/** Notes each row that the page marks, since a mark may be gone before a slow machine looks for it. */
export async function watchMarks(page: Page): Promise<() => Promise<string[]>> {
  const marks = await page.evaluateHandle(() => {
    const seen = new Set<string>();
    new MutationObserver(() => {
      for (const row of document.querySelectorAll<HTMLTableRowElement>(
        "tr.inserted, tr.retracted, tr.updated",
      )) {
        const values = [...row.cells].slice(1, -1).map((cell) => cell.textContent);
        seen.add([row.className, ...values].join(" "));
      }
    }).observe(document.body, { subtree: true, childList: true, attributes: true });
    return seen;
  });
  return () => marks.evaluate((seen) => [...seen]);
}
