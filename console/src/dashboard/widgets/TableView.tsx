// Rows as a table, which is also how a keyboard or a screen reader gets at a chart's values.

import { ArrowDown, ArrowUp } from "lucide-react";
import { useState } from "react";
import type { Column, Row, Value } from "../../api/types";
import { formatCell } from "../format";
import { humanize, numberOption } from "../options";
import { isNumber, type ViewProps } from "./view";

interface Sorting {
  index: number;
  direction: "ascending" | "descending";
}

const collator = new Intl.Collator(undefined, { numeric: true });

/** NULLs come last in both directions. */
function sorted(rows: Row[], columns: Column[], { index, direction }: Sorting): Row[] {
  const numeric = columns[index]?.category === "number";
  const sign = direction === "ascending" ? 1 : -1;
  return rows.toSorted(({ [index]: a = null }, { [index]: b = null }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (numeric ? Number(a) - Number(b) : collator.compare(a, b));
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
  const show = (value: Value, column: Column) =>
    value === null ? <span className="null">NULL</span> : formatCell(value, column, decimals);

  return (
    <div className="widget-table" tabIndex={0} role="group" aria-label={`Rows of ${title}`}>
      <table>
        <thead>
          <tr>
            {columns.map((column, index) => {
              const direction = sorting?.index === index ? sorting.direction : undefined;
              return (
                <th key={index} className={isNumber(column) ? "numeric" : undefined} aria-sort={direction}>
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
                  return (
                    <td
                      key={index}
                      className={isNumber(column) ? "numeric" : undefined}
                      title={value ?? undefined}
                    >
                      {index === key && value !== null ? (
                        <button type="button" aria-pressed={selected}>
                          {show(value, column)}
                        </button>
                      ) : (
                        show(value, column)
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
