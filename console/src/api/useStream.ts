import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";
import { ApiError, send } from "./client";
import type { Definition, LiveResult, SqlError, StreamRequest } from "./types";

export type StreamStatus = "connecting" | "live" | "reconnecting" | "failed";

export interface Stream {
  status: StreamStatus;
  /** Why the status is `failed`. */
  error?: SqlError;
  definition?: Definition;
  editable?: boolean;
  epoch?: number;
  /** Each widget's latest result, which keeps its identity until it changes. */
  results: ReadonlyMap<string, LiveResult>;
}

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 3000;
/** The server speaks every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 40_000;
const HIDDEN_MS = 15_000;
const SERVER_STOPPING = "57P01";

type Report = (change: (stream: Stream) => Stream) => void;

/** The results of the widgets that are as they were. Another may never get a new one, such as a mended form. */
function stillValid({ definition, results }: Stream, next: Definition): Stream["results"] {
  const described = (name: string, within?: Definition) =>
    JSON.stringify(within?.widgets.find((widget) => widget.name === name));
  return new Map([...results].filter(([name]) => described(name, definition) === described(name, next)));
}

/** Reads one connection to its end. Throws an `ApiError` for a refusal or a `failure` event. */
async function listen(body: StreamRequest, signal: AbortSignal, opened: () => void, report: Report) {
  const response = await send("/api/stream", body, signal);
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  opened();
  const parser = createParser({
    onEvent({ event, data }) {
      if (event === "failure") {
        const error = JSON.parse(data) as SqlError;
        throw new ApiError(error, error.sqlstate === SERVER_STOPPING ? 503 : 400);
      } else if (event === "dashboard") {
        const dashboard = JSON.parse(data) as { definition: Definition; editable: boolean };
        report((stream) => ({ ...stream, ...dashboard, results: stillValid(stream, dashboard.definition) }));
      } else if (event === "update") {
        const { epoch, widgets } = JSON.parse(data) as { epoch: number; widgets: Record<string, LiveResult> };
        report((stream) => ({
          ...stream,
          epoch,
          results: new Map([...stream.results, ...Object.entries(widgets)]),
        }));
      }
    },
  });
  for (;;) {
    const silence = setTimeout(() => void reader.cancel(), SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(silence));
    if (done) return;
    parser.feed(value);
  }
}

/** Keeps a stream open, through breaks and restarts, until it is aborted or refused. */
async function follow(body: StreamRequest, signal: AbortSignal, report: Report) {
  let delay = FIRST_RETRY_MS;
  const opened = () => {
    delay = FIRST_RETRY_MS;
    report((stream) => ({ ...stream, status: "live", error: undefined }));
  };
  while (!signal.aborted) {
    try {
      await listen(body, signal, opened, report);
    } catch (thrown) {
      if (
        thrown instanceof ApiError &&
        thrown.status >= 400 &&
        thrown.status < 500 &&
        thrown.status !== 429
      ) {
        return report((stream) => ({ ...stream, status: "failed", error: thrown.error }));
      }
    }
    report((stream) => ({ ...stream, status: "reconnecting" }));
    // The jitter spreads out the viewers that one restart has cut off.
    await new Promise((resolve) => setTimeout(resolve, delay * (0.5 + Math.random())));
    delay = Math.min(delay * 2, LAST_RETRY_MS);
  }
}

/** False once the tab has been hidden for a while. Its stream then closes, since all tabs share a few connections. */
function useIsWatched(): boolean {
  const [watched, setWatched] = useState(true);
  useEffect(() => {
    let timer: number | undefined;
    const notice = () => {
      clearTimeout(timer);
      if (document.hidden) timer = window.setTimeout(() => setWatched(false), HIDDEN_MS);
      else setWatched(true);
    };
    notice();
    document.addEventListener("visibilitychange", notice);
    return () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", notice);
    };
  }, []);
  return watched;
}

/**
 * Follows `POST /api/stream`; a `null` request closes it. When the request changes, the old results stay until
 * new ones come, and the old connection stays until the new one speaks, so that shared queries keep running.
 */
export function useStream(request: StreamRequest | null): Stream {
  const [stream, setStream] = useState<Stream>({ status: "connecting", results: new Map() });
  const [open] = useState(() => new Set<AbortController>());
  const body = useIsWatched() && request ? JSON.stringify(request) : null;

  useEffect(() => {
    const closeAll = (but?: AbortController) => {
      for (const other of open) if (other !== but && open.delete(other)) other.abort();
    };
    if (body === null) return closeAll();
    // A browser has few connections to a host: of the earlier ones, only the oldest is worth keeping.
    closeAll([...open][0]);
    const connection = new AbortController();
    open.add(connection);
    let current = true;
    void follow(JSON.parse(body) as StreamRequest, connection.signal, (change) => {
      if (!current) return;
      closeAll(connection);
      setStream(change);
    });
    return () => {
      current = false;
    };
  }, [body, open]);

  useEffect(() => () => open.forEach((connection) => connection.abort()), [open]);
  return stream;
}
