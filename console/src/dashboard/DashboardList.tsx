// The dashboards that the viewer may open.

import { LayoutDashboard, Pencil, Plus, Share2, Trash2 } from "lucide-react";
import { useState } from "react";
import { query } from "../api/client";
import { useLoad } from "../api/useLoad";
import { Link, useTitle } from "../shell/router";
import { Button, Dialog, Empty, ErrorNote, IconButton, Loading, PageHeader } from "../ui";
import { designerPath, listDashboards, nameAsSql, pagePath } from "./api";
import { countOf } from "./format";
import { humanize } from "./options";
import { ShareDialog } from "./ShareDialog";
import { useAction } from "./useAction";
import "./dashboard.css";

const REFRESH_MS = 5000;

function DropDialog({ name, onClose }: { name: string; onClose: () => void }) {
  const { run, busy, error } = useAction();
  const drop = () => run(() => query(`DROP DASHBOARD ${nameAsSql(name)}`).then(onClose));
  const footer = (
    <>
      <Button onClick={onClose}>Cancel</Button>
      <Button variant="danger" busy={busy} onClick={drop}>
        Delete
      </Button>
    </>
  );
  return (
    <Dialog title={`Delete ${name}?`} onClose={onClose} footer={footer}>
      <p>Its link stops working for everyone. The tables and views that it shows stay.</p>
      {error && <ErrorNote error={error} />}
    </Dialog>
  );
}

export function DashboardList() {
  useTitle("Dashboards");
  const { data, error, reload } = useLoad(listDashboards, REFRESH_MS);
  const [dialog, setDialog] = useState<{ action: "share" | "drop"; name: string }>();
  const close = () => {
    setDialog(undefined);
    reload();
  };
  const create = (
    <Link className="button primary" href="/design">
      <Plus /> New dashboard
    </Link>
  );

  return (
    <>
      <PageHeader title="Dashboards" about="Live pages over your tables and views">
        {data?.length !== 0 && create}
      </PageHeader>
      <div className="page-body">
        {error && <ErrorNote error={error} />}
        {!data && !error && <Loading />}
        {data?.length === 0 && (
          <Empty icon={LayoutDashboard} title="No dashboards yet" action={create}>
            A dashboard shows queries as charts, maps and tables that update by themselves. Build one here, or
            with <code>CREATE DASHBOARD</code>.
          </Empty>
        )}
        <ul className="board-list">
          {data?.map(({ name, title, description, owner, widgets, editable }) => (
            <li key={name} className="card">
              <h2>
                <Link className="board-link" href={pagePath(name)}>
                  {title || humanize(name)}
                </Link>
              </h2>
              <p className="muted">{description}</p>
              <footer>
                <span>
                  <code>{name}</code> · {countOf(widgets, "widget")} · {owner}
                </span>
                {editable && (
                  <>
                    <Link
                      className="button quiet icon-only"
                      href={designerPath(name)}
                      aria-label={`Edit ${name}`}
                      title="Edit"
                    >
                      <Pencil />
                    </Link>
                    <IconButton
                      icon={Share2}
                      label={`Share ${name}`}
                      onClick={() => setDialog({ action: "share", name })}
                    />
                    <IconButton
                      icon={Trash2}
                      label={`Delete ${name}`}
                      onClick={() => setDialog({ action: "drop", name })}
                    />
                  </>
                )}
              </footer>
            </li>
          ))}
        </ul>
      </div>
      {dialog?.action === "share" && (
        <ShareDialog name={dialog.name} address={location.origin + pagePath(dialog.name)} onClose={close} />
      )}
      {dialog?.action === "drop" && <DropDialog name={dialog.name} onClose={close} />}
    </>
  );
}
