// Turns rows into the series of a line or bar chart.

import type { LiveRows, Options, Value } from "../../api/types";
import { formatCell, toNumber, toTime } from "../format";
import { humanize, listOption } from "../options";
import { chosenColumn, columnNamed, type Indexed, indexed, isNumber, needNumber } from "./view";

export type ChartKind = "line" | "bar";

/** More than this many cannot be told apart. */
const MAX_SERIES = 16;

export interface Series {
  name: string;
  /** One for each step. */
  values: (number | null)[];
}

export interface Plot {
  x: Indexed;
  /** Whether steps lie on a scale, by their `position`, or side by side. */
  continuous: boolean;
  steps: { value: Value; label: string; position: number }[];
  series: Series[];
  /** How many of the smallest series were left out. */
  omitted: number;
}

function xColumn(columns: Indexed[], options: Options, kind: ChartKind): Indexed {
  const taken = [...listOption(options, "y"), options.series];
  const free = columns.filter(({ name }) => !taken.includes(name));

  return (
    chosenColumn(columns, options, "x") ??
    free.find((column) => (kind === "line" ? column.category === "time" : !isNumber(column))) ??
    free[0] ??
    columns[0] ??
    needNumber()
  );
}

const labelOf = (value: Value, column: Indexed) => (value === null ? "NULL" : formatCell(value, column));
const magnitude = ({ values }: Series) =>
  values.reduce<number>((sum, value) => sum + Math.abs(value ?? 0), 0);

export function chartColumns({ columns: plain, rows }: LiveRows, options: Options, kind: ChartKind) {
  const columns = indexed(plain);
  const x = xColumn(columns, options, kind);
  const xValues = [...new Set(rows.map((row) => row[x.index] ?? null))];
  const others = columns.filter((column) => column !== x);
  const split =
    chosenColumn(columns, options, "series") ??
    (xValues.length < rows.length ? others.find(({ category }) => /text|boolean/.test(category)) : undefined);
  // A column's own name may hold a comma.
  const whole = columns.find(({ name }) => name === options.y);
  const named = whole
    ? [whole]
    : [...new Set(listOption(options, "y"))].map((name) => columnNamed(columns, name));
  const ys = named.length > 0 ? named : others.filter((column) => isNumber(column) && column !== split);
  if (ys.length === 0) needNumber();
  return { x, xValues, split, ys };
}

/** Rows with the same `x` and series add up. */
export function plotOf(data: LiveRows, options: Options, kind: ChartKind): Plot {
  const { x, xValues, split, ys } = chartColumns(data, options, kind);

  const continuous = kind === "line" && (x.category === "time" || isNumber(x));
  const ordered = continuous || x.category === "time";
  const steps = xValues.flatMap((value, index) => {
    const position = !ordered ? index : isNumber(x) ? toNumber(value) : toTime(value);
    if (position === null && continuous) return [];
    return { value, label: labelOf(value, x), position: position ?? Number.MAX_VALUE };
  });
  steps.sort((a, b) => a.position - b.position);
  const stepOf = new Map(steps.map(({ value }, index) => [value, index]));

  // Names cannot be the keys: `sum(a), sum(b)` have one name, and two values may round to one label.
  const byKey = new Map<string, Series>();
  const taken = new Set<string>();
  const start = (label: string): Series => {
    let name = label;
    for (let turn = 2; taken.has(name); turn++) name = `${label} (${turn})`;
    taken.add(name);
    return { name, values: steps.map(() => null) };
  };
  for (const row of data.rows) {
    const step = stepOf.get(row[x.index] ?? null);
    if (step === undefined) continue;
    for (const y of ys) {
      const group = split && labelOf(row[split.index] ?? null, split);
      const name = group === undefined ? humanize(y.name) : ys.length > 1 ? `${group}: ${y.name}` : group;
      const key = JSON.stringify([split && row[split.index], y.index]);
      const series = byKey.get(key) ?? start(name);
      byKey.set(key, series);
      const value = toNumber(row[y.index]);
      if (value !== null) series.values[step] = (series.values[step] ?? 0) + value;
    }
  }

  const all = [...byKey.values()];
  const series = all.length > MAX_SERIES ? all.toSorted((a, b) => magnitude(b) - magnitude(a)) : all;
  const shown = series.slice(0, MAX_SERIES);
  if (split) shown.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  return { x, continuous, steps, series: shown, omitted: all.length - shown.length };
}
