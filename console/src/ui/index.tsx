// The basic components. Icons come from `lucide-react`.
import { CircleAlert, Info, LoaderCircle, type LucideIcon, TriangleAlert, X } from "lucide-react";
import { type ComponentProps, type ReactNode, useEffect, useId, useRef } from "react";
import type { SqlError } from "../api/types";
import type { StreamStatus } from "../api/useStream";
import "./ui.css";

type ButtonProps = ComponentProps<"button"> & {
  variant?: "primary" | "quiet" | "danger";
  icon?: LucideIcon;
  busy?: boolean;
};

export function Button({
  variant,
  icon: Icon,
  busy,
  className = "",
  disabled,
  children,
  ...rest
}: ButtonProps) {
  return (
    <button
      type="button"
      className={`button ${variant ?? ""} ${className}`}
      disabled={disabled || busy}
      {...rest}
    >
      {busy ? <LoaderCircle className="spin" /> : Icon && <Icon />}
      {children}
    </button>
  );
}

export function IconButton({
  label,
  className = "",
  ...rest
}: ButtonProps & { icon: LucideIcon; label: string }) {
  return (
    <Button variant="quiet" className={`icon-only ${className}`} aria-label={label} title={label} {...rest} />
  );
}

/** A label above one `input`, `select` or `textarea`. */
export function Field({ label, hint, children }: { label: string; hint?: ReactNode; children: ReactNode }) {
  return (
    <div className="field">
      <label>
        <span className="field-label">{label}</span>
        {children}
      </label>
      {hint && <span className="field-hint">{hint}</span>}
    </div>
  );
}

interface DialogProps {
  title: string;
  onClose: () => void;
  footer?: ReactNode;
  wide?: boolean;
  children: ReactNode;
}

/** A modal dialog, open for as long as it is rendered. */
export function Dialog({ title, onClose, footer, wide, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>(".dialog-body :is(input, select, textarea)")?.focus();
    return () => void (opener instanceof HTMLElement && opener.focus());
  }, []);
  return (
    <dialog
      ref={dialog}
      className={wide ? "dialog wide" : "dialog"}
      aria-labelledby={heading}
      onClose={onClose}
    >
      <header>
        <h2 id={heading}>{title}</h2>
        <IconButton icon={X} label="Close" onClick={onClose} />
      </header>
      <div className="dialog-body">{children}</div>
      {footer && <footer>{footer}</footer>}
    </dialog>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  action?: ReactNode;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, action, children }: EmptyProps) {
  return (
    <div className="empty">
      <span className="empty-icon">
        <Icon />
      </span>
      <h2>{title}</h2>
      {children && <p>{children}</p>}
      {action && <div className="empty-actions">{action}</div>}
    </div>
  );
}

export function Loading({ children = "Loading…" }: { children?: ReactNode }) {
  return (
    <div className="loading" role="status">
      <LoaderCircle className="spin" />
      {children}
    </div>
  );
}

export type Tone = "neutral" | "accent" | "good" | "warn" | "bad";

/** An error with its detail and hint, or in another tone a warning or a notice. */
export function ErrorNote({
  error,
  tone = "bad",
  children,
}: {
  error: SqlError;
  tone?: Tone;
  children?: ReactNode;
}) {
  const Icon = tone === "bad" ? CircleAlert : tone === "warn" ? TriangleAlert : Info;
  return (
    <div className={`note tone-${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon />
      <div>
        <p className="note-message">
          {error.message} {error.sqlstate && tone === "bad" && <code>{error.sqlstate}</code>}
        </p>
        {error.detail && <p>{error.detail}</p>}
        {error.hint && <p>{error.hint}</p>}
        {children}
      </div>
    </div>
  );
}

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }) {
  return <span className={`badge tone-${tone}`}>{children}</span>;
}

const STATUSES: Record<StreamStatus, [Tone, string]> = {
  connecting: ["neutral", "Connecting"],
  live: ["good", "Live"],
  reconnecting: ["warn", "Reconnecting"],
  failed: ["bad", "Stopped"],
};

export function StreamBadge({ status }: { status: StreamStatus }) {
  const [tone, label] = STATUSES[status];
  return (
    <span className={`badge tone-${tone}`} role="status" aria-label="Connection">
      <span className="dot" />
      {label}
    </span>
  );
}

/** A page's title bar, with its actions on the right. */
export function PageHeader({
  title,
  about,
  children,
}: {
  title: string;
  about?: ReactNode;
  children?: ReactNode;
}) {
  return (
    <header className="page-header">
      <h1>{title}</h1>
      {about && <p>{about}</p>}
      <div className="page-actions">{children}</div>
    </header>
  );
}
