import { Check, Download, Radio, X } from "lucide-react";
import { useMemo, useState } from "react";
import type { SqlResponse } from "../api/types";
import { downloadCsv } from "../lib/csv";
import { duration, plural } from "../lib/format";
import { Button, ErrorNote, IconButton } from "../ui";
import { ResultGrid } from "./ResultGrid";

const revealLast = (row: HTMLElement | null) => row?.scrollTo({ left: row.scrollWidth });

interface Props {
  response: SqlResponse;
  /** Follows the last statement, if it is a query. */
  onKeepLive?: () => void;
  onShowError?: () => void;
  onClose: () => void;
}

/** What a run gave: each statement's outcome, its notices, and the rows of the chosen one. */
export function OutputPane({ response: { results, error }, onKeepLive, onShowError, onClose }: Props) {
  const lastWithRows = results.findLastIndex(({ columns }) => columns);
  const [chosen, setChosen] = useState(lastWithRows < 0 ? results.length - 1 : lastWithRows);
  const { columns, rows, truncated, milliseconds } = results[chosen] ?? {};
  const lines = useMemo(() => (rows ?? []).map((row, index) => ({ key: String(index), row })), [rows]);
  const notices = results.flatMap(({ notices }) => notices);

  return (
    <section className={columns ? "pane grows" : "pane"} aria-label="Output">
      <header>
        <div className="outcomes" role="status" ref={revealLast}>
          {results.length === 0 && (
            <span className="muted">{error ? "Failed" : "There was nothing to run"}</span>
          )}
          {results.map(({ tag }, index) => (
            <Button
              key={index}
              variant="quiet"
              icon={Check}
              aria-pressed={results.length > 1 && index === chosen}
              onClick={() => setChosen(index)}
            >
              {tag}
            </Button>
          ))}
        </div>
        {milliseconds !== undefined && (
          <span className="pane-facts">
            {rows && `${truncated ? "first " : ""}${plural(rows.length, "row")} · `}
            {duration(milliseconds / 1000)}
          </span>
        )}
        {columns && onKeepLive && chosen === results.length - 1 && (
          <Button icon={Radio} onClick={onKeepLive}>
            Keep live
          </Button>
        )}
        {columns && rows && (
          <IconButton
            icon={Download}
            label="Download CSV"
            onClick={() => downloadCsv("result", columns, rows)}
          />
        )}
        <IconButton icon={X} label="Close the output" onClick={onClose} />
      </header>
      {(error || notices.length > 0) && (
        <div className="pane-notes">
          {error && (
            <ErrorNote error={error}>
              {onShowError && <Button onClick={onShowError}>Show in the editor</Button>}
            </ErrorNote>
          )}
          {notices.map((notice, index) => (
            <ErrorNote key={index} error={notice} tone={notice.severity === "WARNING" ? "warn" : "neutral"} />
          ))}
        </div>
      )}
      {columns && <ResultGrid key={chosen} label="Result" columns={columns} lines={lines} />}
    </section>
  );
}
