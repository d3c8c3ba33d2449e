import { Waves, Workflow } from "lucide-react";
import { useState, useSyncExternalStore } from "react";
import { isBroken, type Pipeline, type Stage, stageId, throughput, usePipeline } from "../api/pipeline";
import { bytes, compact, duration, rate, timestamp } from "../lib/format";
import { navigate, useLocation, useTitle } from "../shell/router";
import { EXAMPLE } from "../sql/example";
import { openInEditor } from "../sql/workspace";
import { Badge, Button, Empty, PageHeader } from "../ui";
import { Facts, StatusBadge } from "../ui/figures";
import { KindIcon } from "../ui/KindIcon";
import { Monitor } from "../ui/Monitor";
import { Diagram } from "./Diagram";
import { operatorsLink, stageLink } from "./links";
import { StagePanel } from "./StagePanel";
import "./graph.css";

const CARD = { width: 220, height: 108, heightWithoutFigures: 68 };
const phone = matchMedia("(max-width: 760px)");

function watchPhone(listener: () => void) {
  phone.addEventListener("change", listener);
  return () => phone.removeEventListener("change", listener);
}

function Condition({ stage, backfilling }: { stage: Stage; backfilling: boolean }) {
  if (isBroken(stage)) return <StatusBadge status="failed" />;
  if (backfilling) return <Badge tone="accent">backfilling</Badge>;
  if (stage.status && stage.status !== "running") return <StatusBadge status={stage.status} />;
  if (stage.rowsFailed) return <Badge tone="warn">{compact(stage.rowsFailed)} failed</Badge>;
  return stage.rowsRejected ? <Badge tone="warn">{compact(stage.rowsRejected)} rejected</Badge> : null;
}

function StageCard({ stage, chosen, backfilling }: { stage: Stage; chosen: boolean; backfilling: boolean }) {
  const { name, kind, connector, lag, stateBytes, rowsStored, watermark } = stage;
  const flow = throughput(stage);
  return (
    <button
      className={isBroken(stage) ? "node broken" : "node"}
      aria-label={`${kind} ${name}`}
      aria-pressed={chosen}
      onClick={() => navigate(chosen ? "/graph" : stageLink(name, kind), { replace: true })}
      onDoubleClick={() => stateBytes !== undefined && navigate(operatorsLink(name))}
    >
      <span className="node-title" title={name}>
        <KindIcon kind={kind} />
        <strong>{name}</strong>
      </span>
      <Facts
        className="node-facts"
        facts={{
          rate: flow !== undefined && rate(flow),
          lag: lag !== undefined && duration(lag),
          ...(stateBytes
            ? { state: bytes(stateBytes) }
            : { rows: rowsStored !== undefined && compact(rowsStored) }),
        }}
      />
      <span className="node-footer">
        <span>{connector ? `${connector} ${kind}` : kind}</span>
        {watermark && (
          <span title={`Watermark ${watermark}`}>
            <Waves aria-label="Watermark" />
            {timestamp(watermark).split(" ").at(-1)}
          </span>
        )}
      </span>
      <span className="node-condition">
        <Condition stage={stage} backfilling={backfilling} />
      </span>
    </button>
  );
}

/** The stages whose names hold `needle`, with all that they read and all that reads them. */
function related(stages: Stage[], needle: string): Stage[] {
  const found = stages.filter(({ name }) => name.toLowerCase().includes(needle));
  if (found.length === stages.length) return stages;
  const reach = (next: (from: Stage, to: Stage) => boolean) => {
    const reached = new Set(found);
    for (const from of reached) for (const to of stages) if (next(from, to)) reached.add(to);
    return reached;
  };
  const upstream = reach((from, to) => from.inputs.includes(to.id));
  const downstream = reach((from, to) => to.inputs.includes(from.id));
  return stages.filter((stage) => upstream.has(stage) || downstream.has(stage));
}

function Graph({ pipeline, needle, reload }: { pipeline: Pipeline; needle: string; reload: () => void }) {
  const { search } = useLocation();
  const id = search.has("node") && stageId(search.get("node"), search.get("kind"));
  const downward = useSyncExternalStore(watchPhone, () => phone.matches);
  const chosen = pipeline.stages.find((stage) => stage.id === id);
  const stages = related(pipeline.stages, needle);
  if (pipeline.stages.length === 0) {
    const start = (
      <Button variant="primary" onClick={() => openInEditor(EXAMPLE)}>
        Start with an example
      </Button>
    );
    return (
      <Empty icon={Workflow} title="Nothing is flowing yet" action={start}>
        Create a source or a table, and it appears here with every view, sink and dashboard that is built on
        it.
      </Empty>
    );
  }
  const boxes = stages.map((stage) => {
    const backfilling = pipeline.backfills.some(({ relation }) => stageId(relation) === stage.id);
    const content = <StageCard stage={stage} chosen={stage === chosen} backfilling={backfilling} />;
    const hasFigures = stage.lag !== undefined || !["view", "index", "dashboard"].includes(stage.kind);
    return {
      id: stage.id,
      width: CARD.width,
      height: hasFigures ? CARD.height : CARD.heightWithoutFigures,
      content,
    };
  });
  const byId = new Map(stages.map((stage) => [stage.id, stage]));
  // A plain view stores and counts nothing: changes pass through it whenever they reach it.
  const isFlowing = (stage?: Stage): boolean =>
    stage?.kind === "view"
      ? stage.inputs.some((input) => isFlowing(byId.get(input)))
      : Boolean(stage?.rateOut);
  const arrows = stages.flatMap(({ id: to, inputs }) =>
    inputs
      .filter((from) => byId.has(from))
      .map((from) => {
        const classes = [isFlowing(byId.get(from)) && "flowing", (from === id || to === id) && "chosen"];
        return { from, to, className: classes.filter(Boolean).join(" ") };
      }),
  );
  return (
    <div className="graph">
      {stages.length === 0 ? (
        <Empty icon={Workflow} title="No relation has that in its name" />
      ) : (
        <Diagram label="Relations" boxes={boxes} arrows={arrows} downward={downward} current={chosen?.id} />
      )}
      {chosen && <StagePanel key={chosen.id} stage={chosen} onChange={reload} />}
    </div>
  );
}

export function GraphPage() {
  const pipeline = usePipeline();
  const [search, setSearch] = useState("");
  useTitle("Graph");
  return (
    <>
      <PageHeader title="Graph" about="Choose a node to inspect it or to build on it.">
        <input
          type="search"
          aria-label="Find a relation"
          placeholder="Find a relation"
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
      </PageHeader>
      <Monitor loaded={pipeline}>
        {(data) => <Graph pipeline={data} needle={search.trim().toLowerCase()} reload={pipeline.reload} />}
      </Monitor>
    </>
  );
}
