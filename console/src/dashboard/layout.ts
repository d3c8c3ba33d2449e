// Where widgets go on the grid. The live page and the designer share this, so that they look alike.

import { type LayoutItem, verticalCompactor } from "react-grid-layout/core";
import type { Widget, WidgetKind } from "../api/types";
import { numberOption } from "./options";

export const COLUMNS = 12;
export const MAX_HEIGHT = 100;
/** In pixels, as in `dashboard.css`. */
export const ROW_HEIGHT = 64;
export const GAP = 16;

/** A widget's name `i`, with its column `x`, row `y`, width `w` and height `h`. */
export type Place = LayoutItem;

export const DEFAULT_SIZES: Record<WidgetKind, { w: number; h: number }> = {
  input: { w: 3, h: 1 },
  number: { w: 3, h: 2 },
  gauge: { w: 3, h: 3 },
  form: { w: 6, h: 2 },
  line: { w: 6, h: 4 },
  bar: { w: 6, h: 4 },
  table: { w: 6, h: 5 },
  map: { w: 6, h: 5 },
};

function sizeOf({ kind, options, fields = [] }: Widget) {
  const { w, h } = DEFAULT_SIZES[kind];
  return {
    w: Math.min(numberOption(options, "width") ?? w, COLUMNS),
    h: numberOption(options, "height") ?? h + Math.floor(fields.length / 3),
  };
}

export const isPlaced = ({ options }: Widget) => options.left !== undefined || options.top !== undefined;
const widthOf = (row: Widget[]) => row.reduce((sum, widget) => sum + sizeOf(widget).w, 0);
export const bottomOf = (places: readonly Place[]) => Math.max(0, ...places.map(({ y, h }) => y + h));

/** Breaks widgets into rows, in order. Inputs have rows to themselves, as do several numbers together. */
function intoRows(widgets: Widget[]): Widget[][] {
  const rows: Widget[][] = [];
  for (const widget of widgets) {
    const row = rows.at(-1);
    const endsNumbers = row && row.length > 1 && row.every(({ kind }) => kind === "number");
    const joins =
      row &&
      widthOf([...row, widget]) <= COLUMNS &&
      (row[0]?.kind === "input") === (widget.kind === "input") &&
      !(endsNumbers && sizeOf(widget).h > DEFAULT_SIZES.gauge.h);
    if (joins) row.push(widget);
    else rows.push([widget]);
  }
  return rows;
}

/** Adds rows below `places`. Sizes that are not given grow to fill the row. */
function flow(widgets: Widget[], places: Place[]) {
  for (const row of intoRows(widgets)) {
    const y = bottomOf(places);
    const tallest = Math.max(...row.map((widget) => sizeOf(widget).h));
    const elastic = row.filter(({ options }) => options.width === undefined);
    let spare = COLUMNS - widthOf(row);
    let x = 0;
    for (const widget of row) {
      let { w } = sizeOf(widget);
      if (widget === elastic[0]) {
        const share = Math.round((spare * w) / widthOf(elastic));
        elastic.shift();
        spare -= share;
        w += share;
      }
      places.push({ i: widget.name, x, y, w, h: numberOption(widget.options, "height") ?? tallest });
      x += w;
    }
  }
}

/** Pushes overlapping places down, floats all of them up, and sorts them into reading order. */
export function settle(places: readonly Place[]): Place[] {
  return [...verticalCompactor.compact(places, COLUMNS)].sort((a, b) => a.y - b.y || a.x - b.x);
}

/** Inputs without a place come first, then the widgets that have one, then the rest. */
export function arrange(widgets: Widget[]): Place[] {
  const places: Place[] = [];
  const loose = widgets.filter((widget) => !isPlaced(widget));
  flow(
    loose.filter(({ kind }) => kind === "input"),
    places,
  );
  const below = bottomOf(places);
  for (const widget of widgets.filter(isPlaced)) {
    const size = sizeOf(widget);
    const x = Math.min(numberOption(widget.options, "left") ?? 0, COLUMNS - size.w);
    const top = numberOption(widget.options, "top");
    places.push({ i: widget.name, x, y: top === undefined ? bottomOf(places) : below + top, ...size });
  }
  flow(
    loose.filter(({ kind }) => kind !== "input"),
    places,
  );
  return settle(places);
}

/** As `arrange`, without the hidden widgets. A neighbour that shares a whole side takes over each one's room. */
export function arrangeShown(widgets: Widget[], isShown: (widget: Widget) => boolean): Place[] {
  const kept = widgets.filter((widget) => isShown(widget) || isPlaced(widget));
  let places = arrange(kept);
  for (const { name } of kept.filter((widget) => !isShown(widget))) {
    const hole = places.find(({ i }) => i === name);
    places = places.filter((place) => place !== hole);
    if (!hole) continue;
    const touches = (a: number, aSize: number, b: number, bSize: number) =>
      a + aSize === b || b + bSize === a;
    const stacked = places.find(
      ({ x, y, w, h }) => x === hole.x && w === hole.w && touches(y, h, hole.y, hole.h),
    );
    const beside = places.find(
      ({ x, y, w, h }) => y === hole.y && h === hole.h && touches(x, w, hole.x, hole.w),
    );
    if (stacked) Object.assign(stacked, { y: Math.min(stacked.y, hole.y), h: stacked.h + hole.h });
    else if (beside) Object.assign(beside, { x: Math.min(beside.x, hole.x), w: beside.w + hole.w });
  }
  return settle(places);
}
