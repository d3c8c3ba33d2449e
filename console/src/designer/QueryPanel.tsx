// A widget's data: a relation and its columns, or SQL.

import { useState } from "react";
import type { Relation } from "../api/catalog";
import type { SqlError, Widget } from "../api/types";
import { humanize } from "../dashboard/options";
import { offsetOf, SqlEditor } from "../editor/SqlEditor";
import { Button, Field } from "../ui";
import { withQuery } from "./edits";
import { Chips, Select } from "./fields";
import { showsRows } from "./kinds";
import {
  AGGREGATES,
  nameOf,
  outputsOf,
  type Recipe,
  recipeAsSql,
  recipeOf,
  suggest,
  summariesOf,
  summaryAsSql,
} from "./recipe";

interface RecipeProps {
  widget: Widget;
  recipe: Recipe;
  inputs: string[];
  onChange: (recipe: Recipe) => void;
}

function RecipeFields({ widget: { kind }, recipe, inputs, onChange }: RecipeProps) {
  const { relation, columns, summary, filters, order, limit } = recipe;
  const names = relation.columns.map(({ name }) => name);
  const summaries = summariesOf(relation);
  const change = (changes: Partial<Recipe>) => {
    const next = { ...recipe, ...changes };
    if (outputsOf(next).length === 0) next.columns = columns.length > 0 ? columns : names.slice(0, 1);
    const outputs = outputsOf(next);
    if (next.order && !outputs.includes(next.order.column)) {
      // An order by the summary follows it when it changes.
      const column =
        summary && next.summary && !columns.includes(next.order.column) ? outputs.at(-1) : undefined;
      next.order = column === undefined ? undefined : { ...next.order, column };
    }
    onChange(next);
  };
  const filter = (input: string, column: string | undefined) =>
    change({
      filters: inputs.flatMap((name) =>
        name !== input ? filters.filter((kept) => kept.input === name) : column ? [{ input, column }] : [],
      ),
    });

  if (kind === "input") {
    const choose = (column = "", label?: string) =>
      change({
        columns: label && label !== column ? [column, label] : [column],
        order: { column: label ?? column, descending: false },
      });
    return (
      <>
        <Select
          label="Value"
          value={columns[0]}
          choices={names}
          onChange={(column) => choose(column, columns[1])}
        />
        <Select
          label="Shown as"
          value={columns[1]}
          choices={names}
          none="The value"
          onChange={(label) => choose(columns[0], label)}
        />
      </>
    );
  }
  const chips = (
    <Chips
      label={kind === "form" ? "Fields" : summary ? "For each" : "Columns"}
      choices={names}
      picked={columns}
      onChange={(columns) => change({ columns })}
    />
  );
  if (kind === "form") return chips;
  return (
    <>
      <div className="whole">
        <Select
          label="Show"
          value={summary && summaryAsSql(summary)}
          none="The rows themselves"
          choices={summaries.map((one) => [
            summaryAsSql(one),
            one.aggregate === "count"
              ? "The number of rows"
              : `The ${AGGREGATES[one.aggregate]} ${one.column}`,
          ])}
          onChange={(sql) => change({ summary: summaries.find((one) => summaryAsSql(one) === sql) })}
        />
      </div>
      {(columns.length > 0 || (kind !== "number" && kind !== "gauge")) && chips}
      {columns.length > 0 && (
        <>
          <Select
            label="Sort by"
            value={order && `${order.descending ? "↓" : "↑"} ${order.column}`}
            none="Nothing"
            choices={outputsOf(recipe).flatMap((name) => [`↓ ${name}`, `↑ ${name}`])}
            onChange={(text) =>
              change({
                order: text ? { column: text.slice(2), descending: text.startsWith("↓") } : undefined,
              })
            }
          />
          <Field label="Row limit">
            <input
              type="number"
              min={1}
              value={limit ?? ""}
              onChange={({ target }) =>
                change({ limit: /^\d{1,9}$/.test(target.value) ? Number(target.value) : undefined })
              }
            />
          </Field>
        </>
      )}
      {inputs.map((input) => (
        <Select
          key={input}
          label={`${humanize(input)} filters`}
          value={filters.find((filter) => filter.input === input)?.column}
          none="Nothing"
          choices={names}
          onChange={(column) => filter(input, column)}
        />
      ))}
    </>
  );
}

interface Props {
  widget: Widget;
  catalog: Relation[];
  inputs: string[];
  error?: SqlError;
  /** Renames the widget, unless somebody has chosen its name. */
  suggestName: (widget: Widget, name: string) => Widget;
  onChange: (widget: Widget, topic?: string) => void;
}

export function QueryPanel({ widget, catalog, inputs, error, suggestName, onChange }: Props) {
  const { kind, sql } = widget;
  const recipe = sql === null ? undefined : recipeOf(sql, kind, catalog, inputs);
  const [wantsSql, setWantsSql] = useState<boolean>();
  const handwritten = sql !== null && !recipe;
  const asSql = wantsSql ?? handwritten;
  const relations = catalog.filter(
    (one) => one.schema !== "millrace" && (kind !== "form" || one.kind === "table"),
  );

  const cook = (next: Recipe) => {
    const cooked = withQuery(widget, recipeAsSql(next, kind, inputs), outputsOf(next));
    onChange(widget.options.title === undefined ? suggestName(cooked, nameOf(next, kind)) : cooked);
  };
  const choose = (name: string | undefined) => {
    const relation = relations.find((relation) => relation.name === name);
    if (relation) cook(suggest(relation, kind, inputs));
    else onChange({ ...widget, sql: null });
  };
  const write = (text: string) => {
    setWantsSql(true);
    onChange({ ...widget, sql: text.trim() === "" ? null : text }, "sql");
  };

  return (
    <section className="panel-section" aria-label="Data">
      <header>
        <h3>{kind === "input" ? "Choices" : "Data"}</h3>
        <div className="tabs">
          <Button variant="quiet" aria-pressed={!asSql} onClick={() => setWantsSql(false)}>
            Choose
          </Button>
          <Button variant="quiet" aria-pressed={asSql} onClick={() => setWantsSql(true)}>
            SQL
          </Button>
        </div>
      </header>
      {asSql ? (
        <div className="field whole">
          <SqlEditor
            label="Query"
            value={sql ?? ""}
            placeholder={kind === "form" ? "INSERT INTO … VALUES (:field)" : "SELECT …"}
            catalog={catalog}
            mark={
              sql && error?.position
                ? { at: offsetOf(sql, error.position), message: error.message }
                : undefined
            }
            onChange={write}
          />
          <span className="field-hint">
            {kind === "form" && "Each :name that is not an input becomes a field. "}
            {kind === "input" && "The first column is the value; a second is its label. "}
            {showsRows(kind) &&
              inputs.length > 0 &&
              `Inputs: ${inputs.map((input) => `:${input}`).join(", ")}`}
          </span>
        </div>
      ) : (
        <>
          <div className="field whole">
            <Select
              label={kind === "form" ? "Table" : "Table or view"}
              value={recipe?.relation.name}
              none={kind === "input" && !handwritten ? "None: viewers type a value" : "Choose…"}
              choices={relations.map(({ name }) => name)}
              onChange={choose}
            />
            {handwritten && <span className="field-hint">Choosing one replaces this widget's SQL.</span>}
            {relations.length === 0 && (
              <span className="field-hint">There are none yet. Create one on the SQL page.</span>
            )}
          </div>
          {recipe && <RecipeFields widget={widget} recipe={recipe} inputs={inputs} onChange={cook} />}
        </>
      )}
    </section>
  );
}
