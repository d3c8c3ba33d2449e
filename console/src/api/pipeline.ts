// Every relation with its figures, from the system relations, and rates from how their counters move.

import { type Fields, queryAll } from "./client";
import type { Value } from "./types";
import { type Loaded, useLoad } from "./useLoad";

export interface Stage {
  /** See `stageId`. */
  id: string;
  name: string;
  kind: string;
  /** The ids of what it reads. */
  inputs: string[];
  connector?: string;
  status?: string;
  error?: string;
  heldBackBy?: string;
  watermark?: string;
  /** In seconds: its own, or the greatest upstream. */
  lag?: number;
  rowsStored?: number;
  rowsRejected?: number;
  /** Rows left out because an expression failed on them. */
  rowsFailed?: number;
  stateRows?: number;
  stateBytes?: number;
  /** Changes a second. They are unknown until the second reading. */
  rateIn?: number;
  rateOut?: number;
  /** Its recent `throughput`, oldest first. */
  trend: number[];
}

export interface Pipeline {
  stages: Stage[];
  backfills: Fields[];
}

export const POLL_MS = 1000;
const RATE_READINGS = 5;
const STALE_MS = 30_000;
const TREND_READINGS = 60;

const READING = `
  SELECT name, kind, rows_stored, rows_in, rows_out, watermark, error FROM millrace.relations
    WHERE kind NOT IN ('function', 'procedure');
  SELECT relation, kind, depends_on, depends_on_kind FROM millrace.dependencies;
  SELECT name, connector, status, error, extract(epoch FROM lag) AS lag, rows_rejected, held_back_by
    FROM millrace.sources;
  SELECT name, connector, status, error, extract(epoch FROM lag) AS lag FROM millrace.sinks;
  SELECT name, status, error, rows_fired + rows_aborted AS rows_in, rows_aborted AS rows_rejected FROM millrace.triggers;
  SELECT relation AS name, sum(state_rows) AS state_rows, sum(state_bytes) AS state_bytes
    FROM millrace.operators GROUP BY relation;
  SELECT relation AS name, sum(count) AS rows_failed FROM millrace.errors GROUP BY relation;
  SELECT relation, kind, rows_done, rows_total FROM millrace.backfills`;

interface Reading {
  at: number;
  rowsIn?: number;
  rowsOut?: number;
}

interface Past {
  readings: Reading[];
  trend: number[];
}

const toNumber = (value: Value | undefined) =>
  value === null || value === undefined ? undefined : Number(value);

/** Dashboards and routines may have the name of a relation, so theirs is not enough to tell them apart. */
export function stageId(name: Value | undefined, kind?: Value): string {
  return `${kind && ["dashboard", "function", "procedure"].includes(kind) ? kind : "relation"} ${name}`;
}

/** The rate that says most about a stage: what a sink or a trigger takes, and what any other gives. */
export function throughput({ kind, rateIn, rateOut }: Stage): number | undefined {
  return kind === "sink" || kind === "trigger" ? rateIn : rateOut;
}

export function isBroken({ status, error }: Stage): boolean {
  return status === "failed" || (error !== undefined && status !== "retrying");
}

function rateOf(readings: Reading[], counter: "rowsIn" | "rowsOut"): number | undefined {
  const [first, last] = [readings[0], readings.at(-1)];
  if (first === last || first?.[counter] === undefined || last?.[counter] === undefined) return undefined;
  // A restart sets the counters back.
  return Math.max(0, ((last[counter] - first[counter]) * 1000) / (last.at - first.at));
}

function toStage(id: string, fields: Fields, readings: Reading[]): Stage {
  return {
    id,
    name: fields.name ?? "",
    kind: fields.kind ?? "",
    inputs: [],
    connector: fields.connector ?? undefined,
    status: fields.status === "table" ? undefined : (fields.status ?? undefined),
    error: fields.error ?? undefined,
    heldBackBy: fields.held_back_by ?? undefined,
    watermark: fields.watermark ?? undefined,
    lag: toNumber(fields.lag),
    rowsStored: toNumber(fields.rows_stored),
    rowsRejected: toNumber(fields.rows_rejected),
    rowsFailed: toNumber(fields.rows_failed),
    stateRows: toNumber(fields.state_rows),
    stateBytes: toNumber(fields.state_bytes),
    rateIn: rateOf(readings, "rowsIn"),
    rateOut: rateOf(readings, "rowsOut"),
    trend: [],
  };
}

function inheritLag(stages: Map<string, Stage>) {
  const visited = new Set<Stage>();
  const visit = (stage: Stage | undefined): number[] => {
    if (stage && stage.lag === undefined && !visited.has(stage)) {
      visited.add(stage);
      const upstream = stage.inputs.flatMap((id) => visit(stages.get(id)));
      if (upstream.length > 0) stage.lag = Math.max(...upstream);
    }
    return stage?.lag === undefined ? [] : [stage.lag];
  };
  stages.forEach(visit);
}

/** Gives a function that takes one reading, and remembers the earlier ones. */
function reader(): (signal: AbortSignal) => Promise<Pipeline> {
  let pasts = new Map<string, Past>();
  return async (signal) => {
    const [relations = [], dependencies = [], ...others] = await queryAll(READING, {
      signal,
      maxRows: 100_000,
    });
    const at = performance.now();
    const backfills = others.pop() ?? [];
    const byId = new Map(relations.map((fields) => [stageId(fields.name, fields.kind), fields]));
    for (const fields of others.flat()) {
      const known = byId.get(stageId(fields.name, fields.kind));
      if (known) Object.assign(known, fields, { error: fields.error ?? known.error });
    }

    const earlier = pasts;
    pasts = new Map();
    const stages = new Map<string, Stage>();
    for (const [id, fields] of byId) {
      const past = earlier.get(id) ?? { readings: [], trend: [] };
      const reading = { at, rowsIn: toNumber(fields.rows_in), rowsOut: toNumber(fields.rows_out) };
      const readings = [...past.readings.filter((earlier) => at - earlier.at < STALE_MS), reading].slice(
        -RATE_READINGS,
      );
      const stage = toStage(id, fields, readings);
      stage.trend = past.trend.concat(throughput(stage) ?? []).slice(-TREND_READINGS);
      pasts.set(id, { readings, trend: stage.trend });
      stages.set(id, stage);
    }
    for (const { relation, kind, depends_on, depends_on_kind } of dependencies) {
      const input = stageId(depends_on, depends_on_kind);
      if (stages.has(input)) stages.get(stageId(relation, kind))?.inputs.push(input);
    }
    inheritLag(stages);
    return { stages: [...stages.values()], backfills };
  };
}

// One reader serves every page, so that rates are known as soon as a page opens.
const read = reader();

export function usePipeline(): Loaded<Pipeline> {
  return useLoad(read, POLL_MS);
}
