// The side panel: the settings of the selected widget, or else of the dashboard.

import { Copy, Trash2, X } from "lucide-react";
import { useState } from "react";
import type { Relation } from "../api/catalog";
import type { Definition, LiveResult, Options, Widget, WidgetKind } from "../api/types";
import { humanize } from "../dashboard/options";
import { Field, IconButton } from "../ui";
import { inputsOf, unusedName, withKind, withOptions } from "./edits";
import { OptionField, Select } from "./fields";
import { ALL_KINDS, KINDS, type OptionSpec, showsRows } from "./kinds";
import { QueryPanel } from "./QueryPanel";
import { plainName } from "./recipe";
import type { Change } from "./useDraft";

const TITLE: OptionSpec = { key: "title", label: "Title", control: "text" };
const DESCRIPTION: OptionSpec = { key: "description", label: "Description", control: "text" };
const INPUT_TYPES = [
  "text",
  "bigint",
  "numeric",
  "boolean",
  "date",
  "timestamp without time zone",
  "timestamp with time zone",
];

export const UNTITLED = "untitled";

interface DashboardProps {
  draft: Definition;
  /** The name under which it is stored, if it is. */
  storedName?: string;
  onChange: Change;
}

export function DashboardInspector({ draft, storedName, onChange }: DashboardProps) {
  const nameFor = ({ options }: Definition) => plainName(String(options.title ?? "")) || UNTITLED;
  const setOption = (key: string, value: Options[string]) => {
    const next = withOptions(draft, { [key]: value });
    // A new dashboard's name follows its title until it is given one of its own.
    const follows = storedName === undefined && draft.name === nameFor(draft);
    onChange(follows ? { ...next, name: nameFor(next) } : next, key);
  };
  const copying = storedName !== undefined && storedName !== draft.name;
  return (
    <>
      <header className="panel-header">
        <h2>Dashboard</h2>
      </header>
      <section className="panel-section single">
        <OptionField
          spec={TITLE}
          options={draft.options}
          placeholder={humanize(draft.name)}
          onChange={setOption}
        />
        <OptionField spec={DESCRIPTION} options={draft.options} onChange={setOption} />
        <Field
          label="Name"
          hint={
            copying
              ? `Saving makes a copy, and leaves ${storedName} as it is.`
              : `Its address is /d/${draft.name}`
          }
        >
          <input
            value={draft.name}
            autoCapitalize="none"
            spellCheck={false}
            onChange={({ target }) => onChange({ ...draft, name: target.value }, "name")}
          />
        </Field>
      </section>
    </>
  );
}

/** Renames on Enter or on leaving the field, since a half-typed name may be another widget's. */
function NameField({
  widget,
  taken,
  onRename,
}: {
  widget: Widget;
  taken: string[];
  onRename: (name: string) => void;
}) {
  const [typed, setTyped] = useState<string>();
  const name = plainName(typed ?? "");
  const clash = name !== widget.name && taken.includes(name);
  const commit = () => {
    if (name !== "" && name !== widget.name && !clash) onRename(name);
    setTyped(undefined);
  };
  const usage = widget.kind === "input" && `Queries read it as :${widget.name}`;
  return (
    <Field label="Name" hint={clash ? "Another widget has this name." : usage}>
      <input
        value={typed ?? widget.name}
        aria-invalid={clash}
        autoCapitalize="none"
        spellCheck={false}
        onChange={({ target }) => setTyped(target.value)}
        onBlur={commit}
        onKeyDown={({ key }) => key === "Enter" && commit()}
      />
    </Field>
  );
}

interface WidgetProps {
  draft: Definition;
  widget: Widget;
  /** Whether its name is only a suggestion, which follows its title or its data. */
  isUnnamed: boolean;
  result?: LiveResult;
  catalog: Relation[];
  onChange: (widget: Widget, topic?: string) => void;
  onRename: (name: string) => void;
  onDuplicate: () => void;
  onRemove: () => void;
  onClose: () => void;
}

export function WidgetInspector({
  draft,
  widget,
  isUnnamed,
  result,
  catalog,
  onChange,
  ...actions
}: WidgetProps) {
  const { name, kind, options } = widget;
  const { label, icon: Icon, options: specs } = KINDS[kind];
  const inputs = inputsOf(draft);
  const columns = result && "columns" in result ? result.columns : [];
  const taken = draft.widgets.map(({ name }) => name);
  const suggestName = (next: Widget, suggestion: string) => {
    const wanted = suggestion || kind;
    const isFree = wanted === name || !taken.includes(wanted);
    return isUnnamed ? { ...next, name: isFree ? wanted : unusedName(draft, wanted, name) } : next;
  };
  const setOption = (key: string, value: Options[string]) => {
    const next = withOptions(widget, { [key]: value });
    onChange(key === "title" ? suggestName(next, plainName(String(value ?? ""))) : next, key);
  };
  const field = (spec: OptionSpec, placeholder?: string) => (
    <OptionField key={spec.key} {...{ spec, options, placeholder, columns, inputs }} onChange={setOption} />
  );
  return (
    <>
      <header className="panel-header">
        <Icon />
        <h2>{label}</h2>
        <IconButton icon={Copy} label="Duplicate widget" onClick={actions.onDuplicate} />
        <IconButton icon={Trash2} label="Remove widget" onClick={actions.onRemove} />
        <IconButton icon={X} label="Back to the dashboard's settings" onClick={actions.onClose} />
      </header>
      <section className="panel-section">
        {field(TITLE, humanize(name))}
        <NameField widget={widget} taken={taken} onRename={actions.onRename} />
      </section>
      <QueryPanel
        {...{ widget, catalog, inputs, suggestName, onChange }}
        error={result && "error" in result ? result.error : undefined}
      />
      <section className="panel-section" aria-label="Options">
        <header>
          <h3>Options</h3>
        </header>
        <div className="whole">{field(DESCRIPTION)}</div>
        {kind === "input" && (
          <div className="whole">
            <Select
              label="Type"
              value={widget.type}
              choices={INPUT_TYPES}
              onChange={(type) => onChange({ ...widget, type })}
            />
          </div>
        )}
        {showsRows(kind) && (
          <div className={kind === "number" || kind === "gauge" ? undefined : "whole"}>
            <Select
              label="Show as"
              value={kind}
              choices={ALL_KINDS.filter(showsRows).map((kind) => [kind, KINDS[kind].label])}
              onChange={(kind) => onChange(withKind(widget, kind as WidgetKind))}
            />
          </div>
        )}
        {specs.map((spec) => field(spec))}
      </section>
    </>
  );
}
