// Serves the console from its sources, rebuilt at each page load, and passes the API on to a Millrace.
// Usage: npm run dev -- [--server http://127.0.0.1:6471] [--port 6472] [--production]
// With --production it builds once, exactly as for dist/.
import console from "node:console";
import { createServer, request as forward } from "node:http";
import { extname } from "node:path";
import { pipeline } from "node:stream";
import { parseArgs } from "node:util";
import { bundle } from "./bundle.js";

const { values: options } = parseArgs({
  options: {
    server: { type: "string", default: "http://127.0.0.1:6471" },
    port: { type: "string", default: "6472" },
    production: { type: "boolean", default: false },
  },
});
const upstream = new URL(options.server);
const POLICY = "default-src 'self';  img-src 'self' data: blob:";
const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
  ".txt": "text/plain",
  ".woff2": "font/woff2",
};
let files = await bundle({ development: !options.production });

function proxy(request, response) {
  const headers = { ...request.headers, host: upstream.host, origin: upstream.origin };
  const onward = forward(upstream, { path: request.url, method: request.method, headers }, (answer) => {
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    pipeline(answer, response, () => {});
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
}

async function serve(request, response) {
  // Proxying rewrites Host and Origin, so the server's own check of them has to be made here.
  const { host, origin = `http://${host}` } = request.headers;
  if (!/^(127\.0\.0\.1|localhost):\d+$/.test(host) || origin !== `http://${host}`) {
    return response.writeHead(403).end();
  }
  if (request.url.startsWith("/api/")) return proxy(request, response);
  const path = request.url.startsWith("/assets/") ? request.url.slice(1) : "index.html";
  if (path === "index.html" && !options.production) files = await bundle({ development: true });
  if (!files.has(path)) return response.writeHead(404).end();
  response.writeHead(200, { "content-type": TYPES[extname(path)], "content-security-policy": POLICY });
  response.end(files.get(path));
}

const server = createServer((request, response) =>
  serve(request, response).catch((error) =>
    response.writeHead(500, { "content-type": "text/plain" }).end(error.message),
  ),
).listen(Number(options.port), "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
