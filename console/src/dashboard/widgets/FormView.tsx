// A form, which runs its statement with the viewer's own privileges.

import { CircleCheck, Info } from "lucide-react";
import { type FormEvent, useEffect, useState } from "react";
import { toSqlError } from "../../api/client";
import type { SqlError, Widget } from "../../api/types";
import { Button, ErrorNote, Field } from "../../ui";
import type { Inputs, Submitted } from "../api";
import { countOf } from "../format";
import { humanize, textOption } from "../options";
import { ValueControl } from "./ValueControl";

const SUCCESS_SHOWN_MS = 10_000;
const VERBS: Record<string, string | undefined> = { INSERT: "Added", UPDATE: "Updated", DELETE: "Removed" };

/** Puts a command tag, such as `INSERT 0 1`, into words. */
function Success({ tag }: { tag: string }) {
  const words = tag.split(" ");
  const verb = VERBS[words[0] ?? ""];
  const count = Number(words.at(-1));
  return (
    <p className={count === 0 ? "form-outcome tone-neutral" : "form-outcome tone-good"}>
      {count === 0 ? <Info /> : <CircleCheck />}
      {count === 0 ? "No rows changed" : verb ? `${verb} ${countOf(count, "row")}` : "Done"}
    </p>
  );
}

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "nearest" });

interface Props {
  widget: Widget;
  /** Absent in a preview. */
  onSubmit?: (values: Inputs) => Promise<Submitted>;
}

export function FormView({ widget, onSubmit }: Props) {
  const [texts, setTexts] = useState<ReadonlyMap<string, string>>(new Map());
  const [outcome, setOutcome] = useState<Submitted | { error: SqlError } | "busy">();
  const fields = widget.fields ?? [];
  const busy = outcome === "busy";
  const dismiss = () => !busy && setOutcome(undefined);

  useEffect(() => {
    if (typeof outcome !== "object" || "error" in outcome || outcome.notices.length > 0) return;
    const timer = setTimeout(() => setOutcome(undefined), SUCCESS_SHOWN_MS);
    return () => clearTimeout(timer);
  }, [outcome]);

  const submit = async (event: FormEvent) => {
    event.preventDefault();
    if (!onSubmit || busy) return;
    setOutcome("busy");
    try {
      setOutcome(
        await onSubmit(Object.fromEntries(fields.map(({ name }) => [name, texts.get(name) || null]))),
      );
      setTexts((now) => (now === texts ? new Map() : now));
    } catch (thrown) {
      setOutcome({ error: toSqlError(thrown) });
    }
  };

  return (
    <form className="widget-form" onSubmit={submit} onKeyDown={({ key }) => key === "Escape" && dismiss()}>
      <div className="form-fields">
        {fields.map(({ name, type, category }) => (
          <Field key={name} label={humanize(name)}>
            <ValueControl
              type={type}
              category={category}
              required={fields.length === 1}
              placeholder={category === "boolean" ? undefined : humanize(name)}
              value={texts.get(name) ?? ""}
              onChange={(text) => {
                setTexts(new Map(texts).set(name, text));
                dismiss();
              }}
            />
          </Field>
        ))}
        <Button
          type="submit"
          variant="primary"
          aria-busy={busy}
          disabled={!onSubmit}
          title={onSubmit ? undefined : "A form works on the saved dashboard"}
        >
          {textOption(widget.options, "submit") ?? "Submit"}
        </Button>
      </div>
      <div role="status">
        {outcome && !busy && (
          <div className="form-messages" ref={reveal} onClick={dismiss}>
            {"error" in outcome ? (
              <ErrorNote error={outcome.error} />
            ) : (
              <>
                <Success tag={outcome.tag} />
                {outcome.notices.map((notice, index) => (
                  <ErrorNote key={index} error={notice} tone="warn" />
                ))}
              </>
            )}
          </div>
        )}
      </div>
    </form>
  );
}
