// What every view of a widget's rows is given, and how it finds its columns.

import type { Column, LiveRows, Options, Value } from "../../api/types";
import { textOption } from "../options";

/** The input that a widget's `sets` option names. */
export interface Selection {
  input: string;
  value: Value;
  /** Sets the input, or clears it if it already has this value. */
  toggle: (value: Value) => void;
}

export interface ViewProps {
  title: string;
  options: Options;
  data: LiveRows;
  selection?: Selection;
}

/** Rows that a widget of this kind cannot show. */
export class Unsuitable extends Error {
  constructor(
    message: string,
    readonly hint: string,
  ) {
    super(message);
  }
}

export type Indexed = Column & { index: number };

export const indexed = (columns: Column[]): Indexed[] =>
  columns.map((column, index) => ({ ...column, index }));
export const isNumber = (column: Column) => column.category === "number";

export function columnNamed(columns: Indexed[], name: string): Indexed {
  const column = columns.find((column) => column.name === name);
  if (column) return column;
  const names = columns.map((column) => column.name).join(", ");
  throw new Unsuitable(`the query has no column "${name}"`, `Its columns are ${names}.`);
}

/** The column that an option names, if it is set. */
export function chosenColumn(columns: Indexed[], options: Options, key: string): Indexed | undefined {
  const name = textOption(options, key);
  return name === undefined ? undefined : columnNamed(columns, name);
}

export function needNumber(): never {
  throw new Unsuitable("the query has no column of numbers to show", "Select one, such as count(*).");
}
