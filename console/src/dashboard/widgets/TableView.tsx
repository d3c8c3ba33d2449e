// Rows as a table, which is also how a keyboard or a screen reader gets at a chart's values.

import { ArrowDown, ArrowUp } from "lucide-react";
import { useState } from "react";
import type { Category, Column, Row } from "../../api/types";
import { formatCell } from "../format";
import { humanize, numberOption } from "../options";
import { isNumber, type ViewProps } from "./view";

interface Sorting {
  index: number;
  direction: "ascending" | "descending";
}

const collator = new Intl.Collator(undefined, { numeric: true });

const byText = (a: string, b: string) => Number(a > b) - Number(a < b);

/** Times come in UTC, so their text sorts as they do. The collator would put `.5` before `.25`. */
const COMPARISONS: Record<Category, (a: string, b: string) => number> = {
  number: (a, b) => Number(a) - Number(b),
  time: byText,
  boolean: byText,
  text: collator.compare,
};

/** NULLs come last in both directions. */
function sorted(rows: Row[], columns: Column[], { index, direction }: Sorting): Row[] {
  const compare = COMPARISONS[columns[index]?.category ?? "text"];
  const sign = direction === "ascending" ? 1 : -1;
  return rows.toSorted(({ [index]: a = null }, { [index]: b = null }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * compare(a, b);
  });
}

const WIDEST = 36;

/** Each column's width in characters. It only grows, so that columns hold still while rows change. */
function useWidths(columns: Column[], texts: Row[]): number[] {
  const [widest] = useState(() => new Map<string, number>());
  return columns.map(({ name }, index) => {
    const lengths = texts.map((row) => row[index]?.length ?? 0);
    const width = Math.min(Math.max(widest.get(name) ?? name.length, ...lengths), WIDEST);
    widest.set(name, width);
    return width;
  });
}

/** `keyIndex` is the column whose value a click on a row selects. */
export function TableView({ title, options, data, selection, keyIndex }: ViewProps & { keyIndex?: number }) {
  const { columns } = data;
  const [sorting, setSorting] = useState<Sorting>();
  const rows = sorting ? sorted(data.rows, columns, sorting) : data.rows;
  const decimals = numberOption(options, "decimals");
  const key =
    selection &&
    (keyIndex ??
      Math.max(
        0,
        columns.findIndex(({ name }) => name === selection.input),
      ));

  const cycle = (index: number) => {
    if (sorting?.index !== index) setSorting({ index, direction: "ascending" });
    else setSorting(sorting.direction === "ascending" ? { index, direction: "descending" } : undefined);
  };
  const texts = rows.map((row) =>
    columns.map((column, index) => {
      const value = row[index] ?? null;
      return value === null ? null : formatCell(value, column, decimals);
    }),
  );
  const widths = useWidths(columns, texts);

  return (
    <div className="widget-table" tabIndex={0} role="group" aria-label={`Rows of ${title}`}>
      <table>
        <thead>
          <tr>
            {columns.map((column, index) => {
              const direction = sorting?.index === index ? sorting.direction : undefined;
              return (
                <th
                  key={index}
                  className={isNumber(column) ? "numeric" : undefined}
                  aria-sort={direction}
                  style={{ width: `calc(${widths[index]}ch + 32px)` }}
                >
                  <button type="button" onClick={() => cycle(index)}>
                    {humanize(column.name)}
                    {direction && (direction === "ascending" ? <ArrowUp /> : <ArrowDown />)}
                  </button>
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, position) => {
            const keyValue = key === undefined ? null : (row[key] ?? null);
            const selected = keyValue !== null && keyValue === selection?.value;
            return (
              <tr
                key={position}
                className={keyValue === null ? undefined : selected ? "selectable selected" : "selectable"}
                onClick={keyValue === null ? undefined : () => selection?.toggle(keyValue)}
              >
                {columns.map((column, index) => {
                  const value = row[index] ?? null;
                  const text = texts[position]?.[index] ?? <span className="null">NULL</span>;
                  return (
                    <td
                      key={index}
                      className={isNumber(column) ? "numeric" : undefined}
                      title={value ?? undefined}
                    >
                      {index === key && value !== null ? (
                        <button type="button" aria-pressed={selected}>
                          {text}
                        </button>
                      ) : (
                        text
                      )}
                    </td>
                  );
                })}
              </tr>
            );
          })}
        </tbody>
      </table>
    </div>
  );
}
