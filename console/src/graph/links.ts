export const stageLink = (name: string) => `/graph?node=${encodeURIComponent(name)}`;
export const operatorsLink = (name: string) => `/graph/${encodeURIComponent(name)}`;
