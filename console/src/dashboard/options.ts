// Typed access to the options of dashboards and widgets.

import type { Options, Value, Widget } from "../api/types";
import type { Inputs } from "./api";

export function textOption(options: Options, key: string): string | undefined {
  const value = options[key];
  return value === undefined || value === "" ? undefined : String(value);
}

export function numberOption(options: Options, key: string): number | undefined {
  const value = options[key];
  return typeof value === "number" ? value : undefined;
}

/** The names in an option such as `y = 'allowed, blocked'`. */
export function listOption(options: Options, key: string): string[] {
  return (textOption(options, key)?.split(",") ?? []).map((name) => name.trim()).filter(Boolean);
}

/** Turns `top_domains` into `Top domains`. */
export function humanize(name: string): string {
  const words = name.replaceAll("_", " ").trim() || name;
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function titleOf({ name, options }: { name: string; options: Options }): string {
  return textOption(options, "title") ?? humanize(name);
}

export function defaultOf(input: Widget): Value {
  return textOption(input.options, "default") ?? null;
}

/** What each input holds: the viewer's choice, or else its default. */
export function inputValues(widgets: Widget[], chosen: Inputs): Inputs {
  const inputs = widgets.filter(({ kind }) => kind === "input");
  return Object.fromEntries(
    inputs.map((input) => [
      input.name,
      Object.hasOwn(chosen, input.name) ? (chosen[input.name] ?? null) : defaultOf(input),
    ]),
  );
}
