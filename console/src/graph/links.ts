export function stageLink(name: string, kind?: string): string {
  return `/graph?${new URLSearchParams({ node: name, ...(kind && { kind }) })}`;
}

export const operatorsLink = (name: string) => `/graph/${encodeURIComponent(name)}`;
