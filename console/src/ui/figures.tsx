import type { ReactNode } from "react";
import { Badge, type Tone } from ".";
import "./figures.css";

/** A small line from zero, without axes. The figure that it goes with is its text. */
export function Sparkline({ values }: { values: number[] }) {
  const most = Math.max(...values) * 1.15 || 1;
  const points = values.map((value, index) => `${index},${(98 - (96 * value) / most).toFixed(1)}`).join(" ");
  const end = Math.max(1, values.length - 1);
  return (
    <svg className="sparkline" viewBox={`0 0 ${end} 100`} preserveAspectRatio="none" aria-hidden>
      {values.length > 1 && (
        <>
          <polygon points={`0,100 ${points} ${end},100`} />
          <polyline points={points} />
        </>
      )}
    </svg>
  );
}

/** Labelled figures. Those that are `undefined` or `false` are left out. */
export function Facts({ facts, className }: { facts: Record<string, ReactNode>; className: string }) {
  return (
    <dl className={`facts ${className}`}>
      {Object.entries(facts).map(
        ([label, value]) =>
          value !== undefined &&
          value !== false && (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

/** A bar with its percentage, or a moving one if the total is unknown. */
export function Progress({ label, done, total }: { label: string; done: number; total: number }) {
  const share = total > 0 ? Math.min(1, done / total) : undefined;
  return (
    <span className="progress">
      <progress aria-label={label} value={share} />
      {share !== undefined && `${Math.floor(share * 100)}%`}
    </span>
  );
}

const TONES: Record<string, Tone> = {
  running: "good",
  active: "good",
  finished: "accent",
  retrying: "warn",
  paused: "warn",
  failed: "bad",
  away: "bad",
};

/** The status of a source, a sink, a trigger or a node. */
export function StatusBadge({ status }: { status: string }) {
  return <Badge tone={TONES[status]}>{status}</Badge>;
}
