// The draft as a CREATE DASHBOARD statement, to read, copy or edit.

import { useCallback } from "react";
import type { Relation } from "../api/catalog";
import type { Definition } from "../api/types";
import { useLoad } from "../api/useLoad";
import { readStatement, writeStatement } from "../dashboard/api";
import { useAction } from "../dashboard/useAction";
import { offsetOf, SqlEditor } from "../editor/SqlEditor";
import { Button, Dialog, ErrorNote, Loading } from "../ui";
import { isBlank } from "./edits";

interface Props {
  draft: Definition;
  replace: boolean;
  catalog: Relation[];
  /** Edits that are not applied yet. They outlive the dialog, so that closing it loses nothing. */
  edited?: string;
  onEdit: (text: string | undefined) => void;
  onApply: (definition: Definition) => void;
  onClose: () => void;
}

export function StatementDialog({ draft, replace, catalog, edited, onEdit, onApply, onClose }: Props) {
  const write = useCallback(
    () => writeStatement({ ...draft, widgets: draft.widgets.filter((widget) => !isBlank(widget)) }, replace),
    [draft, replace],
  );
  const written = useLoad(write);
  const { run, busy, error, dismiss } = useAction();
  const text = edited ?? written.data?.sql;
  const discard = () => {
    onEdit(undefined);
    onClose();
  };
  const apply = () => {
    if (edited === undefined) return onClose();
    run(async () => {
      onApply((await readStatement(edited)).definition);
      discard();
    });
  };
  const footer = (
    <>
      <Button onClick={discard}>Cancel</Button>
      <Button variant="primary" busy={busy} disabled={edited === undefined} onClick={apply}>
        Apply
      </Button>
    </>
  );
  const failure = error ?? written.error;
  return (
    <Dialog wide title="Statement" onClose={onClose} footer={footer}>
      <p className="muted">
        Saving runs this statement. Edit it here, or keep it in a file and run it with psql.
      </p>
      {text === undefined ? (
        !failure && <Loading />
      ) : (
        <div className="statement">
          <SqlEditor
            numbered
            label="Statement"
            value={text}
            catalog={catalog}
            mark={
              error?.position ? { at: offsetOf(text, error.position), message: error.message } : undefined
            }
            onChange={(text) => {
              dismiss();
              onEdit(text);
            }}
            onRun={apply}
          />
        </div>
      )}
      {failure && <ErrorNote error={failure} />}
    </Dialog>
  );
}
