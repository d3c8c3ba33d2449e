// The Chart.js data and options for a plot. All its text is drawn on the canvas, so none of it can be markup.

import type { ChartData, ChartOptions, Scale } from "chart.js";
import { scaleTime, scaleUtc } from "d3-scale";
import type { Options } from "../../api/types";
import { formatCompact, formatMeasure, hasZone } from "../format";
import { numberOption } from "../options";
import type { ChartKind, Plot, Series } from "./series";
import type { Selection } from "./view";

const COLOURS = 8;
const LONGEST_LABEL = 24;
const PIXELS_PER_TIME_TICK = 100;
const DAY = 86_400_000;

export const colourToken = (slot: number) => `--series-${(slot % COLOURS) + 1}`;

export interface Drawing {
  kind: ChartKind;
  plot: Plot;
  /** The series to draw, each with its place in the palette. */
  series: (Series & { slot: number })[];
  options: Options;
  selection?: Selection;
  token: (name: string) => string;
}

export function chartData({ kind, plot, series, options, selection, token }: Drawing): ChartData<ChartKind> {
  const stacked = options.stacked === true;
  const anySelected = plot.steps.some(({ value }) => value !== null && value === selection?.value);
  const datasets = series.map(({ name, values, slot }, index) => {
    const colour = token(colourToken(slot));
    if (kind === "bar") {
      const colours = plot.steps.map(({ value }) =>
        anySelected && value !== selection?.value ? `${colour}55` : colour,
      );
      return { label: name, data: values, backgroundColor: colours, borderRadius: 3, maxBarThickness: 44 };
    }
    const alone = values.filter((value) => value !== null).length === 1;
    return {
      label: name,
      data: stacked ? values.map((value) => value ?? 0) : values,
      borderColor: colour,
      backgroundColor: colour + (stacked ? "44" : "22"),
      pointBackgroundColor: colour,
      borderWidth: 2,
      borderJoinStyle: "round" as const,
      borderDash: slot < COLOURS ? [] : [5, 4],
      pointRadius: alone ? 3 : 0,
      spanGaps: true,
      fill: options.area === true && (stacked && index > 0 ? "-1" : "origin"),
    };
  });
  return { labels: plot.steps.map((step) => (plot.continuous ? step.position : step.label)), datasets };
}

/** Writes times as briefly as a plot's span and the distance between `times` allow. */
function timeWriter({ x, steps }: Plot, times: number[]): (time: number) => string {
  const span = (steps.at(-1)?.position ?? 0) - (steps[0]?.position ?? 0);
  const gap = Math.min(...times.slice(1).map((time, index) => time - (times[index] ?? 0)));
  const daily = x.type === "date" || (times.length > 1 && gap >= DAY * 0.9);
  const local = hasZone(x.type);
  const monthly =
    times.length > 1 &&
    gap > 27 * DAY &&
    times.every((time) => new Date(time)[local ? "getDate" : "getUTCDate"]() === 1);
  return new Intl.DateTimeFormat(undefined, {
    timeZone: local ? undefined : "UTC",
    ...(span > 300 * DAY && { year: "numeric" }),
    ...((daily || span > DAY) && { month: "short", day: monthly ? undefined : "numeric" }),
    ...(!daily && { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }),
    ...(!daily && gap < 60_000 && { second: "2-digit" }),
    ...(!daily && gap < 1000 && { fractionalSecondDigits: 3 }),
  }).format;
}

const shorten = (label: string) =>
  label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label;

/** The axis along which the steps lie. */
function stepAxis(plot: Plot, style: object) {
  const { x, steps, continuous } = plot;
  const ticks = { ...style, maxRotation: 0, autoSkipPadding: 4 };
  if (!continuous) {
    const times = steps.map(({ position }) => position);
    const timed = x.category === "time" && !times.includes(Number.MAX_VALUE);
    const labels = timed ? times.map(timeWriter(plot, times)) : steps.map(({ label }) => shorten(label));
    const callback = (index: string | number) => labels[Number(index)];
    return { type: "category" as const, ticks: { ...ticks, callback, maxRotation: timed ? 0 : 50 } };
  }
  // The ends are given, since Chart.js would find them only among the points between `min` and `max`.
  const ends = { suggestedMin: steps[0]?.position, suggestedMax: steps.at(-1)?.position };
  const linear = { type: "linear" as const, bounds: "data" as const, ...ends };
  if (x.category !== "time") {
    return { ...linear, ticks: { ...ticks, includeBounds: false, format: { useGrouping: false } } };
  }
  let write: (time: number) => string = String;
  return {
    ...linear,
    afterBuildTicks(axis: Scale) {
      const scale = (hasZone(x.type) ? scaleTime() : scaleUtc()).domain([axis.min, axis.max]);
      const wanted = Math.max(2, axis.chart.width / PIXELS_PER_TIME_TICK);
      const few = steps.length <= 2 || (x.type === "date" && axis.max - axis.min < wanted * DAY);
      const times = few ? steps.map(({ position }) => position) : scale.ticks(wanted).map(Number);
      write = timeWriter(plot, times);
      axis.ticks = times.map((value) => ({ value }));
    },
    // A fixed margin keeps the plot still while labels slide past its edge.
    afterFit(axis: Scale) {
      axis.paddingRight = 24;
    },
    ticks: { ...ticks, callback: (time: string | number) => write(Number(time)) },
  };
}

export function chartOptions({
  kind,
  plot,
  series,
  options,
  selection,
  token,
}: Drawing): ChartOptions<ChartKind> {
  const stacked = options.stacked === true;
  const [along, across] =
    kind === "bar" && options.horizontal === true ? (["y", "x"] as const) : (["x", "y"] as const);
  const font = { family: token("--font"), size: 11.5 };
  const style = { color: token("--text-faint"), font };
  const whole = series.every(({ values }) => values.every((value) => Number.isInteger(value ?? 0)));
  return {
    animation: false,
    maintainAspectRatio: false,
    indexAxis: along,
    interaction: { mode: "index", axis: along, intersect: false },
    onClick(_event, [element]) {
      const step = element && plot.steps[element.index];
      if (step) selection?.toggle(step.value);
    },
    scales: {
      [along]: {
        ...stepAxis(plot, along === "y" ? { ...style, color: token("--text-muted") } : style),
        stacked: stacked && kind === "bar",
        grid: { display: false },
        border: { color: token("--border-strong") },
      },
      [across]: {
        type: "linear",
        stacked,
        beginAtZero: kind === "bar" || stacked || options.area === true,
        min: numberOption(options, "min"),
        max: numberOption(options, "max"),
        grid: { color: token("--border"), drawTicks: false },
        border: { display: false },
        ticks: {
          ...style,
          padding: 8,
          maxTicksLimit: 6,
          maxRotation: 0,
          precision: whole ? 0 : undefined,
          callback: (value) => formatCompact(Number(value)),
        },
      },
    },
    plugins: {
      tooltip: {
        backgroundColor: token("--surface"),
        borderColor: token("--border-strong"),
        borderWidth: 1,
        titleColor: token("--text"),
        bodyColor: token("--text-muted"),
        titleFont: { ...font, size: 12, weight: 600 },
        bodyFont: { ...font, size: 12 },
        padding: 9,
        boxWidth: 8,
        boxHeight: 8,
        boxPadding: 4,
        usePointStyle: true,
        filter: ({ raw }) => raw !== null,
        callbacks: {
          title: ([item]) => item && plot.steps[item.dataIndex]?.label,
          label: ({ dataset, raw }) => `${dataset.label}: ${formatMeasure(Number(raw), options)}`,
        },
      },
    },
  };
}
