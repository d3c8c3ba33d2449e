// The tables of the status page. Each is a query of the system relations and a way to show its columns.
import { Cable, CircleCheck, DatabaseBackup, History, type LucideIcon, Radio, Server } from "lucide-react";
import type { ReactNode } from "react";
import { type Fields, query, queryAll } from "../api/client";
import type { Value } from "../api/types";
import { stageLink } from "../graph/links";
import { bytes, count, duration, NONE, timestamp } from "../lib/format";
import { literal } from "../lib/quote";
import { Link } from "../shell/router";
import { Badge } from "../ui";
import { Progress, StatusBadge } from "../ui/figures";

export interface ReportColumn {
  label: string;
  className?: string;
  show: (row: Fields) => ReactNode;
}

export interface Report {
  path: string;
  title: string;
  about: string;
  /** Whether `load` can keep to one relation. */
  byRelation?: boolean;
  load: (signal: AbortSignal, relation: string | null) => Promise<Fields[]>;
  columns: ReportColumn[];
  empty: { icon: LucideIcon; title: string };
}

const LONGEST_TEXT = 600;
const NEWEST_REJECTED = 100;

const column =
  (format: (value: Value) => ReactNode, className?: string) =>
  (label: string, field: string): ReportColumn => ({
    label,
    className,
    show: (row) => format(row[field] ?? null),
  });

const clipped = (value: Value) =>
  value && value.length > LONGEST_TEXT ? `${value.slice(0, LONGEST_TEXT)}…` : (value ?? NONE);

const text = column(clipped);
const prose = column(clipped, "prose");
const code = column((value) => <code>{clipped(value)}</code>, "prose");
const number = column(count, "number");
const size = column(bytes, "number");
const seconds = column(duration, "number");
const time = column(timestamp);
const status = column((value) => value && <StatusBadge status={value} />);
const label = column((value) => <Badge tone="warn">{value}</Badge>);
const relation = column((name) => (name ? <Link href={stageLink(name)}>{name}</Link> : NONE));

const OF_RELATION = "WHERE $1::text IS NULL OR relation = $1::text";

const rowsOf = (sql: string) => (signal: AbortSignal) => query(sql, { signal });

/** Each relation's newest rejected records, newest first. The server lists them oldest first. */
async function newestRejected(signal: AbortSignal, relation: string | null): Promise<Fields[]> {
  const counts = await query<{ relation: string; count: string }>(
    `SELECT relation, count(*) FROM millrace.rejected ${OF_RELATION} GROUP BY relation ORDER BY relation`,
    { parameters: [relation], signal },
  );
  if (counts.length === 0) return [];
  const each = Math.ceil(NEWEST_REJECTED / counts.length);
  const tails = counts.map(({ relation, count }) => {
    const older = Math.max(0, Number(count) - each);
    return `SELECT * FROM millrace.rejected WHERE relation = ${literal(relation)} OFFSET ${older}`;
  });
  return (await queryAll(tails.join(";"), { signal })).flatMap((rows) => rows.toReversed());
}

export const REPORTS: [Report, ...Report[]] = [
  {
    path: "connectors",
    title: "Connectors",
    about: "Every source and sink. A source's lag is the clock less its watermark.",
    load: rowsOf(`SELECT name, 'source' AS kind, connector, status, rows_read AS total, extract(epoch FROM lag) AS lag, last_error
          FROM millrace.sources WHERE connector IS NOT NULL UNION ALL
          SELECT name, 'sink', connector, status, rows_written, extract(epoch FROM lag), last_error
          FROM millrace.sinks ORDER BY kind DESC, name`),
    columns: [
      relation("Name", "name"),
      { label: "Kind", show: ({ connector, kind }) => `${connector} ${kind}` },
      status("Status", "status"),
      number("Rows", "total"),
      seconds("Lag", "lag"),
      prose("Last error", "last_error"),
    ],
    empty: { icon: Cable, title: "No sources or sinks yet" },
  },
  {
    path: "rejected",
    title: "Rejected rows",
    about: "The newest records that were malformed, late or too far ahead, or whose trigger was aborted.",
    byRelation: true,
    load: newestRejected,
    columns: [
      relation("Relation", "relation"),
      label("Reason", "reason"),
      text("Position", "position"),
      prose("Detail", "detail"),
      code("Record", "raw"),
    ],
    empty: { icon: CircleCheck, title: "No rows have been rejected" },
  },
  {
    path: "errors",
    title: "Errors",
    about:
      "Rows that a view leaves out because an expression fails on them. Correcting a row clears its error.",
    byRelation: true,
    load: (signal, relation) =>
      query(`SELECT * FROM millrace.errors ${OF_RELATION} ORDER BY relation, message`, {
        parameters: [relation],
        signal,
      }),
    columns: [
      relation("View", "relation"),
      label("SQLSTATE", "sqlstate"),
      prose("Message", "message"),
      number("Rows", "count"),
    ],
    empty: { icon: CircleCheck, title: "No view has a failing row" },
  },
  {
    path: "backfills",
    title: "Backfills",
    about: "New views, sinks, indexes and subscriptions that are catching up with the rows that exist.",
    load: rowsOf("SELECT * FROM millrace.backfills ORDER BY started_at"),
    columns: [
      text("Relation", "relation"),
      text("Kind", "kind"),
      time("Started (UTC)", "started_at"),
      number("Rows done", "rows_done"),
      number("Rows in all", "rows_total"),
      {
        label: "Progress",
        show: (row) => (
          <Progress label="Progress" done={Number(row.rows_done)} total={Number(row.rows_total)} />
        ),
      },
    ],
    empty: { icon: History, title: "Everything has caught up" },
  },
  {
    path: "checkpoints",
    title: "Checkpoints",
    about: "A restart loads the last checkpoint and repeats the epochs since. An idle server takes none.",
    load: rowsOf(`SELECT epoch, finished_at, extract(epoch FROM duration) AS seconds, bytes_written, total_bytes
          FROM millrace.checkpoints ORDER BY finished_at DESC`),
    columns: [
      time("Finished (UTC)", "finished_at"),
      number("Epoch", "epoch"),
      seconds("Took", "seconds"),
      size("Written", "bytes_written"),
      size("Total size", "total_bytes"),
    ],
    empty: { icon: DatabaseBackup, title: "No checkpoint since the server started" },
  },
  {
    path: "live",
    title: "Live queries",
    about: "The subscriptions behind dashboards and live results. Viewers of one query share it.",
    load: rowsOf("SELECT * FROM millrace.live_queries ORDER BY viewers DESC, query"),
    columns: [
      code("Query", "query"),
      text("Role", "role"),
      number("Viewers", "viewers"),
      number("Rows", "rows"),
      prose("Error", "error"),
    ],
    empty: { icon: Radio, title: "Nobody is watching a query" },
  },
  {
    path: "nodes",
    title: "Nodes",
    about: "The machines of the cluster, and the key groups that each holds. A lone server is one node.",
    load: rowsOf("SELECT * FROM millrace.nodes ORDER BY node"),
    columns: [
      text("Node", "node"),
      text("Address", "address"),
      status("Status", "status"),
      number("Workers", "workers"),
      number("Key groups", "key_groups"),
      size("Sent", "sent_bytes"),
      size("Received", "received_bytes"),
      time("Last heard (UTC)", "last_heard"),
    ],
    empty: { icon: Server, title: "No nodes" },
  },
];
