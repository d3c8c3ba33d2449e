// The designer: a draft, its live preview, and saving it as a CREATE DASHBOARD statement.

import {
  Code,
  LayoutDashboard,
  Redo2,
  Settings2,
  Share2,
  SquareArrowOutUpRight,
  Undo2,
  WandSparkles,
} from "lucide-react";
import { useEffect, useRef, useState } from "react";
import type { Relation } from "../api/catalog";
import { toSqlError } from "../api/client";
import type { Definition, Widget, WidgetKind } from "../api/types";
import { pagePath, saveDashboard } from "../dashboard/api";
import { arrange, isPlaced } from "../dashboard/layout";
import { titleOf } from "../dashboard/options";
import { ShareDialog } from "../dashboard/ShareDialog";
import { useAction } from "../dashboard/useAction";
import { Link, useLeaveGuard, useTitle } from "../shell/router";
import { Badge, Button, Empty, ErrorNote, IconButton, PageHeader, StreamBadge } from "../ui";
import { Canvas } from "./Canvas";
import {
  addWidget,
  blankWidget,
  isBlank,
  removeWidget,
  replaceWidget,
  tidied,
  unusedName,
  withPlaces,
} from "./edits";
import { DashboardInspector, UNTITLED, WidgetInspector } from "./Inspector";
import { ALL_KINDS, KINDS } from "./kinds";
import { StatementDialog } from "./StatementDialog";
import { type Change, useDraft } from "./useDraft";
import { usePreview } from "./usePreview";
import "./designer.css";

const CHANGED_ELSEWHERE = "40001";
const OVERWRITE = "This dashboard was changed elsewhere after you opened it. Overwrite those changes?";

const same = (a: Definition, b: Definition) => JSON.stringify(a) === JSON.stringify(b);

/** Gives the new revision, or nothing if the user keeps what was saved elsewhere after `revision`. */
async function saveOver(draft: Definition, revision: string): Promise<string | undefined> {
  try {
    return await saveDashboard(draft, true, revision);
  } catch (thrown) {
    if (toSqlError(thrown).sqlstate !== CHANGED_ELSEWHERE) throw thrown;
    return confirm(OVERWRITE) ? saveDashboard(draft, true) : undefined;
  }
}

interface Props {
  initial: Definition;
  /** Of `initial`, if that is a stored dashboard. */
  revision?: string;
  catalog: Relation[];
  onSaved: (name: string) => void;
}

