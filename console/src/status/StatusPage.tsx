import { DatabaseBackup, X } from "lucide-react";
import { useCallback, useState } from "react";
import { type Fields, query, toSqlError } from "../api/client";
import type { SqlError } from "../api/types";
import { useLoad } from "../api/useLoad";
import { count } from "../lib/format";
import { Link, useLocation, useTitle } from "../shell/router";
import { Button, Empty, ErrorNote } from "../ui";
import { Monitor } from "../ui/Monitor";
import { type Report, REPORTS } from "./reports";
import "../ui/table.css";
import "./status.css";

const POLL_MS = 2000;
const MOST_ROWS = 200;

function Table({ report: { title, columns, empty }, rows }: { report: Report; rows: Fields[] }) {
  if (rows.length === 0) return <Empty {...empty} />;
  return (
    <div className="table-scroll" tabIndex={0}>
      <table className="data-table" aria-label={title}>
        <thead>
          <tr>
            {columns.map(({ label, className }) => (
              <th key={label} scope="col" className={className}>
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, MOST_ROWS).map((row, index) => (
            <tr key={index}>
              {columns.map(({ label, className, show }) => (
                <td key={label} className={className} data-label={label}>
                  {show(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > MOST_ROWS && (
        <p className="more-rows">Only {count(MOST_ROWS)} rows are shown. SQL gives them all.</p>
      )}
    </div>
  );
}

function ReportView({ report }: { report: Report }) {
  const { path, about, byRelation } = report;
  const relation = useLocation().search.get("relation");
  const load = useCallback((signal: AbortSignal) => report.load(signal, relation), [report, relation]);
  const rows = useLoad(load, POLL_MS);
  const [busy, setBusy] = useState(false);
  const [failure, setFailure] = useState<SqlError>();
  const checkpoint = () => {
    setBusy(true);
    setFailure(undefined);
    void query("CHECKPOINT")
      .then(rows.reload, (thrown: unknown) => setFailure(toSqlError(thrown)))
      .finally(() => setBusy(false));
  };
  return (
    <div className="page-body report">
      <div className="report-about">
        <p className="muted">{about}</p>
        {byRelation && relation !== null && (
          <Link className="button" href={`/status/${path}`} title="Show all relations">
            Only {relation} <X />
          </Link>
        )}
        {path === "checkpoints" && (
          <Button icon={DatabaseBackup} busy={busy} onClick={checkpoint}>
            Checkpoint now
          </Button>
        )}
      </div>
      {failure && <ErrorNote error={failure} />}
      <Monitor loaded={rows}>
        {(data) => (
          <div className="card">
            <Table report={report} rows={data} />
          </div>
        )}
      </Monitor>
    </div>
  );
}

export function StatusPage({ path }: { path?: string }) {
  const report = REPORTS.find((report) => report.path === path) ?? REPORTS[0];
  useTitle(report.title);
  return (
    <>
      <header className="page-header status-header">
        <h1>Status</h1>
        <nav aria-label="Reports">
          {REPORTS.map(({ path, title }) => (
            <Link
              key={path}
              className="tab"
              href={`/status/${path}`}
              aria-current={path === report.path && "page"}
            >
              {title}
            </Link>
          ))}
        </nav>
      </header>
      <ReportView key={report.path} report={report} />
    </>
  );
}
