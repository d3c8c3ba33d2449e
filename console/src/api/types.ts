// The JSON of the HTTP API, as docs/http.md describes it.

/** A value in PostgreSQL's text form. */
export type Value = string | null;
export type Row = Value[];
export type Parameter = Value | number | boolean;
export type Category = "number" | "time" | "boolean" | "text";

export interface Column {
  name: string;
  type: string;
  category: Category;
}

export interface SqlError {
  sqlstate?: string;
  message: string;
  detail?: string | null;
  hint?: string | null;
  position?: number | null;
}

export interface Notice extends SqlError {
  severity: string;
}

export interface Session {
  user: string;
  superuser: boolean;
  password_required: boolean;
  version: string;
}

export interface StatementResult {
  tag: string;
  columns?: Column[];
  rows?: Row[];
  truncated?: boolean;
  notices: Notice[];
  milliseconds: number;
}

export interface SqlResponse {
  results: StatementResult[];
  error: SqlError | null;
}

export type WidgetKind = "number" | "gauge" | "line" | "bar" | "table" | "map" | "input" | "form";
export type Options = Record<string, string | number | boolean | undefined>;

export interface Widget {
  name: string;
  kind: WidgetKind;
  options: Options;
  sql: string | null;
  type?: string;
  category?: Category;
  fields?: Column[];
  allowed?: boolean;
}

export interface Definition {
  name: string;
  options: Options;
  widgets: Widget[];
}

export interface DashboardSummary {
  name: string;
  title: string | null;
  description: string | null;
  owner: string;
  widgets: number;
  editable: boolean;
}

export interface LiveRows {
  columns: Column[];
  rows: Row[];
  truncated: boolean;
  warning: string | null;
  inserted?: number[];
  retracted?: Row[];
}

export type LiveResult = LiveRows | { error: SqlError };

export type StreamRequest =
  | { dashboard: string; inputs?: Record<string, Parameter> }
  | { definition: Definition; inputs?: Record<string, Parameter> }
  | { queries: Record<string, string> };
