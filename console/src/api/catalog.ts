import { identifier } from "../lib/quote";
import { query } from "./client";
import type { Category, Column } from "./types";

export type RelationKind = "table" | "source" | "view" | "materialized view";

/** Something that a query can read. */
export interface Relation {
  schema: string;
  /** Its name within the schema. */
  table: string;
  /** As the system relations spell it: unquoted, with the schema unless that is `public`. */
  name: string;
  /** As SQL, quoted where needed. */
  sql: string;
  kind: RelationKind;
  columns: Column[];
}

const KINDS: Record<string, RelationKind> = { r: "table", f: "source", v: "view", m: "materialized view" };

const COLUMNS = `
  SELECT n.nspname AS schema, c.relname AS relation, c.relkind::text AS kind, a.attname AS name,
         format_type(a.atttypid, a.atttypmod) AS type
  FROM pg_catalog.pg_class c
  JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
  WHERE c.relkind IN ('r', 'f', 'v', 'm') AND a.attnum > 0
    AND n.nspname NOT IN ('pg_catalog', 'information_schema')
  ORDER BY n.nspname <> 'public', n.nspname, c.relname, a.attnum`;

function categoryOf(type: string): Category {
  if (type.endsWith("[]")) return "text";
  if (/^(smallint|integer|bigint|real|double precision|numeric)/.test(type)) return "number";
  if (/^(date|timestamp)/.test(type)) return "time";
  return type === "boolean" ? "boolean" : "text";
}

/** Every relation with its columns, those of the schema `millrace` included. */
export async function loadCatalog(signal?: AbortSignal): Promise<Relation[]> {
  type Attribute = Record<"schema" | "relation" | "kind" | "name" | "type", string>;
  const attributes = await query<Attribute>(COLUMNS, { signal, maxRows: 100_000 });
  const relations: Relation[] = [];
  for (const { schema, relation: table, kind, name, type } of attributes) {
    let relation = relations.at(-1);
    if (relation?.schema !== schema || relation.table !== table) {
      const path = schema === "public" ? [table] : [schema, table];
      const sql = path.map(identifier).join(".");
      relation = { schema, table, name: path.join("."), sql, kind: KINDS[kind] ?? "table", columns: [] };
      relations.push(relation);
    }
    relation.columns.push({ name, type, category: categoryOf(type) });
  }
  return relations;
}
