import { type FormEvent, useEffect, useId, useState } from "react";
import type { Relation } from "../api/catalog";
import { query, toSqlError } from "../api/client";
import type { SqlError } from "../api/types";
import { offsetOf, SqlEditor } from "../editor/SqlEditor";
import { identifier } from "../lib/quote";
import { openInEditor } from "../sql/workspace";
import { Button, Dialog, ErrorNote, Field } from "../ui";
import { FilterForm, JoinForm, WindowForm } from "./RecipeForms";
import { blankRecipe, type Recipe, toQuery, unusedName } from "./recipes";

const WORDING = {
  filter: { title: "Filter", suffix: "filtered" },
  join: { title: "Join", suffix: "joined" },
  window: { title: "Aggregate windows of", suffix: "windows" },
};

interface Props {
  kind: Recipe["kind"];
  input: Relation;
  catalog: Relation[];
  onCreated: (name: string) => void;
  onClose: () => void;
}

/** A form that builds a view on `input`, beside the SQL that it will run. */
export function NewView({ kind, input, catalog, onCreated, onClose }: Props) {
  const { title, suffix } = WORDING[kind];
  const form = useId();
  const [name, setName] = useState(() =>
    unusedName(`${input.table}_${suffix}`, new Set(catalog.map(({ name }) => name))),
  );
  const [recipe, setRecipe] = useState(() => blankRecipe(kind, input));
  const [stored, setStored] = useState(true);
  const [creating, setCreating] = useState<AbortController>();
  const [failure, setFailure] = useState<{ sql: string; error: SqlError }>();
  // Closing the dialog gives up a backfill.
  useEffect(() => () => creating?.abort(), [creating]);

  const select = toQuery(recipe, input);
  const sql =
    select && `CREATE ${stored ? "MATERIALIZED " : ""}VIEW ${identifier(name.trim())} AS\n${select};`;
  const error = failure?.sql === sql ? failure?.error : undefined;
  const mark =
    sql && error?.position ? { at: offsetOf(sql, error.position), message: error.message } : undefined;

  const create = (event: FormEvent) => {
    event.preventDefault();
    if (!sql || creating) return;
    const controller = new AbortController();
    setCreating(controller);
    query(sql, { signal: controller.signal }).then(
      () => onCreated(name.trim()),
      (thrown: unknown) => {
        setFailure({ sql, error: toSqlError(thrown) });
        setCreating(undefined);
      },
    );
  };

  const footer = (
    <>
      <Button disabled={!sql || creating !== undefined} onClick={() => sql && openInEditor(sql)}>
        Edit as SQL
      </Button>
      <Button type="submit" form={form} variant="primary" disabled={!sql} busy={creating !== undefined}>
        {creating ? "Catching up…" : "Create view"}
      </Button>
    </>
  );
  const shared = { input, onChange: setRecipe };
  return (
    <Dialog title={`${title} ${input.name}`} onClose={onClose} footer={footer} wide>
      <div className="new-view">
        <form id={form} onSubmit={create}>
          <Field label="Name of the new view">
            <input required pattern=".*\S.*" value={name} onChange={(event) => setName(event.target.value)} />
          </Field>
          {recipe.kind === "filter" && <FilterForm recipe={recipe} {...shared} />}
          {recipe.kind === "join" && <JoinForm recipe={recipe} catalog={catalog} {...shared} />}
          {recipe.kind === "window" && <WindowForm recipe={recipe} {...shared} />}
          <label className="check">
            <input type="checkbox" checked={stored} onChange={(event) => setStored(event.target.checked)} />
            Materialize it: store its rows and keep them up to date
          </label>
        </form>
        <div className="new-view-sql">
          <span className="field-label">SQL</span>
          <SqlEditor
            label="SQL of the new view"
            value={sql ?? ""}
            placeholder="Fill in the form."
            mark={mark}
          />
          {error && <ErrorNote error={error} />}
        </div>
      </div>
    </Dialog>
  );
}
