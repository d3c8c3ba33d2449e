// Figures as people read them. Each takes a number or a value's text, and gives a dash for NULL.

type Figure = number | string | null | undefined;

export const NONE = "–";

const exact = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = (value: number) => String(Number(value.toFixed(value < 10 ? 1 : 0)));

const figure = (format: (value: number) => string) => (value: Figure) =>
  value === null || value === undefined ? NONE : format(Number(value));

export const count = figure(exact.format);
export const compact = figure(short.format);
export const rate = figure((value) => `${value < 100 ? rounded(value) : short.format(value)}/s`);

export const bytes = figure((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

export const duration = figure((seconds) => {
  if (seconds < 1) return `${rounded(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  if (seconds < 7200) return `${rounded(seconds / 60)} min`;
  if (seconds < 172_800) return `${rounded(seconds / 3600)} h`;
  return `${count(Math.round(seconds / 86_400))} days`;
});

/** A timestamp to the second. The server sends them in UTC. */
export function timestamp(text: string | null | undefined): string {
  return text?.replace(/(\.\d+)?(\+00)?$/, "") ?? NONE;
}

export function plural(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}
