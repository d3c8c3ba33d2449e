import { ChevronRight, CircleAlert, Radio, TextCursorInput } from "lucide-react";
import { useState } from "react";
import type { Relation } from "../api/catalog";
import type { Loaded } from "../api/useLoad";
import { identifier } from "../lib/quote";
import { Button, ErrorNote, IconButton, Loading } from "../ui";
import { KindIcon } from "../ui/KindIcon";
import type { HistoryEntry } from "./workspace";

interface Props {
  catalog: Loaded<Relation[]>;
  history: HistoryEntry[];
  /** Puts a name at the cursor. */
  onInsert: (text: string) => void;
  /** Adds a statement to the text. */
  onAdd: (sql: string, live: boolean) => void;
  onClearHistory: () => void;
}

const isSystem = ({ schema }: Relation) => schema === "millrace";
const GROUPS: [string, (relation: Relation) => boolean][] = [
  ["Sources", ({ kind }) => kind === "source"],
  ["Tables", ({ kind }) => kind === "table"],
  ["Views", (relation) => relation.kind.endsWith("view") && !isSystem(relation)],
  ["System", isSystem],
];

function Entry({ relation, onInsert, onAdd }: { relation: Relation } & Pick<Props, "onInsert" | "onAdd">) {
  const [open, setOpen] = useState(false);
  const { name, kind, sql, columns } = relation;
  const live = !isSystem(relation);
  return (
    <li>
      <div className="catalog-entry">
        <button aria-expanded={open} title={`${kind} ${name}`} onClick={() => setOpen(!open)}>
          <ChevronRight className="chevron" />
          <KindIcon kind={kind} />
          <span>{name}</span>
        </button>
        <IconButton
          icon={live ? Radio : TextCursorInput}
          label={live ? `Watch ${name}` : `Write a query of ${name}`}
          onClick={() => onAdd(`SELECT * FROM ${sql};`, live)}
        />
      </div>
      {open && (
        <ul className="catalog-columns">
          {columns.map(({ name, type }) => (
            <li key={name}>
              <button title={`Insert ${name} (${type})`} onClick={() => onInsert(identifier(name))}>
                <span>{name}</span>
                <small>{type.replace(/ with.*/, "")}</small>
              </button>
            </li>
          ))}
        </ul>
      )}
    </li>
  );
}

function Catalog({ catalog: { data, error }, needle, ...actions }: Props & { needle: string }) {
  if (!data) return error ? <ErrorNote error={error} /> : <Loading />;
  const found = data.filter((relation) =>
    [relation, ...relation.columns].some(({ name }) => name.toLowerCase().includes(needle)),
  );
  return (
    <>
      {found.length === 0 && <p>No relation or column has that in its name.</p>}
      {needle === "" && data.every(isSystem) && <p>Your sources, tables and views will be listed here.</p>}
      {GROUPS.map(
        ([title, belongs]) =>
          found.some(belongs) && (
            <section key={title}>
              <h3>{title}</h3>
              <ul>
                {found.filter(belongs).map((relation) => (
                  <Entry key={relation.sql} relation={relation} {...actions} />
                ))}
              </ul>
            </section>
          ),
      )}
    </>
  );
}

function History({ history, needle, onAdd, onClearHistory }: Props & { needle: string }) {
  const found = history.filter(({ sql }) => sql.toLowerCase().includes(needle));
  if (found.length === 0)
    return <p>{needle ? "Nothing matches." : "What you run is kept here, in this browser."}</p>;
  return (
    <>
      <ul className="history" aria-label="History">
        {found.map(({ sql, at, failed }) => (
          <li key={sql}>
            <button onClick={() => onAdd(sql, false)}>
              <code>{sql}</code>
              <small>
                {failed && <CircleAlert aria-label="Failed" />}
                {new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })}
              </small>
            </button>
          </li>
        ))}
      </ul>
      <Button variant="quiet" onClick={onClearHistory}>
        Clear history
      </Button>
    </>
  );
}

export function Sidebar(props: Props) {
  const [tab, setTab] = useState("Catalog");
  const [search, setSearch] = useState("");
  const List = tab === "Catalog" ? Catalog : History;
  return (
    <aside className="sql-sidebar" aria-label="Catalog and history">
      <div className="segments">
        {["Catalog", "History"].map((name) => (
          <button key={name} aria-pressed={name === tab} onClick={() => setTab(name)}>
            {name}
          </button>
        ))}
      </div>
      <input
        type="search"
        aria-label="Search"
        placeholder="Search"
        value={search}
        onChange={(event) => setSearch(event.target.value)}
      />
      <div className="sidebar-list">
        <List {...props} needle={search.trim().toLowerCase()} />
      </div>
    </aside>
  );
}
