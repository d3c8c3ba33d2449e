// The dashboard routes of the HTTP API, and the addresses of the pages.

import { request } from "../api/client";
import type { DashboardSummary, Definition, Notice, Value } from "../api/types";
import { identifier } from "../lib/quote";

export type Inputs = Record<string, Value>;

export interface StoredDashboard {
  definition: Definition;
  editable: boolean;
  shared_with?: string[];
  revision: string | null;
}

export interface Statement {
  definition: Definition;
  sql: string;
}

export interface Submitted {
  tag: string;
  notices: Notice[];
}

export const pagePath = (name: string) => `/d/${encodeURIComponent(name)}`;
export const designerPath = (name: string) => `/design/${encodeURIComponent(name)}`;
const route = (name: string) => `/api/dashboards/${encodeURIComponent(name)}`;

/** A dashboard's name as SQL. Whatever precedes its first dot is the schema. */
export function nameAsSql(name: string): string {
  const dot = name.indexOf(".");
  return (dot < 0 ? [name] : [name.slice(0, dot), name.slice(dot + 1)]).map(identifier).join(".");
}

export function listDashboards(signal: AbortSignal): Promise<DashboardSummary[]> {
  return request("/api/dashboards", undefined, signal);
}

export function loadDashboard(name: string, signal?: AbortSignal): Promise<StoredDashboard> {
  return request(route(name), undefined, signal);
}

/** Gives the new revision. With `revision`, it fails rather than replace any other. */
export async function saveDashboard(definition: Definition, replace: boolean, revision?: string) {
  return (await request<{ revision: string }>("/api/dashboards", { definition, replace, revision })).revision;
}

export function submitForm(name: string, form: string, values: Inputs, inputs: Inputs): Promise<Submitted> {
  return request(`${route(name)}/forms/${encodeURIComponent(form)}`, { values, inputs });
}

export function writeStatement(definition: Definition, replace: boolean): Promise<Statement> {
  return request("/api/definition", { definition, replace });
}

export function readStatement(sql: string): Promise<Statement> {
  return request("/api/definition", { sql });
}
