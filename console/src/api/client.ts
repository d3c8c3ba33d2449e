import type { Parameter, SqlError, SqlResponse, Value } from "./types";

/** A failed request. Its status is 0 if the server could not be reached. */
export class ApiError extends Error {
  constructor(
    readonly error: SqlError,
    readonly status: number,
  ) {
    super(error.message);
  }
}

/** Dispatched on `window` when the server asks for a login. */
export const LOGIN_NEEDED = "millrace:login-needed";

const UNREACHABLE = { message: "the server cannot be reached", hint: "Check that Millrace is running." };

/** Anything thrown, in the shape that `ErrorNote` shows. */
export function toSqlError(thrown: unknown): SqlError {
  if (thrown instanceof ApiError) return thrown.error;
  return { message: thrown instanceof Error ? thrown.message : String(thrown) };
}

/** Sends a GET, or a POST if there is a body. Throws an `ApiError` unless it succeeds. */
export async function send(path: string, body?: unknown, signal?: AbortSignal): Promise<Response> {
  const post = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, { signal, ...(body !== undefined && post) }).catch((thrown: unknown) => {
    throw signal?.aborted ? thrown : new ApiError(UNREACHABLE, 0);
  });
  if (response.ok) return response;
  if (response.status === 401) window.dispatchEvent(new Event(LOGIN_NEEDED));
  const error = (await response.json().catch(() => null)) as SqlError | null;
  throw new ApiError(
    error ?? { message: `the server answered with status ${response.status}` },
    response.status,
  );
}

/** As `send`, for a route that answers with JSON. */
export async function request<T>(path: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  return (await (await send(path, body, signal)).json()) as T;
}

interface SqlOptions {
  parameters?: Parameter[];
  maxRows?: number;
  signal?: AbortSignal;
}

/** Runs statements. One that fails is reported in the response. */
export function runSql(sql: string, { parameters, maxRows, signal }: SqlOptions = {}): Promise<SqlResponse> {
  return request("/api/sql", { sql, parameters, max_rows: maxRows }, signal);
}

export type Fields = Record<string, Value>;

/** Runs statements and gives each one's rows by column name. Throws if one fails. */
export async function queryAll(sql: string, options?: SqlOptions): Promise<Fields[][]> {
  const { results, error } = await runSql(sql, options);
  if (error) throw new ApiError(error, 200);
  return results.map(({ columns = [], rows = [] }) =>
    rows.map((row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index] ?? null]))),
  );
}

/** As `queryAll`, for the last statement alone. */
export async function query<T = Fields>(sql: string, options?: SqlOptions): Promise<T[]> {
  return ((await queryAll(sql, options)).at(-1) ?? []) as T[];
}
