import {
  ChartLine,
  Combine,
  Funnel,
  LayoutDashboard,
  Network,
  Pause,
  Play,
  Radio,
  Timer,
  X,
} from "lucide-react";
import { useCallback, useState } from "react";
import { loadCatalog, type Relation } from "../api/catalog";
import { query, toSqlError } from "../api/client";
import { isBroken, type Stage } from "../api/pipeline";
import type { SqlError } from "../api/types";
import { useLoad } from "../api/useLoad";
import { SqlEditor } from "../editor/SqlEditor";
import { bytes, count, duration, rate, timestamp } from "../lib/format";
import { identifier } from "../lib/quote";
import { Link, navigate } from "../shell/router";
import { openInEditor } from "../sql/workspace";
import { Button, ErrorNote, IconButton } from "../ui";
import { Facts, Sparkline, StatusBadge } from "../ui/figures";
import { KindIcon } from "../ui/KindIcon";
import { operatorsLink, stageLink } from "./links";
import { NewView } from "./NewView";
import type { Recipe } from "./recipes";

const RECIPES = [
  { kind: "filter", label: "Filter", icon: Funnel },
  { kind: "join", label: "Join", icon: Combine },
  { kind: "window", label: "Window", icon: Timer },
] as const;

/** Pauses a source or a sink, or resumes it. */
async function setPaused({ name, kind }: Stage, paused: boolean) {
  const schemas = await query<{ nspname: string }>("SELECT nspname FROM pg_catalog.pg_namespace");
  const schema = schemas.find(({ nspname }) => name.startsWith(`${nspname}.`))?.nspname;
  const path = schema === undefined ? [name] : [schema, name.slice(schema.length + 1)];
  await query(`ALTER ${kind} ${path.map(identifier).join(".")} ${paused ? "PAUSE" : "RESUME"}`);
}

function Figures({ stage }: { stage: Stage }) {
  const { name, status, rateIn, rateOut, watermark, lag, rowsStored, stateRows, stateBytes } = stage;
  const listed = (report: string, rows?: number) =>
    rows ? (
      <Link href={`/status/${report}?relation=${encodeURIComponent(name)}`}>{count(rows)}</Link>
    ) : undefined;
  return (
    <Facts
      className="panel-facts"
      facts={{
        Status: status && <StatusBadge status={status} />,
        "Changes in": rateIn !== undefined && rate(rateIn),
        "Changes out": rateOut !== undefined && rate(rateOut),
        Watermark: watermark && timestamp(watermark),
        "Held back by": stage.heldBackBy,
        Lag: lag !== undefined && duration(lag),
        "Rows stored": rowsStored !== undefined && count(rowsStored),
        State: stateBytes !== undefined && `${bytes(stateBytes)} in ${count(stateRows)} rows`,
        "Rows rejected": listed("rejected", stage.rowsRejected),
        "Rows that fail": listed("errors", stage.rowsFailed),
      }}
    />
  );
}

function Columns({ relation }: { relation: Relation }) {
  return (
    <section>
      <h3>Columns</h3>
      <dl className="facts panel-facts columns">
        {relation.columns.map(({ name, type }) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{type}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

/** All that is known of one node of the graph, and what can be done with it. */
export function StagePanel({ stage, onChange }: { stage: Stage; onChange: () => void }) {
  const { name, kind, connector, status } = stage;
  const catalog = useLoad(loadCatalog).data;
  const relation = catalog?.find((relation) => relation.name === name && relation.kind === kind);
  const loadDefinition = useCallback(
    (signal: AbortSignal) =>
      query("SELECT definition FROM millrace.relations WHERE name = $1 AND kind = $2", {
        parameters: [name, kind],
        signal,
      }),
    [name, kind],
  );
  const definition = useLoad(loadDefinition).data?.[0]?.definition;
  const [recipe, setRecipe] = useState<Recipe["kind"]>();
  const [failure, setFailure] = useState<SqlError>();
  const stopped = status === "paused" || status === "failed";
  const toggle = () => {
    setFailure(undefined);
    setPaused(stage, !stopped).then(onChange, (thrown: unknown) => setFailure(toSqlError(thrown)));
  };

  return (
    <aside className="stage-panel" aria-label="Details">
      <header>
        <KindIcon kind={kind} />
        <div>
          <h2>{name}</h2>
          <p>{connector ? `${connector} ${kind}` : kind}</p>
        </div>
        <IconButton
          icon={X}
          label="Close the details"
          onClick={() => navigate("/graph", { replace: true })}
        />
      </header>
      <div className="panel-actions">
        {relation && (
          <>
            <Button
              icon={Radio}
              onClick={() => openInEditor(`SELECT * FROM ${relation.sql};`, { live: true })}
            >
              Watch
            </Button>
            <Link className="button" href={`/design?relation=${encodeURIComponent(name)}`}>
              <ChartLine /> Chart
            </Link>
          </>
        )}
        {stage.stateBytes !== undefined && (
          <Link className="button" href={operatorsLink(name)}>
            <Network /> Operators
          </Link>
        )}
        {kind === "dashboard" && (
          <Link className="button primary" href={`/d/${encodeURIComponent(name)}`}>
            <LayoutDashboard /> Open
          </Link>
        )}
        {connector && (
          <Button icon={stopped ? Play : Pause} onClick={toggle}>
            {stopped ? "Resume" : "Pause"}
          </Button>
        )}
      </div>
      {failure && <ErrorNote error={failure} />}
      {stage.error && <ErrorNote tone={isBroken(stage) ? "bad" : "warn"} error={{ message: stage.error }} />}
      <section>
        {stage.trend.some(Boolean) && <Sparkline values={stage.trend} />}
        <Figures stage={stage} />
      </section>
      {relation && (
        <>
          <section>
            <h3>Build a view on it</h3>
            <div className="panel-actions">
              {RECIPES.map(({ kind, label, icon }) => (
                <Button key={kind} icon={icon} onClick={() => setRecipe(kind)}>
                  {label}
                </Button>
              ))}
            </div>
          </section>
          <Columns relation={relation} />
        </>
      )}
      {definition && (
        <section>
          <h3>Definition</h3>
          <SqlEditor label="Definition" value={definition} />
        </section>
      )}
      {recipe && relation && catalog && (
        <NewView
          kind={recipe}
          input={relation}
          catalog={catalog}
          onClose={() => setRecipe(undefined)}
          onCreated={(created) => {
            onChange();
            navigate(stageLink(created), { replace: true });
          }}
        />
      )}
    </aside>
  );
}
