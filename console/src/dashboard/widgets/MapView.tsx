// The world map: countries shaded by value, or circles at coordinates.

import { scaleSqrt } from "d3-scale";
import { type CSSProperties, type PointerEvent, useState } from "react";
import type { LiveRows, Options, Value } from "../../api/types";
import { countOf, formatMeasure, toNumber } from "../format";
import { chosenColumn, type Indexed, indexed, isNumber, Unsuitable, type ViewProps } from "./view";
import { type Point, world, WORLD_HEIGHT, WORLD_WIDTH } from "./world";

/** A country or a point, with the sum of its rows. */
interface Mark {
  label: string;
  amount: number;
  /** What a click puts into the input. */
  value: Value;
  point?: Point;
}

export function mapColumns(columns: Indexed[], options: Options) {
  const chosen = (key: string) => chosenColumn(columns, options, key);
  const guess = (pattern: RegExp) =>
    options.region === undefined ? columns.find(({ name }) => pattern.test(name)) : undefined;
  const latitude = chosen("latitude") ?? guess(/^lat(itude)?$/i);
  const longitude = chosen("longitude") ?? guess(/^(lon|lng|long|longitude)$/i);
  const coordinates = latitude && longitude && { latitude, longitude };
  const texts = columns.filter(({ category }) => category === "text");
  const region = coordinates
    ? undefined
    : (chosen("region") ?? texts.find(({ name }) => /country/i.test(name)) ?? texts[0]);
  if (!coordinates && !region) {
    throw new Unsuitable("the query has no places", "Select a country, or a latitude and a longitude.");
  }
  const places = [latitude, longitude, region];
  const amount = chosen("value") ?? columns.find((column) => isNumber(column) && !places.includes(column));
  const label = chosen("label") ?? (coordinates && texts[0]);
  return { coordinates, region, amount, label, key: region ?? label };
}

/** The marks by country code or position, and the rows' places that the map does not know. */
function marksOf({ columns, rows }: LiveRows, options: Options) {
  const { coordinates, amount, label, key } = mapColumns(indexed(columns), options);
  const marks = new Map<string, Mark>();
  const unknown = new Set<string>();
  for (const row of rows) {
    const cell = (column?: Indexed) => (column && row[column.index]) ?? null;
    const value = cell(key);
    let place: { id: string; name: string; point?: Point } | undefined;
    let spelling = value ?? "NULL";
    if (coordinates) {
      const [north, east] = [toNumber(cell(coordinates.latitude)), toNumber(cell(coordinates.longitude))];
      const point = north === null || east === null ? null : world().project(east, north);
      spelling = `(${north ?? "NULL"}, ${east ?? "NULL"})`;
      if (point) place = { id: spelling, name: spelling, point };
    } else {
      const country = value === null ? undefined : world().find(value);
      if (country) place = { id: country.code, name: country.name };
    }
    const added = amount ? toNumber(cell(amount)) : 1;
    if (!place) unknown.add(spelling);
    else if (added !== null) {
      const total = (marks.get(place.id)?.amount ?? 0) + added;
      marks.set(place.id, { label: cell(label) ?? place.name, amount: total, value, point: place.point });
    }
  }
  return { marks, unknown: [...unknown], sized: amount !== undefined };
}

export function MapView({ title, options, data, selection }: ViewProps) {
  const { marks, unknown, sized } = marksOf(data, options);
  const [hover, setHover] = useState<{ id: string; x: number; y: number; flipped: boolean }>();
  const amounts = [...marks.values()].map(({ amount }) => amount);
  const [low, high] = [Math.min(0, ...amounts), Math.max(0, ...amounts)];
  // A few places usually dwarf the rest, which a linear scale would leave blank.
  const strength = scaleSqrt([0, high - low || 1], [0, 1]);

  const follow = ({ target, currentTarget, clientX, clientY }: PointerEvent<HTMLElement>) => {
    const id = target instanceof SVGElement ? target.dataset.place : undefined;
    const { left, top, width } = currentTarget.getBoundingClientRect();
    const x = clientX - left;
    setHover(id === undefined ? undefined : { id, x, y: clientY - top, flipped: x > width / 2 });
  };
  const marked = (id: string, mark: Mark) => ({
    "data-place": id,
    "aria-label": `${mark.label}: ${formatMeasure(mark.amount, options)}`,
    className: mark.value !== null && mark.value === selection?.value ? "mark selected" : "mark",
    onClick: () => selection?.toggle(mark.value),
  });

  const { countries } = world();
  const points = [...marks].filter(([, { point }]) => point).sort(([, a], [, b]) => b.amount - a.amount);
  const hovered = hover && marks.get(hover.id);
  const hoveredCountry = hover && countries.find(({ code }) => code === hover.id);
  const selected = selection?.value ? world().find(selection.value) : undefined;
  return (
    <>
      <div
        className={selection ? "map selectable" : "map"}
        onPointerMove={follow}
        onPointerDown={follow}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && setHover(undefined)}
      >
        <svg
          viewBox={`0 0 ${WORLD_WIDTH} ${WORLD_HEIGHT}`}
          role="img"
          aria-label={`${title}: ${countOf(marks.size, "place")}`}
        >
          {countries.map(({ code, outline, small }) => {
            const mark = marks.get(code);
            if (!mark) return small ? null : <path key={code} d={outline} data-place={code} />;
            const style = { "--strength": strength(mark.amount - low).toFixed(2) } as CSSProperties;
            return <path key={code} d={outline} style={style} {...marked(code, mark)} />;
          })}
          {selected && points.length === 0 && <path className="outline" d={selected.outline} />}
          {points.map(([id, mark]) => {
            const radius = sized ? 3 + 15 * strength(mark.amount - low) : 5;
            return (
              <circle key={id} cx={mark.point?.[0]} cy={mark.point?.[1]} r={radius} {...marked(id, mark)} />
            );
          })}
        </svg>
        {points.length === 0 && marks.size > 0 && (
          <p className="map-scale" aria-hidden>
            {formatMeasure(low, options)} <span /> {formatMeasure(high, options)}
          </p>
        )}
        {hover && (hovered ?? hoveredCountry) && (
          <p
            className={hover.flipped ? "map-tip flipped" : "map-tip"}
            role="tooltip"
            style={{ left: hover.x, top: hover.y }}
          >
            <strong>{hovered?.label ?? hoveredCountry?.name}</strong>
            {hovered ? formatMeasure(hovered.amount, options) : "No data"}
          </p>
        )}
      </div>
      {unknown.length > 0 && (
        <p className="widget-remark">
          Not on the map: {unknown.slice(0, 5).join(", ")}
          {unknown.length > 5 && ` and ${unknown.length - 5} more`}
        </p>
      )}
    </>
  );
}
