// Words that cannot be a bare name everywhere: PostgreSQL's, and those that the streaming syntax adds.
const RESERVED = new Set(
  `all analyse analyze and any array as asc asymmetric authorization between binary both case cast check collate
  collation column concurrently constraint create cross current_catalog current_date current_role current_schema
  current_time current_timestamp current_user default deferrable desc distinct do else emit end except exists
  false fetch for foreign freeze from full grant group having ilike in initially inner intersect interval into
  is isnull join lateral leading left like limit localtime localtimestamp match_recognize natural not notnull
  null offset on only or order outer overlaps partition placing primary qualify references returning right
  select session_user set similar some symmetric system_user table tablesample then to top trailing trim true
  union unique unnest user using values variadic verbose view watermark when where window with`.split(/\s+/),
);

/** A name as SQL, in double quotes if it needs them. */
export function identifier(name: string): string {
  return /^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

/** Text as an SQL literal. */
export function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