export function Designer({ initial, revision, catalog, onSaved }: Props) {
  const { draft, change: record, undo, redo } = useDraft(initial);
  const [savedDraft, setSavedDraft] = useState(initial);
  const [stored, setStored] = useState(revision === undefined ? undefined : { name: initial.name, revision });
  const [selected, setSelected] = useState<string>();
  const [chosenNames, setChosenNames] = useState<string[]>([]);
  const [dialog, setDialog] = useState<"statement" | "share">();
  const [editedStatement, setEditedStatement] = useState<{ of: Definition; text: string }>();
  const inspector = useRef<HTMLElement>(null);
  const saving = useAction();
  const preview = usePreview(draft);

  const position = draft.widgets.findIndex(({ name }) => name === selected);
  const widget = draft.widgets[position];
  const unapplied = editedStatement?.of === draft ? editedStatement.text : undefined;
  const unsaved = !same(draft, savedDraft);
  const replacing = stored !== undefined && savedDraft.name === draft.name;
  useLeaveGuard(unsaved || unapplied !== undefined);
  useTitle(`Design ${titleOf(draft)}`);

  const change: Change = (next, topic) => {
    saving.dismiss();
    record(next, topic);
  };
  const save = () =>
    saving.run(async () => {
      const blank = draft.widgets.find(isBlank);
      if (blank) {
        setSelected(blank.name);
        throw new Error(`Choose data for ${titleOf(blank)}, or remove it.`);
      }
      if (!stored && draft.name === UNTITLED) {
        setSelected(undefined);
        throw new Error("Give the dashboard a title first.");
      }
      const saved = await (replacing ? saveOver(draft, stored.revision) : saveDashboard(draft, false));
      if (saved === undefined) return;
      setStored({ name: draft.name, revision: saved });
      setSavedDraft(draft);
      onSaved(draft.name);
    });
  const open = (name?: string) => {
    setSelected(name);
    inspector.current?.focus();
  };
  const add = (added: Widget, size?: { w: number; h: number }) => {
    change(addWidget(draft, added, size));
    open(added.name);
  };
  const addBlank = (kind: WidgetKind) => add(blankWidget(draft, kind));
  const duplicate = (original: Widget) =>
    add(
      { ...original, name: unusedName(draft, original.name.replace(/_\d+$/, "")) },
      arrange(draft.widgets).find(({ i }) => i === original.name),
    );
  const replace = ({ name }: Widget, next: Widget, topic?: string) => {
    change(replaceWidget(draft, name, next), topic && `${position} ${topic}`);
    setSelected((now) => (now === name ? next.name : now));
  };
  const remove = (name: string) => change(removeWidget(draft, name));

  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (!(event.ctrlKey || event.metaKey) || dialog) return;
      const key = event.key.toLowerCase();
      const typing = event.target instanceof Element && event.target.closest("input, .sql-editor");
      if (key === "s" && !saving.busy) save();
      else if (key === "z" && !typing) (event.shiftKey ? redo : undo)?.();
      else return;
      event.preventDefault();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });

  return (
    <>
      <PageHeader title={titleOf(draft)}>
        <span role="status" aria-label="Changes">
          {unsaved ? <Badge tone="warn">Unsaved changes</Badge> : stored && <Badge>Saved</Badge>}
        </span>
        <IconButton icon={Undo2} label="Undo" disabled={!undo} onClick={undo} />
        <IconButton icon={Redo2} label="Redo" disabled={!redo} onClick={redo} />
        <IconButton
          icon={WandSparkles}
          label="Arrange automatically"
          disabled={!draft.widgets.some(isPlaced)}
          onClick={() => change(tidied(draft))}
        />
        <IconButton icon={Settings2} label="Dashboard settings" onClick={() => open()} />
        <Button icon={Code} onClick={() => setDialog("statement")}>
          Statement
        </Button>
        {stored && (
          <>
            <Button icon={Share2} onClick={() => setDialog("share")}>
              Share
            </Button>
            <Link className="button" href={pagePath(stored.name)}>
              <SquareArrowOutUpRight /> Open
            </Link>
          </>
        )}
        <Button variant="primary" busy={saving.busy} disabled={draft.widgets.length === 0} onClick={save}>
          Save
        </Button>
      </PageHeader>
      {saving.error && (
        <div className="designer-error">
          <ErrorNote error={saving.error} />
          <Button onClick={saving.dismiss}>Dismiss</Button>
        </div>
      )}
      <div className="designer">
        <div className="palette" role="group" aria-label="Add a widget">
          <span className="field-label">Add</span>
          {ALL_KINDS.map((kind) => (
            <Button
              key={kind}
              variant="quiet"
              icon={KINDS[kind].icon}
              title={KINDS[kind].about}
              onClick={() => addBlank(kind)}
            >
              {KINDS[kind].label}
            </Button>
          ))}
          {preview.status && <StreamBadge status={preview.status} />}
        </div>
        <div className="stage">
          {preview.error && <ErrorNote error={preview.error} />}
          {draft.widgets.length === 0 ? (
            <Empty icon={LayoutDashboard} title="Add your first widget">
              Pick a kind above, then choose the table or view that it shows. The preview is live, and nothing
              is stored until you save.
            </Empty>
          ) : (
            <Canvas
              preview={preview}
              selected={selected}
              onSelect={setSelected}
              onOpen={open}
              onPlace={(places) => change(withPlaces(draft, places))}
              onRemove={remove}
            />
          )}
        </div>
        <aside className="inspector" aria-label="Settings" ref={inspector} tabIndex={-1}>
          {widget ? (
            <WidgetInspector
              key={position}
              isUnnamed={
                ![...chosenNames, ...savedDraft.widgets.map(({ name }) => name)].includes(widget.name)
              }
              draft={draft}
              widget={widget}
              result={preview.resultOf(widget.name)}
              catalog={catalog}
              onChange={(next, topic) => replace(widget, next, topic)}
              onRename={(name) => {
                setChosenNames([...chosenNames, name]);
                replace(widget, { ...widget, name });
              }}
              onDuplicate={() => duplicate(widget)}
              onRemove={() => remove(widget.name)}
              onClose={() => open()}
            />
          ) : (
            <DashboardInspector draft={draft} storedName={stored && savedDraft.name} onChange={change} />
          )}
        </aside>
      </div>
      {dialog === "statement" && (
        <StatementDialog
          draft={draft}
          replace={replacing}
          catalog={catalog}
          edited={unapplied}
          onEdit={(text) => setEditedStatement(text === undefined ? undefined : { of: draft, text })}
          onApply={change}
          onClose={() => setDialog(undefined)}
        />
      )}
      {dialog === "share" && stored && (
        <ShareDialog
          name={stored.name}
          address={location.origin + pagePath(stored.name)}
          onClose={() => setDialog(undefined)}
        />
      )}
    </>
  );
}
