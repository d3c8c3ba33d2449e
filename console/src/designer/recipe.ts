// The queries that can be built without writing SQL. Only their SQL is stored: a recipe is read back from it.

import type { Relation } from "../api/catalog";
import type { Column, WidgetKind } from "../api/types";
import { identifier } from "../lib/quote";

export const AGGREGATES = { sum: "total", avg: "average", min: "lowest", max: "highest" };
export type Aggregate = keyof typeof AGGREGATES;
export type Summary = { aggregate: "count" } | { aggregate: Aggregate; column: string };

export interface Recipe {
  relation: Relation;
  /** With a summary, these are what it is grouped by. */
  columns: string[];
  summary?: Summary;
  /** Each keeps the rows whose column equals an input, if that is set. */
  filters: { input: string; column: string }[];
  order?: { column: string; descending: boolean };
  limit?: number;
}

const summaryName = (summary: Summary) =>
  summary.aggregate === "count" ? "row_count" : `${AGGREGATES[summary.aggregate]}_${summary.column}`;

export function summaryAsSql(summary: Summary): string {
  return summary.aggregate === "count" ? "count(*)" : `${summary.aggregate}(${identifier(summary.column)})`;
}

export function summariesOf({ columns }: Relation): Summary[] {
  const numbers = columns.filter(({ category }) => category === "number");
  const aggregates = Object.keys(AGGREGATES) as Aggregate[];
  return [
    { aggregate: "count" },
    ...numbers.flatMap(({ name }) => aggregates.map((aggregate) => ({ aggregate, column: name }))),
  ];
}

export function outputsOf({ columns, summary }: Recipe): string[] {
  return summary ? [...columns, summaryName(summary)] : columns;
}

/** A name that can follow a colon. */
export function plainName(text: string): string {
  const words =
    text
      .normalize("NFD")
      .replace(/\p{M}/gu, "")
      .toLowerCase()
      .match(/[a-z0-9]+/g) ?? [];
  return words.join("_").replace(/^(?=\d)/, "_");
}

const filterAsSql = ({ input, column }: Recipe["filters"][number]) =>
  `(:${input} IS NULL OR ${identifier(column)} = :${input})`;

const LONGEST_LINE = 110;

/** One line, or a line for each clause, indented as it will stand in the dashboard's statement. */
function joined(clauses: string[]): string {
  const line = clauses.join(" ");
  return line.length <= LONGEST_LINE ? line : clauses.join("\n        ");
}

/** A name for the widget, from which its title follows. */
export function nameOf({ relation, columns, summary }: Recipe, kind: WidgetKind): string {
  if (kind === "input") return plainName(columns[0] ?? "");
  if (kind === "form") return plainName(`add to ${relation.table}`);
  const subject = summary && summary.aggregate !== "count" ? summaryName(summary) : relation.table;
  return plainName(summary && columns.length === 1 ? `${subject} by ${columns[0]}` : subject);
}

/** `inputs` are the dashboard's, whose names a form's fields must avoid. */
export function recipeAsSql(recipe: Recipe, kind: WidgetKind, inputs: string[]): string {
  const { relation, columns, summary, filters, order, limit } = recipe;
  const names = columns.map(identifier);
  if (kind === "form") {
    const taken = [...inputs];
    const fields = columns.map((column) => {
      let field = plainName(column) || "field";
      while (taken.includes(field)) field = `new_${field}`;
      taken.push(field);
      return `:${field}`;
    });
    return joined([`INSERT INTO ${relation.sql} (${names.join(", ")})`, `VALUES (${fields.join(", ")})`]);
  }
  const outputs = summary
    ? [...names, `${summaryAsSql(summary)} AS ${identifier(summaryName(summary))}`]
    : names;
  const clauses = [
    `SELECT ${kind === "input" ? "DISTINCT " : ""}${outputs.join(", ")}`,
    `FROM ${relation.sql}`,
    filters.length > 0 && `WHERE ${filters.map(filterAsSql).join(" AND ")}`,
    summary && names.length > 0 && `GROUP BY ${names.join(", ")}`,
    order && `ORDER BY ${identifier(order.column)}${order.descending ? " DESC" : ""}`,
    limit !== undefined && `LIMIT ${limit}`,
  ];
  return joined(clauses.filter((clause) => typeof clause === "string"));
}

