import { useCallback, useEffect, useState } from "react";
import { toSqlError } from "./client";
import type { SqlError } from "./types";

export interface Loaded<T> {
  /** The last value that loaded. It stays when a later attempt fails. */
  data?: T;
  error?: SqlError;
  reload: () => void;
}

/** Calls `load`, which must keep its identity, and again after each `everyMs` while the page is visible. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, everyMs?: number): Loaded<T> {
  const [state, setState] = useState<{ load: unknown; data?: T; error?: SqlError }>({ load });
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    const run = async () => {
      const outcome = await load(signal).then(
        (data) => ({ data, error: undefined }),
        (thrown: unknown) => ({ error: toSqlError(thrown) }),
      );
      if (signal.aborted) return;
      setState((last) => ({ ...(last.load === load && last), load, ...outcome }));
      if (everyMs) timer = window.setTimeout(runWhenVisible, everyMs);
    };
    const runWhenVisible = () => {
      if (document.hidden) document.addEventListener("visibilitychange", run, { once: true, signal });
      else void run();
    };
    void run();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [load, everyMs, attempt]);

  const reload = useCallback(() => setAttempt((count) => count + 1), []);
  return state.load === load ? { data: state.data, error: state.error, reload } : { reload };
}
