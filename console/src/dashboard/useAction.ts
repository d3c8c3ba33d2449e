import { useState } from "react";
import { toSqlError } from "../api/client";
import type { SqlError } from "../api/types";

/** Runs what a button starts, and keeps whether it is under way and how it last failed. */
export function useAction() {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<SqlError>();
  const run = (action: () => Promise<unknown>) => {
    setBusy(true);
    setError(undefined);
    void action()
      .catch((thrown: unknown) => setError(toSqlError(thrown)))
      .finally(() => setBusy(false));
  };
  return { run, busy, error, dismiss: () => setError(undefined) };
}
