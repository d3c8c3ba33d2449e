// How values are shown. A `timestamptz` is in the viewer's time zone; other times are as written.

import type { Column, Options, Value } from "../api/types";
import { numberOption, textOption } from "./options";

const formats = new Map<string, Intl.NumberFormat>();

/** Text is formatted digit for digit, so a `bigint` or `numeric` loses nothing to a float. */
function formatWith(options: Intl.NumberFormatOptions, value: number | string): string {
  const key = JSON.stringify(options);
  const format = formats.get(key) ?? new Intl.NumberFormat(undefined, options);
  formats.set(key, format);
  return format.format(value as number | `${number}`);
}

function digits(value: number, decimals: number | undefined): Intl.NumberFormatOptions {
  if (decimals === undefined) {
    return Math.abs(value) < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 };
  }
  const fixed = Math.min(Math.max(Math.round(decimals), 0), 20);
  return { minimumFractionDigits: fixed, maximumFractionDigits: fixed };
}

/** A finite number, or `null` for NULL, NaN, an infinity or text. */
export function toNumber(value: Value | undefined): number | null {
  const number = value?.trim() ? Number(value) : NaN;
  return Number.isFinite(number) ? number : null;
}

export function formatNumber(value: number | string, decimals?: number): string {
  return formatWith(digits(Number(value), decimals), value);
}

/** A short form for axes, such as `12.5K`. */
export function formatCompact(value: number): string {
  const notation = Math.abs(value) < 10_000 ? "standard" : "compact";
  return formatWith({ notation, maximumSignificantDigits: 5 }, value);
}

/** A number with its widget's `decimals` and `unit`. */
export function formatMeasure(value: number, options: Options): string {
  const unit = textOption(options, "unit") ?? "";
  const gap = /^($|[%/°])/.test(unit) ? "" : " ";
  return formatNumber(value, numberOption(options, "decimals")) + gap + unit;
}

export const countOf = (count: number, noun: string) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const hasZone = (type: string) => /^timestamp(tz|.* with time zone)/.test(type);

/** Milliseconds since 1970. A time without a zone is read as UTC. */
export function toTime(value: Value | undefined): number | null {
  const parts = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(?:([+-]\d\d)(:\d\d)?|Z)?)?$/.exec(
    value ?? "",
  );
  if (!parts) return null;
  const [, day, clock = "00:00", zoneHours = "+00", zoneMinutes = ":00"] = parts;
  const time = Date.parse(`${day}T${clock}${zoneHours}${zoneMinutes}`);
  return Number.isNaN(time) ? null : time;
}

/** `2024-05-01 12:00:00`, or only the day for a `date`. */
export function formatTime(time: number, type: string): string {
  const offset = hasZone(type) ? new Date(time).getTimezoneOffset() * 60_000 : 0;
  const text = new Date(time - offset).toISOString();
  return text.slice(0, type === "date" ? 10 : 19).replace("T", " ");
}

/** Numbers that name something are not amounts, and get no separators. */
const NAMING = /(^|_)(id|key|year|port|code|zip|epoch)$/i;

export function formatCell(value: string, column: Column, decimals?: number): string {
  if (column.category === "boolean") return value === "t" ? "true" : "false";
  if (column.category === "time") {
    const time = toTime(value);
    return time === null ? value : formatTime(time, column.type);
  }
  if (column.category !== "number" || toNumber(value) === null || NAMING.test(column.name)) return value;
  if (/int/.test(column.type)) return formatNumber(value);
  // A numeric with a short scale, such as a price, keeps its trailing zeros.
  const scale = column.type.startsWith("numeric") ? /\.(\d{1,4})$/.exec(value)?.[1]?.length : undefined;
  return formatNumber(value, decimals ?? scale);
}
