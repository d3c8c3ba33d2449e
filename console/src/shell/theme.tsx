import { Moon, Sun } from "lucide-react";
import { useSyncExternalStore } from "react";
import { recall, remember } from "../lib/storage";
import { IconButton } from "../ui";

export type Theme = "light" | "dark";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<() => void>();
let chosen = recall<Theme | null>("theme", null);

const system = (): Theme => (prefersDark.matches ? "dark" : "light");
/** Kept here because Chromium skips a media query's event if its `matches` has been read since the change. */
let current: Theme;

function apply() {
  current = chosen ?? system();
  document.documentElement.dataset.theme = current;
  listeners.forEach((listener) => listener());
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

prefersDark.addEventListener("change", apply);
apply();

/** The theme in force. What draws on a canvas reads the tokens again when it changes. */
export function useTheme(): Theme {
  return useSyncExternalStore(subscribe, () => current);
}

export function ThemeToggle() {
  const other = useTheme() === "dark" ? "light" : "dark";
  const choose = () => {
    // Choosing the system's own theme goes back to following the system.
    chosen = other === system() ? null : other;
    remember("theme", chosen);
    apply();
  };
  return (
    <IconButton icon={other === "dark" ? Moon : Sun} label={`Use the ${other} theme`} onClick={choose} />
  );
}
