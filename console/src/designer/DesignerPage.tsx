// `/design/NAME` edits a dashboard. `/design` starts one, from a relation if `?relation=NAME` gives it.

import { Lock } from "lucide-react";
import { useCallback, useRef } from "react";
import { loadCatalog, type Relation } from "../api/catalog";
import type { Definition, WidgetKind } from "../api/types";
import { useLoad } from "../api/useLoad";
import { designerPath, loadDashboard, pagePath } from "../dashboard/api";
import { humanize } from "../dashboard/options";
import { Link, navigate, useLocation } from "../shell/router";
import { Empty, ErrorNote, Loading } from "../ui";
import { Designer } from "./Designer";
import { UNTITLED } from "./Inspector";
import { plainName, recipeAsSql, suggest } from "./recipe";

/** A chart that suits the relation's columns, beside its rows. */
function startFrom(relation: Relation | undefined): Definition {
  if (!relation) return { name: UNTITLED, options: {}, widgets: [] };
  const has = (category: string) => relation.columns.some((column) => column.category === category);
  const widget = (name: string, kind: WidgetKind) => ({
    name,
    kind,
    options: {},
    sql: recipeAsSql(suggest(relation, kind, []), kind, []),
  });
  const title = `${humanize(relation.table)} overview`;
  const chart = has("time") ? "line" : has("text") ? "bar" : "number";
  return {
    name: plainName(title),
    options: { title },
    widgets: [widget("summary", chart), widget("details", "table")],
  };
}

export function DesignerPage({ name }: { name?: string }) {
  const relation = useLocation().search.get("relation");
  // Saving moves the page to the dashboard's address, which must not load it afresh.
  const visit = useRef({ name, relation, address: name });
  if (name !== visit.current.address) visit.current = { name, relation, address: name };
  const opened = visit.current;

  const load = useCallback(
    async (signal: AbortSignal) => {
      const [catalog, stored] = await Promise.all([
        loadCatalog(signal),
        opened.name === undefined ? undefined : loadDashboard(opened.name, signal),
      ]);
      const initial = stored?.definition ?? startFrom(catalog.find(({ name }) => name === opened.relation));
      return { catalog, stored, initial };
    },
    [opened],
  );
  const { data, error } = useLoad(load);

  if (error) {
    return (
      <div className="page-body">
        <ErrorNote error={error}>
          <Link href="/dashboards">See all dashboards</Link>
        </ErrorNote>
      </div>
    );
  }
  if (!data) return <Loading />;
  const { catalog, stored, initial } = data;
  if (stored && !stored.editable) {
    const open = <Link href={pagePath(initial.name)}>Open the dashboard</Link>;
    return <Empty icon={Lock} title="Only its owner can edit this dashboard" action={open} />;
  }
  const onSaved = (saved: string) => {
    opened.address = saved;
    navigate(designerPath(saved), { replace: true, force: true });
  };
  return (
    <Designer
      initial={initial}
      revision={stored?.revision ?? undefined}
      catalog={catalog}
      onSaved={onSaved}
    />
  );
}
