import { ChevronRight, CircleCheck, Plus, SquareTerminal, Waves } from "lucide-react";
import type { ReactNode } from "react";
import { request } from "../api/client";
import { isBroken, type Pipeline, type Stage, usePipeline } from "../api/pipeline";
import type { DashboardSummary } from "../api/types";
import { useLoad } from "../api/useLoad";
import { DashboardList } from "../dashboard/DashboardList";
import { stageLink } from "../graph/links";
import { bytes, compact, count, duration, plural, rate } from "../lib/format";
import { Link, useTitle } from "../shell/router";
import { EXAMPLE } from "../sql/example";
import { openInEditor } from "../sql/workspace";
import { Button, Empty, PageHeader, type Tone } from "../ui";
import { Progress, Sparkline, StatusBadge } from "../ui/figures";
import { KindIcon } from "../ui/KindIcon";
import { Monitor, NO_PRIVILEGE } from "../ui/Monitor";
import "./status.css";

const MOST_LISTED = 8;
const DASHBOARDS_REFRESH_MS = 10_000;

const loadDashboards = (signal: AbortSignal) =>
  request<DashboardSummary[]>("/api/dashboards", undefined, signal);
const total = (stages: Stage[], figure: (stage: Stage) => number | undefined) =>
  stages.reduce((sum, stage) => sum + (figure(stage) ?? 0), 0);
const isInput = ({ kind }: Stage) => kind === "source" || kind === "table";

function Tile({ label, value, children }: { label: string; value: string; children: ReactNode }) {
  return (
    <section className="card tile" aria-label={label}>
      <h2>{label}</h2>
      <strong>{value}</strong>
      <div>{children}</div>
    </section>
  );
}

