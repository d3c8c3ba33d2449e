// A real Millrace on free loopback ports, with a folder of its own.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Row, SqlResponse } from "../src/api/types";

const CONSOLE = resolve(import.meta.dirname, "..");
const BINARY = resolve(process.env.MILLRACE_BIN ?? join(CONSOLE, "../target/debug/millrace"));

export interface ServerOptions {
  /** The command and its flags. The default is `serve`. */
  command?: string[];
  /** The password of `millrace`, which turns logins on. */
  password?: string;
}

/** The first group of `pattern`, once the process has printed it. */
function printed(child: ChildProcess, pattern: RegExp): Promise<string> {
  return new Promise((found, failed) => {
    let output = "";
    const read = (chunk: Buffer) => {
      output += chunk.toString();
      const match = pattern.exec(output)?.[1];
      if (match) found(match);
    };
    child.stdout?.on("data", read);
    child.stderr?.on("data", read);
    child.on("error", failed);
    child.on("close", () => failed(new Error(`${child.spawnfile} ended before it was ready:\n${output}`)));
  });
}

async function end(child: ChildProcess | undefined, signal: NodeJS.Signals) {
  if (child?.pid === undefined || child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}

export class Millrace {
  /** Its working directory, and so the root of the paths in its SQL. */
  readonly folder = mkdtempSync(join(tmpdir(), "millrace-console-"));
  private port = "0";
  private server?: ChildProcess;
  private proxy?: ChildProcess;

  constructor(private readonly options: ServerOptions = {}) {}

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  /** Starts it. After `stop`, it comes back on the same HTTP port with the same data. */
  async start(): Promise<void> {
    const { command = ["serve"], password } = this.options;
    const flags = ["--listen", "127.0.0.1:0", "--http", `127.0.0.1:${this.port}`, "--data-dir", "data"];
    const env = { PATH: process.env.PATH, MILLRACE_WORKERS: "1", MILLRACE_PASSWORD: password };
    this.server = spawn(BINARY, [...command, ...flags], { cwd: this.folder, env });
    this.port = await printed(this.server, /http:\/\/127\.0\.0\.1:(\d+)\D/);
  }

  /** Stops it cleanly, or with `SIGKILL` as a crash would. */
  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    return end(this.server, signal);
  }

  /** Runs statements as `millrace`, and gives the last one's rows. Throws if one fails. */
  async sql(sql: string): Promise<Row[]> {
    const login = btoa(`millrace:${this.options.password ?? ""}`);
    const response = await fetch(`${this.url}/api/sql`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Basic ${login}`, connection: "close" },
      body: JSON.stringify({ sql }),
    });
    if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
    const { results, error } = (await response.json()) as SqlResponse;
    if (error) throw new Error(`${error.sqlstate}: ${error.message}`);
    return results.at(-1)?.rows ?? [];
  }

  /** Puts the development server in front of it, and gives that one's address. */
  serveSources(): Promise<string> {
    const flags = ["--server", this.url, "--port", "0", "--production"];
    this.proxy = spawn(process.execPath, [join(CONSOLE, "scripts/dev.js"), ...flags]);
    return printed(this.proxy, /(http:\S+)\n/);
  }

  async dispose(): Promise<void> {
    await Promise.all([end(this.proxy, "SIGKILL"), this.stop("SIGKILL")]);
    rmSync(this.folder, { recursive: true, force: true });
  }
}
