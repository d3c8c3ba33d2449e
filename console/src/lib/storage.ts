// The browser's local storage, which may be full or switched off. The console works without it.

export function recall<T>(key: string, fallback: T): T {
  try {
    return (JSON.parse(localStorage.getItem(`millrace.${key}`) ?? "null") as T | null) ?? fallback;
  } catch {
    return fallback;
  }
}

export function remember(key: string, value: unknown): void {
  try {
    localStorage.setItem(`millrace.${key}`, JSON.stringify(value));
  } catch {
    // The value then lasts as long as the page.
  }
}
