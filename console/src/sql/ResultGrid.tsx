import { memo, type UIEvent, useState } from "react";
import type { Column, Row, Value } from "../api/types";
import { Dialog } from "../ui";
import "../ui/table.css";

/** A row as shown. A live result marks what has just happened to it. */
export interface Line {
  key: string;
  row: Row;
  change?: "inserted" | "retracted" | "updated";
  /** The row that an update replaced. */
  before?: Row;
  /** When it changed, by `performance.now()`. */
  at?: number;
}

const ROWS_AT_A_TIME = 100;
const CELL_CHARACTERS = 400;
const SIGNS = { inserted: "+", retracted: "−" };

function Text({ value, limit }: { value: Value; limit?: number }) {
  return value === null ? <span className="null">NULL</span> : value.slice(0, limit);
}

interface RowProps {
  line: Line;
  number: number;
  columns: Column[];
  onOpen: (row: Row) => void;
}

const GridRow = memo(function GridRow({ line: { row, change, before }, number, columns, onOpen }: RowProps) {
  return (
    <tr className={change}>
      <th scope="row">
        <button
          aria-label={change === "retracted" ? "Retracted row" : `Row ${number}`}
          onClick={() => onOpen(row)}
        >
          {change === "inserted" || change === "retracted" ? SIGNS[change] : number}
        </button>
      </th>
      {row.map((value, index) => (
        <td key={index} className={columns[index]?.category}>
          <span className={before && before[index] !== value ? "changed" : undefined}>
            <Text value={value} limit={columns.length > 1 ? CELL_CHARACTERS : undefined} />
          </span>
        </td>
      ))}
      <td aria-hidden className="filler" />
    </tr>
  );
});

/** Rows under their columns. More are drawn as the user scrolls, and a row's number opens it in full. */
export function ResultGrid({ label, columns, lines }: { label: string; columns: Column[]; lines: Line[] }) {
  const [drawn, setDrawn] = useState(ROWS_AT_A_TIME);
  const [opened, setOpened] = useState<Row>();
  const drawMore = ({ currentTarget: box }: UIEvent) => {
    const nearEnd = box.scrollTop + 2 * box.clientHeight > box.scrollHeight;
    if (nearEnd && drawn < lines.length) setDrawn(drawn + ROWS_AT_A_TIME);
  };
  let number = 0;
  return (
    <div className="table-scroll" tabIndex={0} onScroll={drawMore}>
      <table
        className={`data-table result-grid ${columns.length === 1 ? "one-column" : ""}`}
        aria-label={label}
      >
        <thead>
          <tr>
            <th aria-label="Row" />
            {columns.map(({ name, type, category }, index) => (
              <th key={index} scope="col" className={category}>
                {name}
                <small>{type.replace(" without time zone", "").replace(" with time zone", "tz")}</small>
              </th>
            ))}
            <th aria-hidden className="filler" />
          </tr>
        </thead>
        <tbody>
          {lines.slice(0, drawn).map((line) => {
            if (line.change !== "retracted") number += 1;
            return (
              <GridRow key={line.key} line={line} number={number} columns={columns} onOpen={setOpened} />
            );
          })}
        </tbody>
      </table>
      {lines.length === 0 && <p className="no-rows">No rows</p>}
      {opened && (
        <Dialog title="Row" onClose={() => setOpened(undefined)} wide>
          <dl className="row-detail">
            {opened.map((value, index) => (
              <div key={index}>
                <dt>{columns[index]?.name}</dt>
                <dd>
                  <Text value={value} />
                </dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </div>
  );
}
