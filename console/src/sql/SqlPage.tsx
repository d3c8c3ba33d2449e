import type { EditorView } from "@codemirror/view";
import { PanelLeft, Play, Radio, Square, SquareTerminal } from "lucide-react";
import { useCallback, useEffect, useRef, useState } from "react";
import { loadCatalog } from "../api/catalog";
import { runSql, toSqlError } from "../api/client";
import type { SqlError, SqlResponse } from "../api/types";
import { useLoad } from "../api/useLoad";
import { type Mark, offsetOf, SqlEditor } from "../editor/SqlEditor";
import { recall, remember } from "../lib/storage";
import { useLeaveGuard, useTitle } from "../shell/router";
import { Button, Empty, IconButton, Loading } from "../ui";
import { EXAMPLE } from "./example";
import { LivePane } from "./LivePane";
import { OutputPane } from "./OutputPane";
import { Sidebar } from "./Sidebar";
import { Splitter } from "./Splitter";
import { type Excerpt, isQuery, selectionOrAll, statementAt } from "./statements";
import { takeHandover, useWorkspace } from "./workspace";
import "./sql.css";

const MAX_ROWS = 10_000;
const CATALOG_REFRESH_MS = 15_000;
const MODIFIER = /Mac|iP/.test(navigator.userAgent) ? "⌘" : "Ctrl";
const CANCELLED = { message: "cancelled", detail: "Statements that had already finished stay in effect." };

