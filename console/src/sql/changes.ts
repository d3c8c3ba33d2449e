// Compares a live query's result with the one that was shown before it. The page does this itself, so that what
// changed during a pause or a lost connection is marked too.
import type { LiveRows, Row } from "../api/types";
import type { Line } from "./ResultGrid";

/** With more retracted rows than this in sight, they leave at the next update. */
const LINGERING_ROWS = 8;

export interface Comparison {
  /** The new rows in order, with the retracted ones where they used to be. */
  lines: Line[];
  inserted: Row[];
  retracted: Row[];
}

/** Keys each row by its values, and duplicates also by their turn. */
export function toLines(rows: Row[]): Line[] {
  const seen = new Map<string, number>();
  return rows.map((row) => {
    const text = JSON.stringify(row);
    const turn = seen.get(text) ?? 0;
    seen.set(text, turn + 1);
    return { key: turn + text, row };
  });
}

/** What a row is about, at a guess: its values other than numbers, or else its first. */
function subjectIn({ columns, rows }: LiveRows): (row: Row) => string {
  const labels = columns.flatMap(({ category }, index) => (category === "number" ? [] : index));
  const identifying = labels.length > 0 && labels.length < columns.length ? labels : [0];
  const isTotal = rows.length === 1 && labels.length === 0;
  return (row) => (isTotal ? "" : JSON.stringify(identifying.map((index) => row[index])));
}

/** `lines` without the marks that were made before `time`. */
export function settle(lines: Line[], time: number): Line[] {
  return lines.flatMap((line) => {
    if (line.at === undefined || line.at > time) return line;
    return line.change === "retracted" ? [] : { key: line.key, row: line.row };
  });
}

export function compare(shown: Line[], result: LiveRows, at: number): Comparison {
  const old = new Map(shown.filter(({ change }) => change !== "retracted").map((line) => [line.key, line]));
  const current = toLines(result.rows).map((line) => old.get(line.key) ?? line);
  const staying = new Set(current);
  const added = current.filter(({ key }) => !old.has(key));
  for (const line of added) Object.assign(line, { change: "inserted", at });

  // A retraction and an insertion with one subject read best as one row whose cells changed.
  const subject = subjectIn(result);
  const unpaired = new Map(added.map((line) => [subject(line.row), line]));
  const successors = shown.map((line) => {
    if (staying.has(line)) return line;
    const successor = line.change === "retracted" ? undefined : unpaired.get(subject(line.row));
    if (!successor) return undefined;
    unpaired.delete(subject(line.row));
    return Object.assign(successor, { change: "updated", before: line.row });
  });

  // A row that was only pushed past the end of a truncated result has not been retracted.
  const end = result.truncated ? successors.findLastIndex(Boolean) + 1 : shown.length;
  const crowded = shown.length - old.size > LINGERING_ROWS;
  const goneBefore = new Map<Line, Line[]>();
  const retracted: Row[] = [];
  let gone: Line[] = [];
  shown.slice(0, end).forEach((line, index) => {
    const successor = successors[index];
    if (line.change === "retracted") return void (crowded || gone.push(line));
    if (successor !== line) retracted.push(line.row);
    if (!successor)
      return void gone.push({ key: `${at}-${line.key}`, row: line.row, change: "retracted", at });
    goneBefore.set(successor, gone);
    gone = [];
  });

  const lines = [...current.flatMap((line) => [...(goneBefore.get(line) ?? []), line]), ...gone];
  return { lines, inserted: added.map(({ row }) => row), retracted };
}
