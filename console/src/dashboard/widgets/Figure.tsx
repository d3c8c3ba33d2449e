// The widgets that show one value, from the first row: the number and the gauge.

import { scaleLinear } from "d3-scale";
import { type CSSProperties, useState } from "react";
import type { Options, Value } from "../../api/types";
import { formatCell, formatCompact, formatMeasure, formatNumber, toNumber } from "../format";
import { numberOption, textOption } from "../options";
import { chosenColumn, type Indexed, indexed, isNumber, needNumber, type ViewProps } from "./view";

export function valueColumn(columns: Indexed[], options: Options): Indexed | undefined {
  return chosenColumn(columns, options, "value") ?? columns.find(isNumber);
}

export const gaugeColumn = (columns: Indexed[], options: Options) =>
  valueColumn(columns, options) ?? needNumber();

/** With `alert` below `warn`, it is low values that are bad. */
function levelOf(value: number | null, options: Options): "warn" | "alert" | undefined {
  if (value === null) return undefined;
  const [warn, alert] = [numberOption(options, "warn"), numberOption(options, "alert")];
  const falling = warn !== undefined && alert !== undefined && alert < warn;
  const passed = (limit?: number) => limit !== undefined && (falling ? value <= limit : value >= limit);
  return passed(alert) ? "alert" : passed(warn) ? "warn" : undefined;
}

function textOf(value: Value, column: Indexed, options: Options): string {
  if (value === null) return "–";
  if (!isNumber(column) || toNumber(value) === null) return formatCell(value, column);
  const decimals = numberOption(options, "decimals");
  return decimals === undefined ? formatCell(value, column) : formatNumber(value, decimals);
}

export function NumberView({ options, data }: ViewProps) {
  const columns = indexed(data.columns);
  const column = valueColumn(columns, options) ?? columns[0];
  if (!column) return null;
  const value = data.rows[0]?.[column.index] ?? null;
  const text = textOf(value, column, options);
  const unit = textOption(options, "unit") ?? "";
  const characters = { "--characters": text.length + unit.length / 2 } as CSSProperties;
  return (
    <div className="figure" data-level={levelOf(toNumber(value), options)} style={characters}>
      <p>
        <span className="figure-value">{text}</span> {unit && <span className="figure-unit">{unit}</span>}
      </p>
    </div>
  );
}

const RADIUS = 84;
/** The dial runs clockwise over this angle, which is centred on the top. */
const SWEEP = (4 / 3) * Math.PI;

function onDial(share: number, radius = RADIUS) {
  const angle = (share - 0.5) * SWEEP;
  return `${(radius * Math.sin(angle)).toFixed(2)} ${(-radius * Math.cos(angle)).toFixed(2)}`;
}

const DIAL = `M ${onDial(0)} A ${RADIUS} ${RADIUS} 0 1 1 ${onDial(1)}`;

export function GaugeView({ title, options, data }: ViewProps) {
  const column = gaugeColumn(indexed(data.columns), options);
  const raw = data.rows[0]?.[column.index] ?? null;
  const value = toNumber(raw);

  // Without `max`, the scale follows the highest value seen, so that the dial does not jump about.
  // It starts afresh when values fall to another order of magnitude, as they may under a filter.
  const [peak, setPeak] = useState(value ?? 0);
  if (value !== null && (value > peak || (value > 0 && value < peak / 10))) setPeak(value);
  const min = numberOption(options, "min") ?? 0;
  const highest = Math.max(peak, numberOption(options, "warn") ?? min, numberOption(options, "alert") ?? min);
  const roomy = scaleLinear([min, highest > min ? min + (highest - min) * 1.2 : min + 1], [0, 1]).nice(4);
  const max = numberOption(options, "max") ?? roomy.invert(1);
  const share = scaleLinear([min, max], [0, 1]).clamp(true);

  const text = textOf(raw, column, options);
  const filled = value === null ? 0 : share(value);
  return (
    <svg
      className="gauge"
      viewBox="-104 -100 208 172"
      data-level={levelOf(value, options)}
      role="meter"
      aria-label={title}
      aria-valuemin={min}
      aria-valuemax={max}
      aria-valuenow={value ?? min}
      aria-valuetext={value === null ? "No value" : formatMeasure(value, options)}
    >
      <path className="gauge-track" d={DIAL} />
      {filled > 0 && <path className="gauge-fill" d={DIAL} pathLength={1} strokeDasharray={`${filled} 2`} />}
      {["warn", "alert"].map((level) => {
        const limit = numberOption(options, level);
        if (limit === undefined) return null;
        const mark = `M ${onDial(share(limit), RADIUS - 17)} L ${onDial(share(limit), RADIUS - 12)}`;
        return <path key={level} className="gauge-mark" data-level={level} d={mark} />;
      })}
      <text className="figure-value" y={6} fontSize={Math.min(32, 195 / text.length)}>
        {text}
      </text>
      <text className="gauge-label" y={27} fontSize={12}>
        {textOption(options, "unit")}
      </text>
      <text className="gauge-label" x={-73} y={66} fontSize={11}>
        {formatCompact(min)}
      </text>
      <text className="gauge-label" x={73} y={66} fontSize={11}>
        {formatCompact(max)}
      </text>
    </svg>
  );
}
