import type { Column, Row, Value } from "../api/types";

const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;

/** One field. Text that a spreadsheet would run as a formula gets a leading apostrophe; NULL is empty. */
function field(value: Value, numeric = false): string {
  if (value === null) return "";
  if (numeric && NUMBER.test(value)) return value;
  const text = FORMULA.test(value) ? `'${value}` : value;
  // A spreadsheet may split at semicolons or tabs instead, and see a new cell in the middle of this one.
  const inert = text.replace(/([;\t\r\n])(?=[ "]*[=+\-@])/g, "$1'");
  return inert === "" || /[",;\s]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

/** Saves rows as `NAME.csv`. The byte-order mark tells spreadsheets that it is UTF-8. */
export function downloadCsv(name: string, columns: Column[], rows: Row[]): void {
  const lines = [
    columns.map((column) => field(column.name)),
    ...rows.map((row) => row.map((value, index) => field(value, columns[index]?.category === "number"))),
  ].map((fields) => fields.join(",") + "\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\uFEFF", ...lines], { type: "text/csv" }));
  link.download = `${name}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
