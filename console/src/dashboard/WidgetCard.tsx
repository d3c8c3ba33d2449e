// One widget with its title, its tools and whatever state its query is in.

import { Download, Table2, TriangleAlert } from "lucide-react";
import { Component, memo, type ReactNode, useId, useState } from "react";
import type { LiveResult, LiveRows, SqlError, Value, Widget } from "../api/types";
import { downloadCsv } from "../lib/csv";
import { ErrorNote, IconButton, Loading } from "../ui";
import type { Inputs, Submitted } from "./api";
import { countOf } from "./format";
import { textOption, titleOf } from "./options";
import { ChartView } from "./widgets/ChartView";
import { GaugeView, NumberView } from "./widgets/Figure";
import { FormView } from "./widgets/FormView";
import { InputWidget } from "./widgets/InputWidget";
import { mapColumns, MapView } from "./widgets/MapView";
import { xColumn } from "./widgets/series";
import { TableView } from "./widgets/TableView";
import { indexed, Unsuitable, type ViewProps } from "./widgets/view";
import "./widgets/widgets.css";

/** What widgets share with their page. It keeps its identity until an input changes. */
export interface Controls {
  inputs: Inputs;
  setInput: (name: string, value: Value) => void;
  submit?: (form: string, values: Inputs) => Promise<Submitted>;
}

interface GuardProps {
  subject: unknown[];
  children: ReactNode;
}

interface GuardState {
  subject: unknown[];
  error?: SqlError;
}

/** Shows why a view could not be drawn, and tries again when its `subject` changes. */
class Guard extends Component<GuardProps, GuardState> {
  state: GuardState = { subject: this.props.subject };

  static getDerivedStateFromProps({ subject }: GuardProps, state: GuardState) {
    return subject.every((part, index) => part === state.subject[index])
      ? null
      : { subject, error: undefined };
  }

  static getDerivedStateFromError(thrown: unknown) {
    const message = thrown instanceof Error ? thrown.message : String(thrown);
    return { error: { message, hint: thrown instanceof Unsuitable ? thrown.hint : undefined } };
  }

  render() {
    return this.state.error ? <ErrorNote error={this.state.error} /> : this.props.children;
  }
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
  return <TableView {...view} keyIndex={xColumn(indexed(view.data.columns), options, kind).index} />;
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
  if (result && "error" in result) body = <ErrorNote error={result.error} />;
  else if (kind === "form")
    body = <FormView widget={widget} onSubmit={submit && ((values) => submit(name, values))} />;
  else if (data) {
    body = (
      <Guard subject={[widget, data, asTable]}>
        <Rows {...{ widget, asTable, title, options, data, selection }} />
        <Remarks data={data} single={single} />
      </Guard>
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
        {data && !single && (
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
