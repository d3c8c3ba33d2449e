// Small controls of the designer's side panel.

import type { Column, Options } from "../api/types";
import { listOption, numberOption, textOption } from "../dashboard/options";
import { isNumber } from "../dashboard/widgets/view";
import { Field } from "../ui";
import type { OptionSpec } from "./kinds";

interface SelectProps {
  label: string;
  value: string | undefined;
  /** Values, or pairs of a value and its text. */
  choices: (string | [string, string])[];
  /** The text for no value. Without it, a value must be chosen. */
  none?: string;
  onChange: (value: string | undefined) => void;
}

/** A value that is not among the choices is shown too, and so is kept. */
export function Select({ label, value, choices, none, onChange }: SelectProps) {
  const texts = new Map(choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice)));
  if (value !== undefined && !texts.has(value)) texts.set(value, value);
  return (
    <Field label={label}>
      <select value={value ?? ""} onChange={({ target }) => onChange(target.value || undefined)}>
        {none !== undefined && <option value="">{none}</option>}
        {[...texts].map(([choice, text]) => (
          <option key={choice} value={choice}>
            {text}
          </option>
        ))}
      </select>
    </Field>
  );
}

interface ChipsProps {
  label: string;
  choices: string[];
  /** In the order in which they were picked. */
  picked: string[];
  onChange: (picked: string[]) => void;
}

export function Chips({ label, choices, picked, onChange }: ChipsProps) {
  return (
    <fieldset className="chips">
      <legend className="field-label">{label}</legend>
      {[...new Set([...choices, ...picked])].map((name) => (
        <label key={name}>
          <input
            type="checkbox"
            checked={picked.includes(name)}
            onChange={({ target }) =>
              onChange(target.checked ? [...picked, name] : picked.filter((other) => other !== name))
            }
          />
          {name}
        </label>
      ))}
    </fieldset>
  );
}

interface OptionProps {
  spec: OptionSpec;
  options: Options;
  placeholder?: string;
  columns?: Column[];
  inputs?: string[];
  onChange: (key: string, value: Options[string]) => void;
}

export function OptionField({
  spec,
  options,
  placeholder,
  columns = [],
  inputs = [],
  onChange,
}: OptionProps) {
  const { key, label, control } = spec;
  const value = textOption(options, key);
  const set = (next: Options[string]) => onChange(key, next);
  switch (control) {
    case "text":
      return (
        <Field label={label}>
          <input
            value={value ?? ""}
            placeholder={placeholder}
            onChange={({ target }) => set(target.value || undefined)}
          />
        </Field>
      );
    case "number":
      return (
        <Field label={label}>
          <input
            type="number"
            step="any"
            // As a number, so that React leaves a half-typed `0.0` as it is.
            value={numberOption(options, key) ?? ""}
            onChange={({ target }) =>
              set(Number.isFinite(target.valueAsNumber) ? target.valueAsNumber : undefined)
            }
          />
        </Field>
      );
    case "switch":
      return (
        <label className="switch">
          <input
            type="checkbox"
            checked={options[key] === true}
            onChange={({ target }) => set(target.checked || undefined)}
          />
          {label}
        </label>
      );
    case "column":
      return (
        <Select
          label={label}
          value={value}
          choices={columns.map(({ name }) => name)}
          none="Automatic"
          onChange={set}
        />
      );
    case "columns":
      return (
        <Chips
          label={value === undefined ? `${label} (automatic)` : label}
          choices={columns.filter(isNumber).map(({ name }) => name)}
          picked={listOption(options, key)}
          onChange={(picked) => set(picked.join(", ") || undefined)}
        />
      );
    case "input":
      return (
        <Select
          label={label}
          value={value}
          choices={inputs}
          none={inputs.length > 0 ? "Nothing" : "No inputs yet"}
          onChange={set}
        />
      );
  }
}
