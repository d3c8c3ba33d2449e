// The live page, `/d/NAME`. Its inputs are kept in the address, so that a link shares a filtered view.

import { LayoutDashboard, Lock, Pause, Pencil, Play, Share2, TriangleAlert } from "lucide-react";
import { type CSSProperties, useMemo, useState } from "react";
import type { SqlError, Value, Widget } from "../api/types";
import { type Stream, useStream } from "../api/useStream";
import { Link, navigate, useLocation, useTitle } from "../shell/router";
import { LogoutButton } from "../shell/session";
import { ThemeToggle } from "../shell/theme";
import { Badge, Button, Empty, ErrorNote, IconButton, Loading, StreamBadge } from "../ui";
import { designerPath, type Inputs, pagePath, submitForm } from "./api";
import { arrangeShown } from "./layout";
import { defaultOf, inputValues, textOption, titleOf } from "./options";
import { ShareDialog } from "./ShareDialog";
import { type Controls, WidgetCard } from "./WidgetCard";
import "./dashboard.css";

const NO_WIDGETS: Widget[] = [];
const NO_RESULTS: Stream["results"] = new Map();
const DENIED = "42501";
const MISSING = "42704";

/** An empty parameter is NULL, which differs from an absent one where the input has a default. */
function chosenIn(search: string): Inputs {
  return Object.fromEntries([...new URLSearchParams(search)].map(([name, text]) => [name, text || null]));
}

const isShown = ({ kind, allowed }: Widget) => kind !== "form" || allowed !== false;

interface GridProps {
  widgets: Widget[];
  results: Stream["results"];
  controls: Controls;
  /** The inputs, as the address has them. */
  search: string;
}

function Grid({ widgets, results, controls, search }: GridProps) {
  const places = useMemo(() => arrangeShown(widgets, isShown), [widgets]);
  // The results from before the inputs last changed stay, marked as stale, until each is replaced.
  const [before, setBefore] = useState({ search, results: NO_RESULTS });
  if (before.search !== search) setBefore({ search, results });
  const isStale = (name: string) => results.has(name) && results.get(name) === before.results.get(name);
  return (
    <div className="board-grid">
      {places.map(({ i, x, y, w, h }) => {
        const widget = widgets.find(({ name }) => name === i);
        const style = { "--left": x + 1, "--top": y + 1, "--width": w, "--height": h } as CSSProperties;
        return (
          widget && (
            <div
              key={i}
              className="board-cell"
              data-kind={widget.kind}
              data-height={h}
              data-stale={isStale(i)}
              style={style}
            >
              <WidgetCard widget={widget} result={results.get(i)} controls={controls} />
            </div>
          )
        );
      })}
    </div>
  );
}

function Unavailable({ error }: { error: SqlError }) {
  const denied = error.sqlstate === DENIED;
  return (
    <Empty
      icon={denied ? Lock : TriangleAlert}
      title={denied ? "This dashboard is not shared with you" : "There is no such dashboard"}
      action={
        <>
          <Button onClick={() => location.reload()}>Try again</Button>
          <Link className="button" href="/dashboards">
            See all dashboards
          </Link>
        </>
      }
    >
      {denied ? "Ask its owner for access." : "It may have been dropped, or its address mistyped."}
    </Empty>
  );
}

export function DashboardPage({ name }: { name: string }) {
  const search = useLocation().search.toString();
  const chosen = useMemo(() => chosenIn(search), [search]);
  // A pause holds for one set of inputs, so that changing one shows its effect.
  const [pausedAt, setPausedAt] = useState<Inputs>();
  const paused = pausedAt === chosen;
  const [sharing, setSharing] = useState(false);
  const { status, error, definition, editable, results } = useStream(
    paused ? null : { dashboard: name, inputs: chosen },
  );
  const widgets = definition?.widgets ?? NO_WIDGETS;
  const title = titleOf(definition ?? { name, options: {} });
  useTitle(title);

  const controls = useMemo((): Controls => {
    const inputs = inputValues(widgets, chosen);
    const setInput = (input: string, value: Value) => {
      const next = new URLSearchParams(location.search);
      const widget = widgets.find((widget) => widget.name === input);
      if (widget && value === defaultOf(widget)) next.delete(input);
      else next.set(input, value ?? "");
      navigate(pagePath(name) + (next.size > 0 ? `?${next}` : ""), { replace: true });
    };
    return { inputs, setInput, submit: (form, values) => submitForm(name, form, values, inputs) };
  }, [name, widgets, chosen]);

  const failure = status === "failed" ? error : undefined;
  const gone = failure?.sqlstate === DENIED || failure?.sqlstate === MISSING;
  const description = definition && textOption(definition.options, "description");
  return (
    <div className="board" data-status={status}>
      <header className="board-header">
        <Link className="board-home" href="/dashboards" aria-label="All dashboards" title="All dashboards">
          <img src="/assets/icon.svg" alt="" width={28} height={28} />
        </Link>
        <div className="board-title">
          <h1>{title}</h1>
          {description && <p title={description}>{description}</p>}
        </div>
        <div className="board-actions">
          {paused ? <Badge>Paused</Badge> : <StreamBadge status={status} />}
          {definition && !failure && (
            <IconButton
              icon={paused ? Play : Pause}
              label={paused ? "Resume updates" : "Pause updates"}
              onClick={() => setPausedAt(paused ? undefined : chosen)}
            />
          )}
          <ThemeToggle />
          <LogoutButton />
          {editable && !gone && (
            <>
              <Button icon={Share2} onClick={() => setSharing(true)}>
                <span className="wide-only">Share</span>
              </Button>
              <Link className="button" href={designerPath(name)}>
                <Pencil />
                <span className="wide-only">Edit</span>
              </Link>
            </>
          )}
        </div>
      </header>
      <main className="board-body">
        {failure && !gone && (
          <ErrorNote error={failure}>
            {search && <Link href={pagePath(name)}>Reset the inputs</Link>}
          </ErrorNote>
        )}
        {failure && gone ? (
          <Unavailable error={failure} />
        ) : !definition ? (
          !failure && <Loading />
        ) : widgets.some(isShown) ? (
          <Grid widgets={widgets} results={results} controls={controls} search={search} />
        ) : (
          <Empty icon={LayoutDashboard} title="This dashboard has nothing to show yet" />
        )}
      </main>
      {sharing && <ShareDialog name={name} address={location.href} onClose={() => setSharing(false)} />}
    </div>
  );
}
