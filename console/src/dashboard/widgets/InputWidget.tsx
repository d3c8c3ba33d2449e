// A control whose value the other widgets read as a parameter.

import { X } from "lucide-react";
import { useEffect, useId, useRef, useState } from "react";
import type { LiveResult, LiveRows, Value, Widget } from "../../api/types";
import { IconButton } from "../../ui";
import { formatCell } from "../format";
import { textOption, titleOf } from "../options";
import { ValueControl } from "./ValueControl";

/** Each new value starts new queries, so typing waits for a pause. */
const TYPING_PAUSE_MS = 450;

interface Props {
  widget: Widget;
  /** The choices, if the input has a query. */
  result?: LiveResult;
  value: Value;
  onChange: (value: Value) => void;
}

function choicesOf({ columns, rows }: LiveRows): Map<string, string> {
  const choices = new Map<string, string>();
  for (const [value, label] of rows) {
    if (value && columns[0]) choices.set(value, label ?? formatCell(value, columns[0]));
  }
  return choices;
}

export function InputWidget({ widget, result, value, onChange }: Props) {
  const id = useId();
  const title = titleOf(widget);
  const placeholder = textOption(widget.options, "placeholder") ?? "All";
  const [typed, setTyped] = useState<string>();
  const timer = useRef<number>(undefined);
  useEffect(() => () => clearTimeout(timer.current), []);

  const commit = (text: string) => {
    clearTimeout(timer.current);
    setTyped(undefined);
    onChange(text === "" ? null : text);
  };
  const type = (text: string) => {
    clearTimeout(timer.current);
    setTyped(text);
    timer.current = window.setTimeout(() => commit(text), TYPING_PAUSE_MS);
  };

  const rows = result && "rows" in result ? result : undefined;
  const choices = [...(rows ? choicesOf(rows) : [])];
  if (value !== null && !choices.some(([choice]) => choice === value)) choices.unshift([value, value]);
  const options = choices.map(([choice, label]) => (
    <option key={choice} value={choice}>
      {label}
    </option>
  ));
  return (
    <div className="card widget input-widget" title={textOption(widget.options, "description")}>
      <label htmlFor={id}>{title}</label>
      {rows && !rows.truncated ? (
        <select id={id} value={value ?? ""} onChange={({ target }) => commit(target.value)}>
          <option value="">{placeholder}</option>
          {options}
        </select>
      ) : (
        // Choices that were cut short are only suggestions, since the wanted one may be missing.
        <ValueControl
          id={id}
          list={rows && `${id}-choices`}
          type={widget.type ?? "text"}
          category={widget.category ?? "text"}
          placeholder={placeholder}
          value={typed ?? value ?? ""}
          onChange={type}
          onKeyDown={({ key }) => key === "Enter" && typed !== undefined && commit(typed)}
        />
      )}
      {rows?.truncated && <datalist id={`${id}-choices`}>{options}</datalist>}
      {value !== null && <IconButton icon={X} label={`Clear ${title}`} onClick={() => commit("")} />}
      {result && "error" in result && (
        <p className="input-error" role="alert" title={result.error.message}>
          {result.error.message}
        </p>
      )}
    </div>
  );
}