const squeeze = (sql: string) => sql.trim().replace(/\s+/g, " ");
const INSERT = /^INSERT INTO (?<from>.+?) \((?<list>.+)\) VALUES /;
const SELECT =
  /^SELECT (?:DISTINCT )?(?<list>.+?) FROM (?<from>.+?)(?: WHERE (?<where>.+?))?(?: GROUP BY .+?)?(?: ORDER BY (?<order>.+?)(?<descending> DESC)?)?(?: LIMIT (?<limit>\d+))?$/;

/** The recipe that gives exactly this SQL, so that editing it cannot lose anything that a person wrote. */
export function recipeOf(
  sql: string,
  kind: WidgetKind,
  catalog: Relation[],
  inputs: string[],
): Recipe | undefined {
  const parts = (kind === "form" ? INSERT : SELECT).exec(squeeze(sql))?.groups;
  const relation = catalog.find((relation) => relation.sql === parts?.from);
  if (!parts?.list || !relation) return undefined;
  const items = parts.list.match(/(?:"[^"]*"|[^,"])+/g)?.map((item) => item.trim()) ?? [];
  const names = relation.columns.map(({ name }) => name);
  const recipe: Recipe = {
    relation,
    columns: items.flatMap((item) => names.filter((name) => identifier(name) === item)),
    summary: summariesOf(relation).find((summary) =>
      items.at(-1)?.startsWith(`${summaryAsSql(summary)} AS `),
    ),
    filters: inputs
      .flatMap((input) => names.map((column) => ({ input, column })))
      .filter((filter) => parts.where?.includes(filterAsSql(filter))),
    limit: parts.limit === undefined ? undefined : Number(parts.limit),
  };
  const column = outputsOf(recipe).find((name) => identifier(name) === parts.order);
  if (column !== undefined) recipe.order = { column, descending: parts.descending !== undefined };
  return squeeze(recipeAsSql(recipe, kind, inputs)) === squeeze(sql) ? recipe : undefined;
}

const NOT_AN_AMOUNT = /(^|_)(id|key|year|lat|latitude|lon|lng|longitude)$/i;

/** A first query that shows something sensible of a relation. */
export function suggest(relation: Relation, kind: WidgetKind, inputs: string[]): Recipe {
  const all = relation.columns.map(({ name }) => name);
  const first = (test: (column: Column) => boolean) => relation.columns.find(test)?.name;
  const time = first(({ category }) => category === "time");
  const text = first(({ category }) => category === "text") ?? all[0] ?? "";
  const amount = first(({ name, category }) => category === "number" && !NOT_AN_AMOUNT.test(name));
  const summary: Summary =
    amount === undefined ? { aggregate: "count" } : { aggregate: "sum", column: amount };
  const filters = inputs.filter((input) => all.includes(input)).map((input) => ({ input, column: input }));
  const base = { relation, filters };
  const descending = (column: string) => ({ column, descending: true });
  switch (kind) {
    case "number":
    case "gauge":
      return { ...base, columns: [], summary };
    case "line":
      return { ...base, columns: [time ?? text], summary, order: descending(time ?? text), limit: 500 };
    case "bar":
      return { ...base, columns: [text], summary, order: descending(summaryName(summary)), limit: 10 };
    case "table":
      return { ...base, columns: all, order: time === undefined ? undefined : descending(time), limit: 100 };
    case "map": {
      const coordinates = all.filter((name) => /^(lat|latitude|lon|lng|longitude)$/i.test(name));
      const country = first(({ name }) => /country/i.test(name)) ?? text;
      return { ...base, columns: coordinates.length === 2 ? coordinates : [country], summary };
    }
    case "input":
      return { relation, filters: [], columns: [text], order: { column: text, descending: false } };
    case "form":
      return { relation, filters: [], columns: all };
  }
}
