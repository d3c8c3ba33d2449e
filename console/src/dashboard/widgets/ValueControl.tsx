import { type ComponentProps, useState } from "react";
import type { Category } from "../../api/types";
import { formatTime, hasZone, toNumber, toTime } from "../format";

type Props = Omit<ComponentProps<"input">, "value" | "onChange" | "type"> & {
  type: string;
  category: Category;
  /** In PostgreSQL's text form; empty for NULL. */
  value: string;
  onChange: (value: string) => void;
};

/** The control that suits a value of an SQL type. */
export function ValueControl({ type, category, value, onChange, ...rest }: Props) {
  // A half-typed year would not survive the trip to UTC and back, so a picker keeps its own text.
  const [picked, setPicked] = useState({ value: "", text: "" });
  if (category === "boolean") {
    const truth = value === "" ? "" : /^(t|y|on|1)/i.test(value) ? "t" : "f";
    return (
      <select id={rest.id} value={truth} onChange={({ target }) => onChange(target.value)}>
        <option value="">{rest.placeholder}</option>
        <option value="t">Yes</option>
        <option value="f">No</option>
      </select>
    );
  }
  const time = toTime(value);
  // A picker would hide a value that it cannot read, such as `infinity`.
  if (category === "time" && (value === "" || time !== null)) {
    const pick = (text: string) => {
      const value = text && hasZone(type) ? new Date(text).toISOString() : text;
      setPicked({ value, text });
      onChange(value);
    };
    return (
      <input
        {...rest}
        type={type === "date" ? "date" : "datetime-local"}
        max={type === "date" ? "9999-12-31" : "9999-12-31T23:59"}
        step={1}
        value={
          value === picked.value ? picked.text : time === null ? "" : formatTime(time, type).replace(" ", "T")
        }
        onChange={({ target }) => pick(target.value)}
      />
    );
  }
  return (
    <input
      {...rest}
      type={category === "number" && (value === "" || toNumber(value) !== null) ? "number" : "text"}
      step={category === "number" && !/int/.test(type) ? "any" : undefined}
      autoComplete="off"
      autoCapitalize="none"
      spellCheck={false}
      value={value}
      onChange={({ target }) => onChange(target.value)}
    />
  );
}
