import { type ComponentProps, useEffect, useSyncExternalStore } from "react";

const here = () => location.pathname + location.search;
const listeners = new Set<() => void>();
let shown = here();
/** What to ask before leaving, while a page has unsaved work. */
let question: string | undefined;

const mayLeave = () => question === undefined || confirm(question);

function show() {
  shown = here();
  listeners.forEach((listener) => listener());
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

addEventListener("popstate", () => {
  if (here() === shown) return;
  if (mayLeave()) show();
  else history.pushState(null, "", shown);
});
addEventListener("beforeunload", (event) => question !== undefined && event.preventDefault());

/** Goes to an address of the console. `force` skips the question about unsaved work. */
export function navigate(to: string, { replace = false, force = false } = {}): void {
  if (to === shown || !(force || mayLeave())) return;
  history[replace ? "replaceState" : "pushState"](null, "", to);
  show();
}

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** The decoded segments of the path, and the query string. */
export function useLocation(): { segments: string[]; search: URLSearchParams } {
  const url = new URL(location.origin + useSyncExternalStore(subscribe, () => shown));
  return { segments: url.pathname.split("/").filter(Boolean).map(decode), search: url.searchParams };
}

/** Asks before the user leaves the page, while `unsaved` is true. */
export function useLeaveGuard(unsaved: boolean, message = "Leave without saving your changes?"): void {
  useEffect(() => {
    if (!unsaved) return;
    question = message;
    return () => (question = undefined);
  }, [unsaved, message]);
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Millrace`;
  }, [title]);
}

/** A link within the console. The class `button` makes it look like one. */
export function Link({ href, ...rest }: ComponentProps<"a"> & { href: string }) {
  return (
    <a
      href={href}
      {...rest}
      onClick={(event) => {
        if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey || rest.target) return;
        event.preventDefault();
        navigate(href);
      }}
    />
  );
}
