// Serves a worker's documentation from /docs, on port 8081 and on each SCHEME:PORT in DOCS_PORTS.
//
// It logs each request as: request docs STATUS - - - METHOD PATH
"use strict";

const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const { pipeline } = require("node:stream/promises");
const tls = require("node:tls");
const { answer, pathOf, prefersMarkdown } = require("./answer.cjs");

const { ADDRESS, READY_FILE = "", DOCS_PORTS = "" } = process.env;
const FOLDER = "/docs";

/** @type {import("./answer.cjs").Site | undefined} */
let loadedSite;

/**
 * The site's table. labctl copies the files in once the worker is ready, so it is read at the first request.
 * @returns {import("./answer.cjs").Site}
 */
function site() {
  return (loadedSite ??= JSON.parse(fs.readFileSync(`${FOLDER}/.labctl/site.json`, "utf8")));
}

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 */
async function serve({ method, url = "/", headers }, response) {
  const path = pathOf(url);
  const isRead = method === "GET" || method === "HEAD";
  const { status, route, location } = isRead ? answer(site(), path) : { status: 405 };
  process.stdout.write(`request docs ${status} - - - ${method} ${path.slice(0, 500).replace(/\p{Cc}/gu, encodeURI)}\n`);

  if (!route) {
    const query = url.includes("?") && !location?.includes("?") ? url.slice(url.indexOf("?")) : "";
    if (location) response.setHeader("location", location.replace(/#|$/, (mark) => query + mark));
    response.writeHead(status, { "content-type": "text/plain; charset=utf-8" });
    response.end(`${status} ${http.STATUS_CODES[status]}${location ? `: ${location}` : ""}\n`);
    return;
  }
  const markdown = prefersMarkdown(headers.accept ?? "") ? route.markdown : null;
  const file = `${FOLDER}/${markdown ?? route.file}`;
  response.writeHead(status, {
    "content-type": markdown ? "text/markdown; charset=utf-8" : route.content_type,
    "content-length": fs.statSync(file).size,
    vary: "accept",
  });
  await pipeline(fs.createReadStream(file), response);
}

/** @type {http.RequestListener} */
const listener = (request, response) => void serve(request, response).catch(() => response.destroy());

/**
 * @param {string} _
 * @param {(error: Error | null, context?: tls.SecureContext) => void} done
 */
function findCertificate(_, done) {
  try {
    done(null, tls.createSecureContext(site().tls ?? {}));
  } catch (error) {
    done(/** @type {Error} */ (error));
  }
}

const listening = ["http:8081", ...DOCS_PORTS.split(" ").filter(Boolean)].map((entry) => {
  const [scheme, port] = entry.split(":");
  const server = scheme === "https" ? https.createServer({ SNICallback: findCertificate }, listener) : http.createServer(listener);
  // Each connection takes memory, of which the service has little.
  server.maxConnections = 512;
  return once(server.listen(Number(port), ADDRESS), "listening");
});
Promise.all(listening).then(() => fs.writeFileSync(READY_FILE, ""));
