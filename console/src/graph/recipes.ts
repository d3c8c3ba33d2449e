// What the form for a new view collects, and the SQL that it means. Names are quoted and values are literals.
import type { Relation } from "../api/catalog";
import type { Column } from "../api/types";
import { identifier, literal } from "../lib/quote";

export interface Condition {
  column: string;
  test: keyof typeof TESTS;
  value: string;
}

export interface Filter {
  kind: "filter";
  match: "AND" | "OR";
  conditions: Condition[];
}

export interface Join {
  kind: "join";
  other?: Relation;
  type: "JOIN" | "LEFT JOIN" | "FULL JOIN";
  keys: { left: string; right: string }[];
  /** Whether a row meets the other side once, when it arrives. A full join cannot. */
  lookup: boolean;
}

export interface Span {
  amount: string;
  unit: (typeof UNITS)[number];
}

export interface Measure {
  aggregate: keyof typeof AGGREGATES;
  column: string;
}

export interface Window {
  kind: "window";
  shape: "TUMBLE" | "HOP" | "SESSION";
  time: string;
  /** A session's gap, or any other window's size. */
  size: Span;
  slide: Span;
  groups: string[];
  measures: Measure[];
  final: boolean;
}

export type Recipe = Filter | Join | Window;

export const UNITS = ["second", "minute", "hour", "day"] as const;

const NUMBER = /^-?\d+(\.\d+)?$/;

type Test = (column: Column, value: string) => string;

const comparison =
  (operator: string): Test =>
  ({ name, category }, value) =>
    `${identifier(name)} ${operator} ${category === "number" && NUMBER.test(value) ? value : literal(value)}`;

