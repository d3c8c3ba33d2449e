// Writes dist/. With --check, fails if dist/ differs from what would be written.
import console from "node:console";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { bundle, root } from "./bundle.js";

const dist = join(root, "dist");
const files = await bundle();

if (process.argv.includes("--check")) {
  const stored = new Map(
    readdirSync(dist, { recursive: true })
      .filter((path) => statSync(join(dist, path)).isFile())
      .map((path) => [path.replaceAll("\\", "/"), readFileSync(join(dist, path))]),
  );
  const current = (path) => files.has(path) && stored.get(path)?.equals(files.get(path));
  const stale = [...new Set([...files.keys(), ...stored.keys()])].filter((path) => !current(path));
  if (stale.length > 0) {
    console.error(`dist/ is out of date (${stale.join(", ")}). Run \`npm run build\` and commit it.`);
    process.exit(1);
  }
} else {
  rmSync(dist, { recursive: true, force: true });
  for (const [path, contents] of files) {
    mkdirSync(dirname(join(dist, path)), { recursive: true });
    writeFileSync(join(dist, path), contents);
    console.log(`dist/${path}  ${Math.ceil(contents.length / 1024)} kB`);
  }
}
