// What the designer offers for each kind of widget. The server checks the same options.

import {
  ChartColumn,
  ChartLine,
  Earth,
  Gauge,
  Hash,
  ListFilter,
  type LucideIcon,
  Table2,
  TextCursorInput,
} from "lucide-react";
import type { WidgetKind } from "../api/types";

export interface OptionSpec {
  key: string;
  label: string;
  /** `column` and `columns` name the query's columns, and `input` one of the dashboard's inputs. */
  control: "text" | "number" | "switch" | "column" | "columns" | "input";
}

const option = (key: string, label: string, control: OptionSpec["control"]): OptionSpec => ({
  key,
  label,
  control,
});

const VALUE = option("value", "Value", "column");
const DECIMALS = option("decimals", "Decimals", "number");
const FORMAT = [option("unit", "Unit", "text"), DECIMALS];
const RANGE = [option("min", "Minimum", "number"), option("max", "Maximum", "number")];
const THRESHOLDS = [option("warn", "Warn at", "number"), option("alert", "Alert at", "number")];
const SETS = option("sets", "A click sets", "input");
const STACKED = option("stacked", "Stacked", "switch");
const CHART = [
  option("x", "X axis", "column"),
  option("series", "Split by", "column"),
  option("y", "Y axis", "columns"),
  ...FORMAT,
  ...RANGE,
];

export const KINDS: Record<
  WidgetKind,
  { label: string; about: string; icon: LucideIcon; options: OptionSpec[] }
> = {
  number: { label: "Number", about: "One figure", icon: Hash, options: [VALUE, ...FORMAT, ...THRESHOLDS] },
  gauge: {
    label: "Gauge",
    about: "A figure within a range",
    icon: Gauge,
    options: [VALUE, ...FORMAT, ...RANGE, ...THRESHOLDS],
  },
  line: {
    label: "Line",
    about: "Values over time",
    icon: ChartLine,
    options: [...CHART, option("area", "Fill the area", "switch"), STACKED],
  },
  bar: {
    label: "Bar",
    about: "Categories side by side",
    icon: ChartColumn,
    options: [...CHART, option("horizontal", "Horizontal", "switch"), STACKED, SETS],
  },
  table: { label: "Table", about: "Rows as they are", icon: Table2, options: [DECIMALS, SETS] },
  map: {
    label: "Map",
    about: "Countries or coordinates",
    icon: Earth,
    options: [
      option("region", "Country", "column"),
      VALUE,
      option("latitude", "Latitude", "column"),
      option("longitude", "Longitude", "column"),
      option("label", "Label", "column"),
      SETS,
      ...FORMAT,
    ],
  },
  input: {
    label: "Input",
    about: "Lets viewers filter",
    icon: ListFilter,
    options: [option("default", "Default", "text"), option("placeholder", "Placeholder", "text")],
  },
  form: {
    label: "Form",
    about: "Lets viewers write rows",
    icon: TextCursorInput,
    options: [option("submit", "Button text", "text")],
  },
};

export const ALL_KINDS = Object.keys(KINDS) as WidgetKind[];
export const showsRows = (kind: WidgetKind) => kind !== "input" && kind !== "form";
