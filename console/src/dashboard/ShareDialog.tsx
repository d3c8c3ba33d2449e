// Who may open a dashboard. Each change is a GRANT or a REVOKE.

import { Check, Copy, User, Users } from "lucide-react";
import { type FormEvent, useCallback, useRef, useState } from "react";
import { query } from "../api/client";
import { useLoad } from "../api/useLoad";
import { identifier, literal } from "../lib/quote";
import { useSession } from "../shell/session";
import { Button, Dialog, ErrorNote, Field, Loading } from "../ui";
import { loadDashboard, nameAsSql } from "./api";
import { useAction } from "./useAction";

const EVERYONE = "public";
const ROLES = "SELECT rolname FROM pg_catalog.pg_roles WHERE NOT rolsuper ORDER BY rolname";

const roleAsSql = (role: string) => (role === EVERYONE ? "PUBLIC" : identifier(role));
const roleLabel = (role: string) => (role === EVERYONE ? "Everyone who can log in" : role);

function Address({ address }: { address: string }) {
  const field = useRef<HTMLInputElement>(null);
  const [copied, setCopied] = useState(false);
  // Without HTTPS there is no clipboard, and the link is only selected.
  const copy = () => {
    field.current?.select();
    if (isSecureContext) void navigator.clipboard.writeText(address).then(() => setCopied(true), reportError);
  };
  return (
    <div className="share-row">
      <Field label="Link">
        <input ref={field} readOnly value={address} />
      </Field>
      <Button icon={copied ? Check : Copy} onClick={copy}>
        {copied ? "Copied" : "Copy"}
      </Button>
    </div>
  );
}

export function ShareDialog({
  name,
  address,
  onClose,
}: {
  name: string;
  address: string;
  onClose: () => void;
}) {
  const { user, superuser, password_required } = useSession();
  const load = useCallback(
    async (signal: AbortSignal) => {
      const [stored, roles] = await Promise.all([
        loadDashboard(name, signal),
        query<{ rolname: string }>(ROLES, { signal }),
      ]);
      const viewers = stored.shared_with ?? [];
      const others = [...roles.map(({ rolname }) => rolname), EVERYONE].filter(
        (role) => role !== user && !role.startsWith("pg_") && !viewers.includes(role),
      );
      return { viewers, others };
    },
    [name, user],
  );
  const { data, error, reload } = useLoad(load);
  const action = useAction();

  const grant = (role: string) => `GRANT SELECT ON DASHBOARD ${nameAsSql(name)} TO ${roleAsSql(role)}`;
  const revoke = (role: string) => `REVOKE SELECT ON DASHBOARD ${nameAsSql(name)} FROM ${roleAsSql(role)}`;
  const execute = (sql: string, done?: () => void) => action.run(() => query(sql).then(done).finally(reload));
  const submitting =
    (statement: (field: (name: string) => string) => string) => (event: FormEvent<HTMLFormElement>) => {
      event.preventDefault();
      const form = event.currentTarget;
      const fields = new FormData(form);
      execute(
        statement((field) => String(fields.get(field))),
        () => form.reset(),
      );
    };
  const createLogin = submitting((field) => {
    const role = field("role").trim();
    return `CREATE ROLE ${identifier(role)} LOGIN PASSWORD ${literal(field("password"))}; ${grant(role)}`;
  });

  const failure = action.error ?? error;
  return (
    <Dialog title={`Share ${name}`} onClose={onClose}>
      <Address address={address} />
      {!password_required && (
        <ErrorNote
          tone="accent"
          error={{
            message: "This link works only on the server's own machine",
            hint: "To open it to others, start Millrace with MILLRACE_PASSWORD and --http 0.0.0.0:6471.",
          }}
        />
      )}
      {!data && !error && <Loading />}
      {data && (
        <section className="share-viewers" aria-label="Viewers">
          <h3>Viewers</h3>
          <p className="field-hint">
            They see the widgets' rows, and nothing else. A form shows only to those who may run its
            statement.
          </p>
          {data.viewers.length === 0 && <p className="muted">Only its owner and superusers can open it.</p>}
          {data.viewers.map((role) => (
            <div key={role} className="share-viewer">
              {role === EVERYONE ? <Users /> : <User />}
              <span>{roleLabel(role)}</span>
              <Button
                variant="quiet"
                aria-label={`Remove ${roleLabel(role)}`}
                onClick={() => execute(revoke(role))}
              >
                Remove
              </Button>
            </div>
          ))}
        </section>
      )}
      {data && data.others.length > 0 && (
        <form className="share-row" onSubmit={submitting((field) => grant(field("role")))}>
          <Field label="Add a viewer">
            <select name="role" required defaultValue="">
              <option value="">Choose a role…</option>
              {data.others.map((role) => (
                <option key={role} value={role}>
                  {roleLabel(role)}
                </option>
              ))}
            </select>
          </Field>
          <Button type="submit" variant="primary" disabled={action.busy}>
            Add
          </Button>
        </form>
      )}
      {data && superuser && (
        <details className="share-login">
          <summary>Create a login for a new viewer</summary>
          <form className="share-row" onSubmit={createLogin}>
            <Field label="User">
              <input name="role" required autoComplete="off" autoCapitalize="none" />
            </Field>
            <Field label="Password">
              <input name="password" type="password" required autoComplete="new-password" />
            </Field>
            <Button type="submit" disabled={action.busy}>
              Create
            </Button>
          </form>
        </details>
      )}
      {failure && <ErrorNote error={failure} />}
    </Dialog>
  );
}
