// Changes to a definition. Each leaves alone whatever it is not about.

import { cloneLayout, collides, moveElement } from "react-grid-layout/core";
import type { Definition, Options, Widget, WidgetKind } from "../api/types";
import {
  arrange,
  bottomOf,
  COLUMNS,
  DEFAULT_SIZES,
  MAX_HEIGHT,
  type Place,
  settle,
} from "../dashboard/layout";
import { listOption } from "../dashboard/options";
import { KINDS } from "./kinds";

export const inputsOf = ({ widgets }: Definition) =>
  widgets.filter(({ kind }) => kind === "input").map(({ name }) => name);

/** An option that is `undefined` is removed. */
export function withOptions<T extends { options: Options }>(subject: T, changes: Options): T {
  const entries = Object.entries({ ...subject.options, ...changes });
  return { ...subject, options: Object.fromEntries(entries.filter(([, value]) => value !== undefined)) };
}

export function withPlaces(definition: Definition, places: readonly Place[]): Definition {
  const widgets = definition.widgets.map((widget) => {
    const place = places.find(({ i }) => i === widget.name);
    return place
      ? withOptions(widget, { left: place.x, top: place.y, width: place.w, height: place.h })
      : widget;
  });
  return { ...definition, widgets };
}

export function unusedName({ widgets }: Definition, stem: string): string {
  for (let count = 1; ; count++) {
    const name = `${stem}_${count}`;
    if (!widgets.some((widget) => widget.name === name)) return name;
  }
}

export const isBlank = ({ kind, sql }: Widget) => sql === null && kind !== "input";

export function blankWidget(definition: Definition, kind: WidgetKind): Widget {
  const name = unusedName(definition, kind);
  return { name, kind, options: {}, sql: null, ...(kind === "input" && { type: "text" }) };
}

/** Puts a widget into the first gap that holds it. An input goes above the widgets that it filters. */
export function addWidget(
  definition: Definition,
  widget: Widget,
  size = DEFAULT_SIZES[widget.kind],
): Definition {
  let places = arrange(definition.widgets);
  const inputs = inputsOf(definition);
  const gapIn = (y: number) =>
    Array.from({ length: COLUMNS - size.w + 1 }, (_, x) => ({
      i: widget.name,
      x,
      y,
      w: size.w,
      h: size.h,
    })).find((candidate) => !places.some((place) => collides(place, candidate)));
  const barHeight = bottomOf(places.filter(({ i, y }) => y === 0 && inputs.includes(i)));
  if (widget.kind === "input" && !gapIn(0))
    places = places.map((place) => ({ ...place, y: place.y + size.h }));
  let gap;
  for (let y = widget.kind === "input" ? 0 : barHeight; !gap; y++) gap = gapIn(y);
  return withPlaces({ ...definition, widgets: [...definition.widgets, widget] }, settle([...places, gap]));
}

/** Replaces a widget, or removes it. Widgets whose clicks set it follow its new name. */
export function replaceWidget(definition: Definition, name: string, next?: Widget): Definition {
  const widgets = definition.widgets.flatMap((widget) => {
    if (widget.name === name) return next ?? [];
    return widget.options.sets === name ? withOptions(widget, { sets: next?.name }) : widget;
  });
  return { ...definition, widgets };
}

/** Drops the options that the new kind does not take. */
export function withKind(widget: Widget, kind: WidgetKind): Widget {
  const lost = KINDS[widget.kind].options.filter(
    ({ key }) => !KINDS[kind].options.some((kept) => kept.key === key),
  );
  return withOptions({ ...widget, kind }, Object.fromEntries(lost.map(({ key }) => [key, undefined])));
}

/** Gives a widget a query, and drops the options that name columns which it does not have. */
export function withQuery(widget: Widget, sql: string, outputs: string[]): Widget {
  const changes: Options = {};
  for (const { key, control } of KINDS[widget.kind].options) {
    if (control === "column" && !outputs.includes(String(widget.options[key]))) changes[key] = undefined;
    if (control === "columns") {
      changes[key] =
        listOption(widget.options, key)
          .filter((name) => outputs.includes(name))
          .join(", ") || undefined;
    }
  }
  return withOptions({ ...widget, sql }, changes);
}

const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

export function resized(places: Place[], name: string, wider: number, taller: number): Place[] {
  return settle(
    places.map((place) =>
      place.i === name
        ? {
            ...place,
            w: clamp(place.w + wider, 1, COLUMNS - place.x),
            h: clamp(place.h + taller, 1, MAX_HEIGHT),
          }
        : place,
    ),
  );
}

/** Moves a widget by one column, or past its neighbour above or below, since widgets float up. */
export function moved(places: Place[], name: string, right: number, down: number): Place[] {
  for (let distance = 1; distance <= (down === 0 ? 1 : bottomOf(places)); distance++) {
    const copy = cloneLayout(places);
    const place = copy.find(({ i }) => i === name);
    if (!place) break;
    const { x, y, w } = place;
    const to = [clamp(x + right, 0, COLUMNS - w), Math.max(0, y + down * distance)] as const;
    const next = settle(moveElement(copy, place, ...to, true, false, "vertical", COLUMNS));
    const landed = next.find(({ i }) => i === name) ?? place;
    if (down === 0 ? landed.x !== x : Math.sign(landed.y - y) === down) return next;
  }
  return places;
}
