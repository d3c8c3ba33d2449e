import { Download, Pause, Play, X } from "lucide-react";
import { useEffect, useState } from "react";
import type { LiveRows, Row, SqlError } from "../api/types";
import { useStream } from "../api/useStream";
import { downloadCsv } from "../lib/csv";
import { plural } from "../lib/format";
import { Badge, ErrorNote, IconButton, Loading, StreamBadge } from "../ui";
import { compare, settle, toLines } from "./changes";
import { type Line, ResultGrid } from "./ResultGrid";

/** As long as the animations of sql.css. */
const FLASH_MS = 2000;
const LOGGED_CHANGES = 60;

interface Change {
  id: number;
  epoch?: number;
  retracted: boolean;
  row: Row;
}

interface Shown {
  result: LiveRows;
  lines: Line[];
  /** Newest first. */
  log: Change[];
}

function advance(shown: Shown | undefined, result: LiveRows, epoch?: number): Shown {
  if (!shown || JSON.stringify(shown.result.columns) !== JSON.stringify(result.columns)) {
    return { result, lines: toLines(result.rows), log: [] };
  }
  const now = performance.now();
  const { lines, inserted, retracted } = compare(settle(shown.lines, now - FLASH_MS), result, now);
  const changes = [
    ...retracted.slice(0, LOGGED_CHANGES / 2).map((row) => ({ row, retracted: true })),
    ...inserted.slice(0, LOGGED_CHANGES / 2).map((row) => ({ row, retracted: false })),
  ];
  const newest = (shown.log[0]?.id ?? 0) + changes.length;
  const logged = changes.map((change, index) => ({ ...change, epoch, id: newest - index }));
  return { result, lines, log: [...logged, ...shown.log].slice(0, LOGGED_CHANGES) };
}

function ChangeLog({ log }: { log: Change[] }) {
  return (
    <aside className="change-log">
      <h3>Latest changes</h3>
      {log.length === 0 && <p>Inserts and retractions appear here as they happen.</p>}
      <ol aria-label="Latest changes" tabIndex={0}>
        {log.map(({ id, epoch, retracted, row }, index) => (
          <li key={id}>
            {epoch !== log[index - 1]?.epoch && <small>epoch {epoch}</small>}
            <code className={retracted ? "tone-bad" : "tone-good"}>
              <b>{retracted ? "−" : "+"}</b> {row.map((value) => value?.slice(0, 80) ?? "NULL").join(", ")}
            </code>
          </li>
        ))}
      </ol>
    </aside>
  );
}

interface Props {
  sql: string;
  onError: (error: SqlError) => void;
  onClose: () => void;
}

/** The result of one query, kept up to date. */
export function LivePane({ sql, onError, onClose }: Props) {
  const stream = useStream({ queries: { result: sql } });
  const [paused, setPaused] = useState(false);
  const [shown, setShown] = useState<Shown>();
  const latest = stream.results.get("result");
  const error = stream.error ?? (latest && "error" in latest ? latest.error : undefined);
  if (latest && "rows" in latest && latest !== shown?.result && !paused) {
    setShown(advance(shown, latest, stream.epoch));
  }

  const result = shown?.result;
  useEffect(() => {
    const unmark = () => setShown((shown) => shown && { ...shown, lines: settle(shown.lines, Infinity) });
    const timer = setTimeout(unmark, FLASH_MS);
    return () => clearTimeout(timer);
  }, [result]);

  useEffect(() => error && onError(error), [error, onError]);

  return (
    <section className={error ? "pane" : "pane grows"} aria-label="Live query">
      <header>
        {paused ? <Badge>Paused</Badge> : <StreamBadge status={error ? "failed" : stream.status} />}
        <code className="pane-query" title={sql}>
          {sql}
        </code>
        {result && !error && (
          <>
            <span className="pane-facts">
              {result.truncated && "first "}
              {plural(result.rows.length, "row")}
            </span>
            <IconButton
              icon={paused ? Play : Pause}
              label={paused ? "Resume" : "Pause"}
              onClick={() => setPaused(!paused)}
            />
            <IconButton
              icon={Download}
              label="Download CSV"
              onClick={() => downloadCsv("result", result.columns, result.rows)}
            />
          </>
        )}
        <IconButton icon={X} label="Stop the live query" onClick={onClose} />
      </header>
      {error ? (
        <ErrorNote error={error} />
      ) : shown ? (
        <>
          {shown.result.warning && <ErrorNote tone="warn" error={{ message: shown.result.warning }} />}
          <div className="live-body">
            <ResultGrid label="Live result" columns={shown.result.columns} lines={shown.lines} />
            <ChangeLog log={shown.log} />
          </div>
        </>
      ) : (
        <Loading>Catching up…</Loading>
      )}
    </section>
  );
}