export function SqlPage() {
  const { text, write, history, record, clearHistory } = useWorkspace();
  const catalog = useLoad(loadCatalog, CATALOG_REFRESH_MS);
  const editor = useRef<EditorView>(null);
  const [running, setRunning] = useState<AbortController>();
  const [output, setOutput] = useState<{ response: SqlResponse; lastQuery?: Excerpt }>();
  const [live, setLive] = useState<Excerpt & { id: number }>();
  const [mark, setMark] = useState<Mark>();
  const [editorPercent, setEditorPercent] = useState(() => recall("editor-percent", 38));
  const [drawerOpen, setDrawerOpen] = useState(false);
  useTitle("SQL");
  useLeaveGuard(running !== undefined, "A statement is still running. Cancel it and leave?");
  useEffect(() => () => running?.abort(), [running]);

  /** Underlines the error's position, unless the text that it counts in has been edited since. */
  const markError = useCallback(({ sql, from }: Excerpt, { position, message }: SqlError) => {
    const unchanged = editor.current?.state.sliceDoc(from, from + sql.length) === sql;
    if (position && unchanged) setMark({ at: from + offsetOf(sql, position), message });
  }, []);

  async function run() {
    const state = editor.current?.state;
    if (!state || running) return;
    const excerpt = selectionOrAll(state);
    const controller = new AbortController();
    const { signal } = controller;
    setRunning(controller);
    setOutput(undefined);
    setMark(undefined);
    const response = await runSql(excerpt.sql, { maxRows: MAX_ROWS, signal }).catch((thrown: unknown) => ({
      results: [],
      error: signal.aborted ? CANCELLED : toSqlError(thrown),
    }));
    const last = statementAt(state, excerpt.from + excerpt.sql.length - 1);
    const followable = last && !response.error && isQuery(last.sql) && excerpt.sql.includes(last.sql);
    setRunning(undefined);
    setOutput({ response, lastQuery: followable ? last : undefined });
    record(excerpt.sql, response.error !== null);
    if (response.error) markError(excerpt, response.error);
    if (response.results.some(({ columns }) => !columns)) catalog.reload();
  }

  function follow(query: Excerpt | undefined) {
    if (!query) return;
    setLive((last) => ({ sql: query.sql.replace(/;\s*$/, ""), from: query.from, id: (last?.id ?? 0) + 1 }));
    setOutput(undefined);
    setMark(undefined);
    record(query.sql, false);
  }

  function runLive() {
    const state = editor.current?.state;
    if (!state) return;
    const { empty, head } = state.selection.main;
    follow(empty ? statementAt(state, head) : selectionOrAll(state));
  }

  /** Selects `sql` in the text, adding it at the end if need be, so that it alone is run next. */
  function add(sql: string, live: boolean) {
    const view = editor.current;
    if (!view) return;
    const existing = view.state.doc.toString();
    const kept = existing.trimEnd();
    const gap = kept === "" ? "" : kept.endsWith(";") ? "\n\n" : ";\n\n";
    const found = existing.indexOf(sql);
    const from = found < 0 ? kept.length + gap.length : found;
    view.dispatch({
      changes: found < 0 ? { from: kept.length, to: existing.length, insert: gap + sql } : [],
      selection: { anchor: from, head: kept === "" ? from : from + sql.length },
      scrollIntoView: true,
    });
    view.focus();
    setDrawerOpen(false);
    if (live) follow({ sql, from });
  }

  function insert(name: string) {
    editor.current?.dispatch(editor.current.state.replaceSelection(name));
    editor.current?.focus();
    setDrawerOpen(false);
  }

  function showError(at: number) {
    editor.current?.dispatch({ selection: { anchor: at }, scrollIntoView: true });
    editor.current?.focus();
  }

  const onLiveError = useCallback(
    (error: SqlError) => {
      if (!live) return;
      markError(live, error);
      record(live.sql, true);
    },
    [live, markError, record],
  );

  const arrive = useRef(() => {
    const handover = takeHandover();
    if (handover) add(handover.sql, handover.live);
    else if (matchMedia("(pointer: fine)").matches) editor.current?.focus();
  });
  useEffect(() => arrive.current(), []);

  return (
    <div className={drawerOpen ? "sql-page drawer-open" : "sql-page"}>
      <h1 className="visually-hidden">SQL</h1>
      <div className="sql-toolbar">
        <IconButton
          className="drawer-toggle"
          icon={PanelLeft}
          label="Catalog and history"
          aria-pressed={drawerOpen}
          onClick={() => setDrawerOpen(!drawerOpen)}
        />
        {running ? (
          <Button variant="danger" icon={Square} onClick={() => running.abort()}>
            Cancel
          </Button>
        ) : (
          <Button variant="primary" icon={Play} disabled={text.trim() === ""} onClick={run}>
            Run
          </Button>
        )}
        <Button icon={Radio} disabled={text.trim() === ""} onClick={runLive}>
          Run live
        </Button>
        <p className="shortcuts">
          <kbd>{MODIFIER} Enter</kbd> runs the selection, or everything
          <kbd>{MODIFIER} Shift Enter</kbd> follows the query at the cursor
        </p>
      </div>
      <div className="sql-work">
        <div className="sql-text" style={{ height: `${editorPercent}%` }}>
          <SqlEditor
            ref={editor}
            label="SQL"
            placeholder="SELECT …"
            value={text}
            catalog={catalog.data}
            mark={mark}
            numbered
            onChange={(text) => {
              write(text);
              setMark(undefined);
            }}
            onRun={(shifted) => (shifted ? runLive() : void run())}
          />
        </div>
        <Splitter
          percent={editorPercent}
          onChange={(percent) => {
            setEditorPercent(percent);
            remember("editor-percent", percent);
          }}
        />
        <div className="sql-results">
          {running && (
            <section className="pane">
              <Loading>Running…</Loading>
            </section>
          )}
          {output && (
            <OutputPane
              response={output.response}
              onKeepLive={output.lastQuery && (() => follow(output.lastQuery))}
              onShowError={mark && (() => showError(mark.at))}
              onClose={() => setOutput(undefined)}
            />
          )}
          {live && (
            <LivePane key={live.id} sql={live.sql} onError={onLiveError} onClose={() => setLive(undefined)} />
          )}
          {!running && !output && !live && (
            <Empty
              icon={SquareTerminal}
              title="Results appear here"
              action={<Button onClick={() => add(EXAMPLE, false)}>Insert an example</Button>}
            >
              Run a query once, or run it live to watch its rows being inserted and retracted as the data
              changes.
            </Empty>
          )}
        </div>
      </div>
      <Sidebar
        catalog={catalog}
        history={history}
        onInsert={insert}
        onAdd={add}
        onClearHistory={clearHistory}
      />
    </div>
  );
}
