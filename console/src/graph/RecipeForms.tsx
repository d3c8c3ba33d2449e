import { Plus, X } from "lucide-react";
import type { ReactNode } from "react";
import type { Relation } from "../api/catalog";
import type { Column } from "../api/types";
import { Button, ErrorNote, Field, IconButton } from "../ui";
import {
  AGGREGATES,
  type Condition,
  type Filter,
  firstCondition,
  type Join,
  likelyKey,
  type Measure,
  operandsOf,
  type Span,
  takesValue,
  TESTS,
  timeColumns,
  UNITS,
  type Window,
} from "./recipes";

interface FormProps<T> {
  recipe: T;
  input: Relation;
  onChange: (recipe: T) => void;
}

interface SelectProps<T> {
  label?: string;
  value: T;
  options: readonly T[];
  /** What to show for each option, if not the option itself. */
  describe?: (option: T) => string;
  onChange: (value: T) => void;
}

function Select<T extends string>({ label, value, options, describe, onChange }: SelectProps<T>) {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.target.value as T)}>
      {options.map((option) => (
        <option key={option} value={option}>
          {describe?.(option) ?? option}
        </option>
      ))}
    </select>
  );
}

interface ListProps<T> {
  legend: string;
  noun: string;
  items: T[];
  blank: T;
  onChange: (items: T[]) => void;
  children: (item: T, change: (fields: Partial<T>) => void) => ReactNode;
}

/** One or more rows of controls. */
function List<T>({ legend, noun, items, blank, onChange, children }: ListProps<T>) {
  return (
    <fieldset className="recipe-list">
      <legend className="field-label">{legend}</legend>
      {items.map((item, index) => (
        <div key={index} className="recipe-row">
          {children(item, (fields) => onChange(items.with(index, { ...item, ...fields })))}
          {items.length > 1 && (
            <IconButton
              icon={X}
              label={`Remove this ${noun}`}
              onClick={() => onChange(items.toSpliced(index, 1))}
            />
          )}
        </div>
      ))}
      <Button variant="quiet" icon={Plus} onClick={() => onChange([...items, blank])}>
        Add a {noun}
      </Button>
    </fieldset>
  );
}

const names = (columns: Column[]) => columns.map(({ name }) => name);

export function FilterForm({ recipe, input, onChange }: FormProps<Filter>) {
  const isText = (column: string) => input.columns.find(({ name }) => name === column)?.category === "text";
  return (
    <>
      <List
        legend="Keep the rows where"
        noun="condition"
        items={recipe.conditions}
        blank={firstCondition(input)}
        onChange={(conditions) => onChange({ ...recipe, conditions })}
      >
        {(condition, change) => (
          <>
            <Select
              label="Column"
              value={condition.column}
              options={names(input.columns)}
              onChange={(column) => change({ column })}
            />
            <Select
              label="Test"
              value={condition.test}
              options={Object.keys(TESTS) as Condition["test"][]}
              onChange={(test) => change({ test })}
            />
            {takesValue(condition) && (
              <input
                aria-label="Value"
                placeholder="Value"
                required={!isText(condition.column)}
                value={condition.value}
                onChange={(event) => change({ value: event.target.value })}
              />
            )}
          </>
        )}
      </List>
      {recipe.conditions.length > 1 && (
        <Field label="A row must meet">
          <Select
            value={recipe.match}
            options={["AND", "OR"]}
            describe={(match) => (match === "AND" ? "all the conditions" : "any of the conditions")}
            onChange={(match) => onChange({ ...recipe, match })}
          />
        </Field>
      )}
    </>
  );
}

