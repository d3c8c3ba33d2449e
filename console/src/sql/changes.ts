// Compares a live query's result with the one that was shown before it. The page does this itself, so that what
// changed during a pause or a lost connection is marked too.
import type { LiveRows, Row } from "../api/types";
import type { Line } from "./ResultGrid";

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

export function compare(before: LiveRows, after: LiveRows): Comparison {
  const [old, current] = [toLines(before.rows), toLines(after.rows)];
  const [oldKeys, currentKeys] = [old, current].map((lines) => new Set(lines.map(({ key }) => key))) as [
    Set<string>,
    Set<string>,
  ];
  const added = current.filter(({ key }) => !oldKeys.has(key));

  // A retraction and an insertion with one subject read best as one row whose cells changed.
  const subject = subjectIn(after);
  const unpaired = new Map(added.map((line) => [subject(line.row), line]));
  const successors = old.map((line) => {
    if (currentKeys.has(line.key)) return line.key;
    const successor = unpaired.get(subject(line.row));
    unpaired.delete(subject(line.row));
    if (successor) Object.assign(successor, { change: "updated", before: line.row });
    return successor?.key;
  });
  for (const line of added) line.change ??= "inserted";

  // A row that was only pushed past the end of a truncated result has not been retracted.
  const end = after.truncated ? successors.findLastIndex((key) => key !== undefined) + 1 : old.length;
  const goneBefore = new Map<string, Line[]>();
  let gone: Line[] = [];
  old.slice(0, end).forEach(({ key, row }, index) => {
    const successor = successors[index];
    if (successor === undefined) return void gone.push({ key: `-${key}`, row, change: "retracted" });
    goneBefore.set(successor, gone);
    gone = [];
  });

  return {
    lines: [...current.flatMap((line) => [...(goneBefore.get(line.key) ?? []), line]), ...gone],
    inserted: added.map(({ row }) => row),
    retracted: old.slice(0, end).flatMap(({ key, row }) => (currentKeys.has(key) ? [] : [row])),
  };
}
