// Changes to a definition. Each leaves alone whatever it is not about.

import { cloneLayout, collides, moveElement } from "react-grid-layout/core";
import type { Definition, Options, Widget, WidgetKind } from "../api/types";
import {
  arrange,
  bottomOf,
  COLUMNS,
  DEFAULT_SIZES,
  isPlaced,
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

/** Leaves the layout to the page again, with the widgets in the order in which they now read. */
export function tidied(definition: Definition): Definition {
  const unplaced = { left: undefined, top: undefined, width: undefined, height: undefined };
  const ordered = arrange(definition.widgets).flatMap(({ i }) =>
    definition.widgets.filter(({ name }) => name === i),
  );
  return { ...definition, widgets: ordered.map((widget) => withOptions(widget, unplaced)) };
}

/** `own` is a name that counts as free. */
export function unusedName({ widgets }: Definition, stem: string, own?: string): string {
  for (let count = 1; ; count++) {
    const name = `${stem}_${count}`;
    if (name === own || !widgets.some((widget) => widget.name === name)) return name;
  }
}

export const isBlank = ({ kind, sql }: Widget) => sql === null && kind !== "input";

export function blankWidget(definition: Definition, kind: WidgetKind): Widget {
  const name = unusedName(definition, kind);
  return { name, kind, options: {}, sql: null, ...(kind === "input" && { type: "text" }) };
}

const INPUTS_IN_A_ROW = 4;

/** Inputs share the top row evenly. It spans the grid, so that no other widget floats up into it. */
function withInputAtTop(places: Place[], name: string, inputs: string[]): Place[] {
  const top = places.filter(({ y }) => y === 0);
  const hasRoom = top.length < INPUTS_IN_A_ROW && top.every(({ i, h }) => h === 1 && inputs.includes(i));
  const row = [...(hasRoom ? top.map(({ i }) => i) : []), name];
  const w = COLUMNS / row.length;
  const below = places.filter(({ i }) => !row.includes(i)).map((place) => ({ ...place, y: place.y + 1 }));
  return [...row.map((i, index) => ({ i, x: index * w, y: 0, w, h: 1 })), ...below];
}

function firstGap(places: Place[], i: string, { w, h }: { w: number; h: number }): Place {
  for (let y = 0; ; y++) {
    for (let x = 0; x + w <= COLUMNS; x++) {
      if (!places.some((place) => collides(place, { i, x, y, w, h }))) return { i, x, y, w, h };
    }
  }
}

export function addWidget(
  definition: Definition,
  widget: Widget,
  size = DEFAULT_SIZES[widget.kind],
): Definition {
  const widgets = [...definition.widgets, widget];
  // The layout stays automatic until a widget is placed by hand.
  if (!widgets.some(isPlaced)) return { ...definition, widgets };
  const places = arrange(definition.widgets);
  const grown =
    widget.kind === "input"
      ? withInputAtTop(places, widget.name, inputsOf(definition))
      : [...places, firstGap(places, widget.name, size)];
  return withPlaces({ ...definition, widgets }, settle(grown));
}

/** Literals, quoted names, comments and casts are matched only to be passed over. */
const PARAMETERS = /'[^']*'|"[^"]*"|(\$\w*\$)[^]*?\1|--.*|\/\*[^]*?\*\/|::|:(\w+)/g;

function withInputRenamed(widget: Widget, from: string, to: string): Widget {
  const rename = (token: string, _quote?: string, name?: string) =>
    name?.toLowerCase() === from ? `:${to}` : token;
  const renamed = { ...widget, sql: widget.sql && widget.sql.replace(PARAMETERS, rename) };
  return widget.options.sets === from ? withOptions(renamed, { sets: to }) : renamed;
}

/** The widgets that read or set an input follow its new name. */
export function replaceWidget(definition: Definition, name: string, next: Widget): Definition {
  const widgets = definition.widgets.map((widget) => {
    if (widget.name === name) return next;
    return next.kind === "input" && next.name !== name ? withInputRenamed(widget, name, next.name) : widget;
  });
  return { ...definition, widgets };
}

export function removeWidget(definition: Definition, name: string): Definition {
  const widgets = definition.widgets
    .filter((widget) => widget.name !== name)
    .map((widget) => (widget.options.sets === name ? withOptions(widget, { sets: undefined }) : widget));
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