export function JoinForm({ recipe, input, catalog, onChange }: FormProps<Join> & { catalog: Relation[] }) {
  const { other } = recipe;
  const others = new Map(
    catalog.filter(({ schema }) => schema !== "millrace").map((other) => [other.sql, other]),
  );
  const choose = (sql: string) => {
    const other = others.get(sql);
    onChange({ ...recipe, other, keys: other ? [likelyKey(input, other)] : [] });
  };
  const kept = {
    JOIN: "rows that match",
    "LEFT JOIN": `every row of ${input.name}`,
    "FULL JOIN": "every row of both",
  };
  return (
    <>
      <div className="recipe-row">
        <Field label="Join with">
          <Select
            value={other?.sql ?? ""}
            options={["", ...others.keys()]}
            describe={(sql) => others.get(sql)?.name ?? "Choose a relation…"}
            onChange={choose}
          />
        </Field>
        <Field label="Keep">
          <Select
            value={recipe.type}
            options={["JOIN", "LEFT JOIN", "FULL JOIN"]}
            describe={(type) => kept[type]}
            onChange={(type) => onChange({ ...recipe, type })}
          />
        </Field>
      </div>
      {other && (
        <List
          legend="Rows match when"
          noun="key"
          items={recipe.keys}
          blank={likelyKey(input, other)}
          onChange={(keys) => onChange({ ...recipe, keys })}
        >
          {({ left, right }, change) => (
            <>
              <Select
                label={`Column of ${input.name}`}
                value={left}
                options={names(input.columns)}
                onChange={(left) => change({ left })}
              />
              =
              <Select
                label={`Column of ${other.name}`}
                value={right}
                options={names(other.columns)}
                onChange={(right) => change({ right })}
              />
            </>
          )}
        </List>
      )}
      {other && recipe.type !== "FULL JOIN" && (
        <label className="check">
          <input
            type="checkbox"
            checked={recipe.lookup}
            onChange={(event) => onChange({ ...recipe, lookup: event.target.checked })}
          />
          Look each row up once, on arrival, and never revise it
        </label>
      )}
    </>
  );
}

function SpanField({ label, span, onChange }: { label: string; span: Span; onChange: (span: Span) => void }) {
  return (
    <div className="recipe-row">
      <Field label={label}>
        <input
          type="number"
          min={1}
          required
          value={span.amount}
          onChange={(event) => onChange({ ...span, amount: event.target.value })}
        />
      </Field>
      <Select
        label={`Unit of the ${label.toLowerCase()}`}
        value={span.unit}
        options={UNITS}
        describe={(unit) => `${unit}s`}
        onChange={(unit) => onChange({ ...span, unit })}
      />
    </div>
  );
}

const SHAPES = { TUMBLE: "Tumbling", HOP: "Hopping", SESSION: "Sessions" };

export function WindowForm({ recipe, input, onChange }: FormProps<Window>) {
  const { shape, groups } = recipe;
  const set = (fields: Partial<Window>) => onChange({ ...recipe, ...fields });
  if (recipe.time === "") {
    const hint = "A window groups rows by a timestamp.";
    return <ErrorNote tone="warn" error={{ message: `${input.name} has no timestamp column`, hint }} />;
  }
  const aggregates = (Object.keys(AGGREGATES) as Measure["aggregate"][]).filter(
    (aggregate) => aggregate === "count of rows" || operandsOf(aggregate, input).length > 0,
  );
  return (
    <>
      <div className="recipe-row">
        <Field label="Windows">
          <Select
            value={shape}
            options={["TUMBLE", "HOP", "SESSION"]}
            describe={(shape) => SHAPES[shape]}
            onChange={(shape) => set({ shape })}
          />
        </Field>
        <Field label="Time column">
          <Select
            value={recipe.time}
            options={names(timeColumns(input))}
            onChange={(time) => set({ time })}
          />
        </Field>
      </div>
      <SpanField
        label={shape === "SESSION" ? "Gap" : "Size"}
        span={recipe.size}
        onChange={(size) => set({ size })}
      />
      {shape === "HOP" && (
        <SpanField label="Slide" span={recipe.slide} onChange={(slide) => set({ slide })} />
      )}
      <fieldset className="recipe-choices">
        <legend className="field-label">Group by</legend>
        {names(input.columns)
          .filter((name) => name !== "window_start" && name !== "window_end")
          .map((name) => (
            <label key={name} className="check">
              <input
                type="checkbox"
                checked={groups.includes(name)}
                onChange={({ target }) =>
                  set({
                    groups: target.checked ? [...groups, name] : groups.filter((group) => group !== name),
                  })
                }
              />
              {name}
            </label>
          ))}
      </fieldset>
      <List<Measure>
        legend="Compute"
        noun="measure"
        items={recipe.measures}
        blank={{ aggregate: "count of rows", column: "" }}
        onChange={(measures) => set({ measures })}
      >
        {({ aggregate, column }, change) => (
          <>
            <Select
              label="Aggregate"
              value={aggregate}
              options={aggregates}
              onChange={(aggregate) => {
                const operands = names(operandsOf(aggregate, input));
                change({ aggregate, column: operands.includes(column) ? column : (operands[0] ?? "") });
              }}
            />
            {column !== "" && (
              <Select
                label="Column"
                value={column}
                options={names(operandsOf(aggregate, input))}
                onChange={(column) => change({ column })}
              />
            )}
          </>
        )}
      </List>
      <label className="check">
        <input
          type="checkbox"
          checked={recipe.final}
          onChange={(event) => set({ final: event.target.checked })}
        />
        Show a window only once the watermark has closed it
      </label>
    </>
  );
}
