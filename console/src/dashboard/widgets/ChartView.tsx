// Line and bar charts.

import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  Filler,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
} from "chart.js";
import { useEffect, useRef, useState } from "react";
import { useTheme } from "../../shell/theme";
import { countOf } from "../format";
import { chartData, chartOptions, colourToken, type Drawing } from "./chartConfig";
import { type ChartKind, plotOf, type Series } from "./series";
import type { ViewProps } from "./view";

Chart.register(BarController, BarElement, LineController, LineElement, PointElement);
Chart.register(CategoryScale, LinearScale, Filler, Tooltip);

const LABELLED_BARS = 100;
const BAR_HEIGHT = 19;
const AXIS_HEIGHT = 32;

/** Gives each series a place in the palette, which it keeps while others come and go. */
function useSlots(series: Series[]): Drawing["series"] {
  const [slots] = useState(() => new Map<string, number>());
  for (const name of slots.keys()) if (!series.some((one) => one.name === name)) slots.delete(name);
  return series.map((one) => {
    const taken = new Set(slots.values());
    let slot = slots.get(one.name);
    if (slot === undefined) for (slot = 0; taken.has(slot);) slot++;
    slots.set(one.name, slot);
    return { ...one, slot };
  });
}

export function ChartView({ kind, title, options, data, selection }: ViewProps & { kind: ChartKind }) {
  const plot = plotOf(data, options, kind);
  const series = useSlots(plot.series);
  const [hidden, setHidden] = useState<string[]>([]);
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<Chart<ChartKind>>(null);
  useTheme();

  useEffect(() => {
    if (!canvas.current) return;
    const created = new Chart<ChartKind>(canvas.current, {
      type: kind,
      data: { datasets: [] },
      options: { animation: false, maintainAspectRatio: false },
    });
    chart.current = created;
    return () => created.destroy();
  }, [kind]);

  useEffect(() => {
    if (!chart.current) return;
    const style = getComputedStyle(document.documentElement);
    const token = (name: string) => longHex(style.getPropertyValue(name).trim());
    const shown = series.filter(({ name }) => series.length === 1 || !hidden.includes(name));
    const drawing = { kind, plot, series: shown, options, selection, token };
    const { labels, datasets } = chartData(drawing);
    const kept = chart.current.data.datasets;
    // Updating datasets in place keeps the tooltip open while rows arrive.
    chart.current.data = {
      labels,
      datasets: datasets.map((next, index) => Object.assign(kept[index] ?? {}, next)),
    };
    chart.current.options = chartOptions(drawing);
    chart.current.update();
  });

  const toggle = (name: string) =>
    setHidden(hidden.includes(name) ? hidden.filter((other) => other !== name) : [...hidden, name]);
  // Bars on their side scroll, so that each keeps its label.
  const minHeight =
    options.horizontal === true
      ? Math.min(plot.steps.length, LABELLED_BARS) * BAR_HEIGHT + AXIS_HEIGHT
      : undefined;
  const last = plot.steps.at(-1);
  const summary = `${title}: ${countOf(plot.steps.length, kind === "line" ? "point" : "bar")}`;
  return (
    <>
      <div className={selection ? "chart selectable" : "chart"} style={{ minHeight }}>
        <canvas ref={canvas} role="img" aria-label={last ? `${summary}, ending at ${last.label}` : summary} />
      </div>
      {series.length > 1 && (
        <div className="legend" role="group" aria-label="Series">
          {series.map(({ name, slot }) => (
            <button
              key={name}
              type="button"
              aria-pressed={!hidden.includes(name)}
              onClick={() => toggle(name)}
            >
              <span className="swatch" style={{ background: `var(${colourToken(slot)})` }} />
              <span>{name}</span>
            </button>
          ))}
        </div>
      )}
      {plot.omitted > 0 && <p className="widget-remark">Not drawn: {plot.omitted} smaller series</p>}
    </>
  );
}

/** Minifying may shorten a colour to `#abc`, which takes no two-digit opacity. */
function longHex(token: string): string {
  return token.replace(/^#(\w)(\w)(\w)$/, "#$1$1$2$2$3$3");
}