const pattern =
  (before: string, after: string): Test =>
  ({ name, type }, value) => {
    const text = /^(text|character varying)[^[]*$/.test(type)
      ? identifier(name)
      : `${identifier(name)}::text`;
    return `${text} LIKE ${literal(before + value.replace(/[\\%_]/g, "\\$&") + after)}`;
  };

export const TESTS = {
  is: comparison("="),
  "is not": comparison("<>"),
  "is more than": comparison(">"),
  "is at least": comparison(">="),
  "is less than": comparison("<"),
  "is at most": comparison("<="),
  contains: pattern("%", "%"),
  "starts with": pattern("", "%"),
  "ends with": pattern("%", ""),
  "is NULL": ({ name }) => `${identifier(name)} IS NULL`,
  "is not NULL": ({ name }) => `${identifier(name)} IS NOT NULL`,
} satisfies Record<string, Test>;

export const takesValue = ({ test }: Condition) => !test.endsWith("NULL");

export const AGGREGATES = {
  "count of rows": { prefix: "count", call: () => "count(*)" },
  "count of distinct": { prefix: "distinct", call: (column: string) => `count(DISTINCT ${column})` },
  "sum of": { prefix: "sum", call: (column: string) => `sum(${column})` },
  "average of": { prefix: "avg", call: (column: string) => `avg(${column})` },
  "least of": { prefix: "min", call: (column: string) => `min(${column})` },
  "greatest of": { prefix: "max", call: (column: string) => `max(${column})` },
};

export const timeColumns = ({ columns }: Relation) =>
  columns.filter(({ type }) => /^timestamp[^[]*$/.test(type));

/** The columns that an aggregate can take. */
export function operandsOf(aggregate: Measure["aggregate"], { columns }: Relation): Column[] {
  if (aggregate === "count of rows") return [];
  const arithmetic = aggregate === "sum of" || aggregate === "average of";
  return arithmetic ? columns.filter(({ category }) => category === "number") : columns;
}

export function firstCondition(input: Relation): Condition {
  return { column: input.columns[0]?.name ?? "", test: "is", value: "" };
}

/** A likely pair of columns to join on: one name, or else one type. */
export function likelyKey(left: Relation, right: Relation): Join["keys"][number] {
  const pairs = left.columns.flatMap((a) => right.columns.map((b) => ({ a, b })));
  const pair =
    pairs.find(({ a, b }) => a.name === b.name && a.category === b.category && a.category !== "time") ??
    pairs.find(({ a, b }) => a.type === b.type) ??
    pairs[0];
  return { left: pair?.a.name ?? "", right: pair?.b.name ?? "" };
}

export function blankRecipe(kind: Recipe["kind"], input: Relation): Recipe {
  if (kind === "filter") return { kind, match: "AND", conditions: [firstCondition(input)] };
  if (kind === "join") return { kind, type: "JOIN", keys: [], lookup: false };
  return {
    kind,
    shape: "TUMBLE",
    time: timeColumns(input)[0]?.name ?? "",
    size: { amount: "1", unit: "minute" },
    slide: { amount: "10", unit: "second" },
    groups: [],
    measures: [{ aggregate: "count of rows", column: "" }],
    final: false,
  };
}

/** `wanted`, or that with a number after it, so that it is new to `taken`. It is added there. */
export function unusedName(wanted: string, taken: Set<string>): string {
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${wanted}_${number}`;
  taken.add(name);
  return name;
}

function filterQuery({ match, conditions }: Filter, input: Relation): string {
  const tests = conditions.flatMap(({ column: name, test, value }) => {
    const column = input.columns.find((column) => column.name === name);
    return column ? TESTS[test](column, value) : [];
  });
  return `SELECT *\nFROM ${input.sql}\nWHERE ${tests.join(`\n  ${match} `)}`;
}

function joinQuery({ other, type, keys, lookup }: Join, input: Relation): string | undefined {
  if (!other) return undefined;
  const taken = new Set(input.columns.map(({ name }) => name));
  // An inner join's keys are equal on both sides, so one of each is enough.
  const repeated =
    type === "JOIN" ? keys.filter(({ left, right }) => left === right).map(({ right }) => right) : [];
  const added = other.columns
    .filter(({ name }) => !repeated.includes(name))
    .map(({ name }) => {
      const alias = unusedName(taken.has(name) ? `${other.table}_${name}` : name, taken);
      return `b.${identifier(name)}${alias === name ? "" : ` AS ${identifier(alias)}`}`;
    });
  const equalities = keys.map(({ left, right }) => `a.${identifier(left)} = b.${identifier(right)}`);
  const version = lookup && type !== "FULL JOIN" ? " FOR SYSTEM_TIME AS OF proctime()" : "";
  return [
    `SELECT ${["a.*", ...added].join(", ")}`,
    `FROM ${input.sql} AS a`,
    `${type} ${other.sql}${version} AS b\n  ON ${equalities.join(" AND ")}`,
  ].join("\n");
}

function windowQuery({ shape, time, size, slide, groups, measures, final }: Window, input: Relation) {
  if (time === "") return undefined;
  const interval = ({ amount, unit }: Span) =>
    `INTERVAL ${literal(`${amount} ${unit}${amount === "1" ? "" : "s"}`)}`;
  const grouped = groups.map(identifier);
  const partition = shape === "SESSION" && groups.length > 0 ? ` PARTITION BY ${grouped.join(", ")}` : "";
  const spans = (shape === "HOP" ? [slide, size] : [size]).map(interval);
  const keys = ["window_start", "window_end", ...grouped];
  const taken = new Set(["window_start", "window_end", ...groups]);
  const results = measures.map(({ aggregate, column }) => {
    const { prefix, call } = AGGREGATES[aggregate];
    const alias = unusedName(column === "" ? prefix : `${prefix}_${column}`, taken);
    return `${call(identifier(column))} AS ${identifier(alias)}`;
  });
  return [
    `SELECT ${keys.join(", ")},\n       ${results.join(",\n       ")}`,
    `FROM ${shape}(${input.sql}${partition}, ${identifier(time)}, ${spans.join(", ")})`,
    `GROUP BY ${keys.join(", ")}`,
    ...(final ? ["EMIT AFTER WATERMARK"] : []),
  ].join("\n");
}

/** The recipe's query, or nothing while a choice is still to be made. */
export function toQuery(recipe: Recipe, input: Relation): string | undefined {
  if (recipe.kind === "filter") return filterQuery(recipe, input);
  return recipe.kind === "join" ? joinQuery(recipe, input) : windowQuery(recipe, input);
}