function Tiles({ stages }: { stages: Stage[] }) {
  const inputs = stages.filter(isInput);
  const readings = Math.max(0, ...inputs.map(({ trend }) => trend.length));
  const trend = Array.from({ length: readings }, (_, index) =>
    total(inputs, ({ trend }) => trend.at(index - readings)),
  );
  const [slowest] = stages
    .filter(({ status, lag }) => lag !== undefined && (status === "running" || status === "retrying"))
    .sort((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  const views = stages.filter(({ kind }) => kind === "materialized view");
  return (
    <div className="tiles">
      <Tile label="Rows coming in" value={rate(trend.at(-1))}>
        <Sparkline values={trend} />
      </Tile>
      <Tile label="Greatest lag" value={duration(slowest?.lag)}>
        {slowest ? <Link href={stageLink(slowest.name)}>{slowest.name}</Link> : "No connector is running"}
      </Tile>
      <Tile label="Materialized views" value={count(views.length)}>
        {compact(total(views, ({ rowsStored }) => rowsStored))} rows stored
      </Tile>
      <Tile label="Operator state" value={bytes(total(stages, ({ stateBytes }) => stateBytes))}>
        {compact(total(stages, ({ stateRows }) => stateRows))} rows
      </Tile>
    </div>
  );
}

function List({ title, more, children }: { title: string; more?: ReactNode; children: ReactNode }) {
  return (
    <section className="card overview-list" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {more}
      </header>
      {children}
    </section>
  );
}

function Stages({ title, stages, none }: { title: string; stages: Stage[]; none: string }) {
  const more = (
    <Link href="/graph">{stages.length > MOST_LISTED ? `All ${stages.length} in the graph` : "Graph"}</Link>
  );
  return (
    <List title={title} more={more}>
      {stages.length === 0 && <p>{none}</p>}
      {stages.slice(0, MOST_LISTED).map(({ name, kind, status, rowsStored, trend }) => (
        <Link key={name} className="overview-row" href={stageLink(name)}>
          <KindIcon kind={kind} />
          <strong>{name}</strong>
          {status ? (
            <StatusBadge status={status} />
          ) : (
            rowsStored !== undefined && <small>{plural(rowsStored, "row")}</small>
          )}
          <Sparkline values={trend} />
          <span className="overview-rate">{rate(trend.at(-1))}</span>
        </Link>
      ))}
    </List>
  );
}

/** What is wrong with a stage, and where to read more. */
function problemsOf(stage: Stage): { name: string; tone: Tone; text: string; href: string }[] {
  const { name, error, rowsFailed, rowsRejected } = stage;
  const listing = (report: string, text: string) =>
    ({ name, tone: "warn", text, href: `/status/${report}?relation=${encodeURIComponent(name)}` }) as const;
  return [
    error
      ? ({
          name,
          tone: isBroken(stage) ? "bad" : "warn",
          text: error,
          href: stageLink(name, stage.kind),
        } as const)
      : [],
    rowsFailed ? listing("errors", `${plural(rowsFailed, "row")} left out for an error`) : [],
    rowsRejected ? listing("rejected", `${plural(rowsRejected, "row")} rejected`) : [],
  ].flat();
}

function Health({ pipeline: { stages, backfills } }: { pipeline: Pipeline }) {
  const problems = stages
    .flatMap(problemsOf)
    .sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
  return (
    <List title="Health" more={<Link href="/status">Status</Link>}>
      {problems.length === 0 && (
        <p className="tone-good">
          <CircleCheck /> Nothing has failed, and no row has been rejected.
        </p>
      )}
      {problems.map(({ name, tone, text, href }) => (
        <Link key={href} className={`overview-row tone-${tone}`} href={href}>
          <span className="dot" />
          <strong>
            {name} <small>{text}</small>
          </strong>
          <ChevronRight />
        </Link>
      ))}
      {backfills.map(({ relation, kind, rows_done, rows_total }, index) => (
        <Link key={index} className="overview-row tone-accent" href="/status/backfills">
          <span className="dot" />
          <strong>
            {relation ?? kind} <small>is catching up</small>
          </strong>
          <Progress label="Backfill" done={Number(rows_done)} total={Number(rows_total)} />
        </Link>
      ))}
    </List>
  );
}

function Dashboards() {
  const dashboards = useLoad(loadDashboards, DASHBOARDS_REFRESH_MS).data;
  return (
    <List title="Dashboards" more={<Link href="/dashboards">All</Link>}>
      {dashboards?.length === 0 && (
        <p>
          None yet. <Link href="/design">Design one</Link>
        </p>
      )}
      {dashboards?.slice(0, MOST_LISTED).map(({ name, title, description, widgets }) => (
        <Link key={name} className="overview-row" href={`/d/${encodeURIComponent(name)}`}>
          <KindIcon kind="dashboard" />
          <strong>
            {title ?? name} <small>{description ?? plural(widgets, "widget")}</small>
          </strong>
          <ChevronRight />
        </Link>
      ))}
    </List>
  );
}

function Overview({ pipeline }: { pipeline: Pipeline }) {
  const { stages } = pipeline;
  if (stages.length === 0) {
    const actions = (
      <>
        <Button variant="primary" onClick={() => openInEditor(EXAMPLE)}>
          Start with an example
        </Button>
        <Link className="button" href="/sql">
          Open the SQL editor
        </Link>
      </>
    );
    return (
      <Empty icon={Waves} title="Welcome to Millrace" action={actions}>
        Create a source or a table, and write a view on it. Millrace keeps the view up to date as rows arrive,
        and you can watch it here or put it on a dashboard.
      </Empty>
    );
  }
  const outputs = stages.filter(({ kind }) => kind === "materialized view" || kind === "sink");
  return (
    <div className="overview">
      <Tiles stages={stages} />
      <div className="overview-columns">
        <div>
          <Stages title="Sources and tables" stages={stages.filter(isInput)} none="None yet." />
          <Stages
            title="Views and sinks"
            stages={outputs}
            none="None yet. Choose a node of the graph to build one."
          />
        </div>
        <div>
          <Dashboards />
          <Health pipeline={pipeline} />
        </div>
      </div>
    </div>
  );
}

export function OverviewPage() {
  const pipeline = usePipeline();
  useTitle("Overview");
  // A login that may not read the system relations is here for its dashboards.
  if (pipeline.error?.sqlstate === NO_PRIVILEGE) return <DashboardList />;
  return (
    <>
      <PageHeader title="Overview">
        <Link className="button" href="/design">
          <Plus /> Dashboard
        </Link>
        <Link className="button primary" href="/sql">
          <SquareTerminal /> Write SQL
        </Link>
      </PageHeader>
      <div className="page-body">
        <Monitor loaded={pipeline}>{(data) => <Overview pipeline={data} />}</Monitor>
      </div>
    </>
  );
}
