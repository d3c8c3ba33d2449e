import { useEffect, useMemo, useState } from "react";
import type { Definition, StreamRequest, Value } from "../api/types";
import { useStream } from "../api/useStream";
import type { Inputs } from "../dashboard/api";
import { inputValues } from "../dashboard/options";
import type { Controls } from "../dashboard/WidgetCard";

const TYPING_PAUSE_MS = 350;

/** Streams a draft's queries. Its options stay here, so that moving or restyling a widget restarts nothing. */
export function usePreview({ widgets }: Definition) {
  const [chosen, setChosen] = useState<Inputs>({});
  const controls = useMemo(
    (): Controls => ({
      inputs: inputValues(widgets, chosen),
      setInput: (name: string, value: Value) => setChosen((last) => ({ ...last, [name]: value })),
    }),
    [widgets, chosen],
  );

  const queries = widgets
    .filter(({ kind, sql }) => kind === "input" || sql !== null)
    .map(({ name, kind, type, sql }) => ({ name, kind, type, sql, options: {} }));
  const request: StreamRequest = {
    definition: { name: "preview", options: {}, widgets: queries },
    inputs: controls.inputs,
  };
  const wanted = JSON.stringify(queries.length > 0 ? request : null);
  const [sent, setSent] = useState(wanted);
  useEffect(() => {
    const timer = setTimeout(() => setSent(wanted), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [wanted]);
  const { status, error, definition, results } = useStream(JSON.parse(sent) as StreamRequest | null);

  // Only the server knows a form's fields and an input's category.
  const described = useMemo(
    () =>
      widgets.map((widget) => {
        const known = definition?.widgets.find(({ name }) => name === widget.name);
        return { ...widget, fields: known?.fields, category: known?.category };
      }),
    [widgets, definition],
  );
  return {
    widgets: described,
    controls,
    /** Absent while there is nothing to stream. */
    status: queries.length > 0 ? status : undefined,
    error: queries.length > 0 && status === "failed" ? error : undefined,
    resultOf: (name: string) =>
      queries.some((query) => query.name === name && query.sql) ? results.get(name) : undefined,
  };
}

export type Preview = ReturnType<typeof usePreview>;
