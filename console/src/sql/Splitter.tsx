import type { KeyboardEvent, PointerEvent } from "react";

const [LEAST, MOST, STEP] = [10, 85, 5];

/** A bar that shares its parent's height between what is above it, `percent`, and what is below. */
export function Splitter({ percent, onChange }: { percent: number; onChange: (percent: number) => void }) {
  const move = (to: number) => onChange(Math.min(MOST, Math.max(LEAST, Math.round(to * 10) / 10)));
  const drag = ({ currentTarget: bar, pointerId, clientY }: PointerEvent) => {
    const whole = bar.parentElement?.getBoundingClientRect();
    if (whole && bar.hasPointerCapture(pointerId)) move((100 * (clientY - whole.top)) / whole.height);
  };
  const step = ({ key }: KeyboardEvent) => {
    if (key === "ArrowUp" || key === "ArrowDown") move(percent + (key === "ArrowUp" ? -STEP : STEP));
  };
  return (
    <div
      className="splitter"
      role="separator"
      aria-label="Height of the editor"
      aria-valuenow={percent}
      tabIndex={0}
      onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
      onPointerMove={drag}
      onKeyDown={step}
    />
  );
}
