import type { ComponentProps } from "react";
import type { Category } from "../../api/types";
import { formatTime, hasZone, toTime } from "../format";

type Props = Omit<ComponentProps<"input">, "value" | "onChange" | "type"> & {
  type: string;
  category: Category;
  /** In PostgreSQL's text form; empty for NULL. */
  value: string;
  onChange: (value: string) => void;
};

/** The control that suits a value of an SQL type. */
export function ValueControl({ type, category, value, onChange, ...rest }: Props) {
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
    const picked = (text: string) => (text && hasZone(type) ? new Date(text).toISOString() : text);
    return (
      <input
        {...rest}
        type={type === "date" ? "date" : "datetime-local"}
        max={type === "date" ? "9999-12-31" : "9999-12-31T23:59"}
        step={1}
        value={time === null ? "" : formatTime(time, type).replace(" ", "T")}
        onChange={({ target }) => onChange(picked(target.value))}
      />
    );
  }
  return (
    <input
      {...rest}
      type={category === "number" ? "number" : "text"}
      step={category === "number" && !/int/.test(type) ? "any" : undefined}
      autoComplete="off"
      autoCapitalize="none"
      spellCheck={false}
      value={value}
      onChange={({ target }) => onChange(target.value)}
    />
  );
}
