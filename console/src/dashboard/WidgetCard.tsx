// One widget with its title, its tools and whatever state its query is in.

import { Download, Table2, TriangleAlert } from "lucide-react";
import { memo, useId, useState } from "react";
import type { LiveResult, LiveRows, SqlError, Value, Widget } from "../api/types";
import { downloadCsv } from "../lib/csv";
import { Boundary } from "../shell/Boundary";
import { ErrorNote, IconButton, Loading } from "../ui";
import type { Inputs, Submitted } from "./api";
import { countOf } from "./format";
import { textOption, titleOf } from "./options";
import { ChartView } from "./widgets/ChartView";
import { gaugeColumn, GaugeView, NumberView, valueColumn } from "./widgets/Figure";
import { FormView } from "./widgets/FormView";
import { InputWidget } from "./widgets/InputWidget";
import { mapColumns, MapView } from "./widgets/MapView";
import { chartColumns } from "./widgets/series";
import { TableView } from "./widgets/TableView";
import { indexed, Unsuitable, type ViewProps } from "./widgets/view";
import "./widgets/widgets.css";

/** What widgets share with their page. It keeps its identity until an input changes. */
export interface Controls {
  inputs: Inputs;
  setInput: (name: string, value: Value) => void;
  submit?: (form: string, values: Inputs) => Promise<Submitted>;
}

/** Why a widget cannot be drawn from these columns, if it cannot. */
function unsuitability({ kind, options }: Widget, data: LiveRows): SqlError | undefined {
  const columns = indexed(data.columns);
  try {
    if (kind === "number") valueColumn(columns, options);
    if (kind === "gauge") gaugeColumn(columns, options);
    if (kind === "line" || kind === "bar") chartColumns(data, options, kind);
    if (kind === "map") mapColumns(columns, options);
  } catch (thrown) {
    if (thrown instanceof Unsuitable) return { message: thrown.message, hint: thrown.hint };
    throw thrown;
  }
  return undefined;
}

function Rows({ widget, asTable, ...view }: ViewProps & { widget: Widget; asTable: boolean }) {
  const { kind, options } = widget;
  if (kind === "number") return <NumberView {...view} />;
  if (kind === "gauge") return <GaugeView {...view} />;
  if (kind === "map") {
    if (!asTable) return <MapView {...view} />;
    return <TableView {...view} keyIndex={mapColumns(indexed(view.data.columns), options).key?.index} />;
  }
  if (view.data.rows.length === 0) return <p className="widget-empty">No rows to show</p>;
  if (kind !== "line" && kind !== "bar") return <TableView {...view} />;
  if (!asTable) return <ChartView key={`${kind} ${options.horizontal}`} kind={kind} {...view} />;
  return <TableView {...view} keyIndex={chartColumns(view.data, options, kind).x.index} />;
}

function Remarks({ data, single }: { data: LiveRows; single: boolean }) {
  const cut = single ? data.rows.length > 1 : data.truncated;
  return (
    <>
      {cut && (
        <p className="widget-remark">
          Only the first {single ? "row is" : `${countOf(data.rows.length, "row")} are`} shown
        </p>
      )}
      {data.warning && (
        <p className="widget-remark warning" title={data.warning}>
          <TriangleAlert /> {data.warning}
        </p>
      )}
    </>
  );
}

interface Props {
  widget: Widget;
  result?: LiveResult;
  controls: Controls;
}

export const WidgetCard = memo(function WidgetCard({ widget, result, controls }: Props) {
  const heading = useId();
  const [asTable, setAsTable] = useState(false);
  const { name, kind, options } = widget;
  const { inputs, setInput, submit } = controls;
  if (kind === "input") {
    const onChange = (value: Value) => setInput(name, value);
    return <InputWidget widget={widget} result={result} value={inputs[name] ?? null} onChange={onChange} />;
  }

  const title = titleOf(widget);
  const description = textOption(options, "description");
  const data = result && "rows" in result ? result : undefined;
  const error = result && ("error" in result ? result.error : unsuitability(widget, result));
  const single = kind === "number" || kind === "gauge";
  const input = textOption(options, "sets");
  const selection =
    input === undefined
      ? undefined
      : {
          input,
          value: inputs[input] ?? null,
          toggle: (value: Value) => setInput(input, value === inputs[input] ? null : value),
        };

  let body = <Loading />;
  if (error) body = <ErrorNote error={error} />;
  else if (kind === "form")
    body = <FormView widget={widget} onSubmit={submit && ((values) => submit(name, values))} />;
  else if (data) {
    body = (
      <Boundary>
        <Rows {...{ widget, asTable, title, options, data, selection }} />
        <Remarks data={data} single={single} />
      </Boundary>
    );
  }

  return (
    <section className="card widget" aria-labelledby={heading}>
      <header>
        <div className="widget-heading">
          <h2 id={heading} title={title}>
            {title}
          </h2>
          {description && <p title={description}>{description}</p>}
        </div>
        {data && !error && !single && (
          <div className="widget-tools">
            {kind !== "table" && (
              <IconButton
                icon={Table2}
                label="Show as a table"
                aria-pressed={asTable}
                onClick={() => setAsTable(!asTable)}
              />
            )}
            <IconButton
              icon={Download}
              label="Download as CSV"
              onClick={() => downloadCsv(name, data.columns, data.rows)}
            />
          </div>
        )}
      </header>
      <div className="widget-body">{body}</div>
    </section>
  );
});
