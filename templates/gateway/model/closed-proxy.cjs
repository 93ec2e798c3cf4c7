// Stands in for Squid in a worker that may reach no host: it denies every request, and logs it as Squid would.
"use strict";

const http = require("node:http");

/**
 * @param {http.IncomingMessage} request
 * @param {string} url
 */
function logDenied({ method }, url) {
  if (!URL.canParse(url)) return;
  const { protocol, hostname, port } = new URL(url);
  const target = `${hostname.slice(0, 255)}:${port || (protocol === "https:" ? 443 : 80)}`;
  process.stdout.write(`request proxy 403 TCP_DENIED - - ${method} ${target}\n`);
}

/** @param {(request: http.IncomingMessage) => boolean} isFromWorker Only the worker's own requests are logged. */
function createClosedProxy(isFromWorker) {
  const server = http.createServer((request, response) => {
    if (isFromWorker(request)) logDenied(request, request.url ?? "");
    response.writeHead(403, { "content-type": "text/plain" }).end("Access denied: this worker may reach no host.\n");
  });
  server.on("connect", (request, socket) => {
    if (isFromWorker(request)) logDenied(request, `https://${request.url}`);
    socket.on("error", () => {});
    socket.end("HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
  });
  return server;
}

module.exports = { createClosedProxy };
