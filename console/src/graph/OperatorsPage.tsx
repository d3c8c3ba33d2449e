import { ArrowLeft, Network } from "lucide-react";
import { useCallback } from "react";
import { type Fields, query } from "../api/client";
import { POLL_MS } from "../api/pipeline";
import { useLoad } from "../api/useLoad";
import { bytes, plural } from "../lib/format";
import { Link, useTitle } from "../shell/router";
import { Badge, Empty, PageHeader } from "../ui";
import { Monitor } from "../ui/Monitor";
import { Diagram } from "./Diagram";
import { stageLink } from "./links";

const OPERATORS = `
  SELECT p.node, p.operator, p.inputs, p.reads, p.detail, o.state_rows, o.state_bytes, o.spilled_bytes
  FROM millrace.plans p LEFT JOIN millrace.operators o ON o.relation = p.relation AND o.node = p.node
  WHERE p.relation = $1 ORDER BY p.node`;

const WIDTH = 500;
const LINE = { characters: 64, height: 18, most: 4 };

/** How many lines `text` takes when it wraps between words. */
function lines(text = ""): number {
  const wrapped = text.match(
    new RegExp(`\\S.{0,${LINE.characters - 1}}(?=\\s|$)|\\S{${LINE.characters}}`, "g"),
  );
  return Math.min(LINE.most, wrapped?.length ?? 0);
}

/** An operator's box, as high as its text needs. Its line in `EXPLAIN` has wide gaps between its parts. */
function toBox({ node, operator, reads, detail, state_rows, state_bytes, spilled_bytes }: Fields) {
  const [head = "", ...notes] = (detail ?? "").split(/ {4}/);
  const heading = [`${operator} ${reads} `, `${operator} `].find((start) => `${head} `.startsWith(start));
  const work = head.slice(heading?.length);
  const keeps = notes.find((note) => note.startsWith("keeps"));

  const content = (
    <article className={keeps ? "node operator stateful" : "node operator"} title={detail ?? undefined}>
      <header>
        <strong>{operator}</strong>
        {reads && <Link href={stageLink(reads)}>{reads}</Link>}
        {Number(spilled_bytes) > 0 && <Badge tone="warn">{bytes(spilled_bytes)} on disk</Badge>}
        {(keeps || Number(state_bytes) > 0) && (
          <Badge tone="accent">
            {plural(Number(state_rows), "row")} · {bytes(state_bytes ?? 0)}
          </Badge>
        )}
      </header>
      {work && <code style={{ WebkitLineClamp: lines(work) }}>{work}</code>}
      {keeps && <p style={{ WebkitLineClamp: lines(keeps) }}>{keeps}</p>}
    </article>
  );
  return { id: node ?? "", width: WIDTH, height: 44 + LINE.height * (lines(work) + lines(keeps)), content };
}

function Plan({ operators }: { operators: Fields[] }) {
  if (operators.length === 0) {
    return (
      <Empty icon={Network} title="No operators">
        Only materialized views and sinks run operators, and none has this name.
      </Empty>
    );
  }
  const arrows = operators.flatMap(({ node, inputs }) =>
    (inputs?.match(/\d+/g) ?? []).map((from) => ({ from, to: node ?? "" })),
  );
  return (
    <div className="graph">
      <Diagram label="Operators" boxes={operators.map(toBox)} arrows={arrows} downward />
    </div>
  );
}

/** The dataflow that maintains one relation. */
export function OperatorsPage({ name }: { name: string }) {
  const load = useCallback((signal: AbortSignal) => query(OPERATORS, { parameters: [name], signal }), [name]);
  const operators = useLoad(load, POLL_MS);
  useTitle(name);
  return (
    <>
      <PageHeader title={name} about="Its operators, from its inputs down, with the state that each keeps.">
        <Link className="button" href={stageLink(name)}>
          <ArrowLeft /> Graph
        </Link>
      </PageHeader>
      <Monitor loaded={operators}>{(data) => <Plan operators={data} />}</Monitor>
    </>
  );
}
