// The gateway's server for the model. It passes the agent's requests on to the provider, and logs what each one used.
//
// A line of the log is `model` and a JSON object, which src/model/metered.rs in labctl's source describes.
"use strict";

const { once } = require("node:events");
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const http = require("node:http");
const account = require("./account.cjs");
const { createClosedProxy } = require("./closed-proxy.cjs");
const { Exchange } = require("./exchange.cjs");
const { toJson } = require("./json.cjs");
const { ModelRequest, withoutConnectionHeaders } = require("./request.cjs");
const settings = require("./settings.cjs");

const steps = settings.recordsSteps ? require("./steps.cjs") : null;

const { ADDRESS, CLIENT = "all", MODEL_PORT = "8080", CLOSED_PROXY_PORT, READY_FILE, PHASE_FILE } = process.env;

/** The same as the largest that Anthropic takes. A body is held whole, since its model must be read from it. */
const MAX_BODY_BYTES = 32 << 20;

/** The most requests that can be under way at once, since each has a connection of its own. */
const MAX_CONNECTIONS = 256;

/** How long the usage is still awaited after the agent has left an answer that the model had finished. */
const USAGE_WAIT_MS = 500;

/** How often a request that is under way looks whether the agent's turn has ended. */
const TURN_CHECK_MS = 250;

const MAX_LOGGED_PATH_LENGTH = 300;

/** The gateway's own refusals, by the name that the log has for each. */
const REFUSALS = {
  route: { status: 404, code: "not_found_error", message: "This route is not one of the agent's `provider.routes`." },
  budget: { status: 402, code: "budget_spent", message: "The attempt's budget is spent." },
  size: { status: 413, code: "request_too_large", message: "The request is larger than 32 MiB." },
};

/**
 * @param {http.IncomingMessage} incoming
 * @param {http.ServerResponse} response
 */
async function serve(incoming, response) {
  // Only a request that is sent before the last one has been answered has no socket. It would get past MAX_CONNECTIONS.
  if (response.socket === null) return void incoming.socket.destroy();
  const request = new ModelRequest(incoming.method ?? "", incoming.url ?? "", incoming.headers);
  const body = await readBody(incoming);
  if (response.destroyed || isTurnOver()) return void response.destroy();
  if (!request.isAllowed()) return refuse(request, response, "route");
  if (body === null) return refuse(request, response, "size");
  request.setBody(body);
  if (account.isSpent()) {
    account.totals.over_budget += 1;
    steps?.recordRequest(request);
    return refuse(request, response, "budget");
  }
  await passOn(request, response);
}

/** Whether labctl has ended the agent's turn. In a Harbor task its other processes go on, and must spend nothing more. */
function isTurnOver() {
  return PHASE_FILE !== undefined && existsSync(PHASE_FILE) && readFileSync(PHASE_FILE, "utf8").trim() === "checks";
}

/**
 * The whole body, or null if it is too large.
 * @param {http.IncomingMessage} incoming
 */
async function readBody(incoming) {
  const pieces = [];
  let length = 0;
  for await (const piece of incoming) {
    length += piece.length;
    if (length <= MAX_BODY_BYTES) pieces.push(piece);
  }
  return length <= MAX_BODY_BYTES ? Buffer.concat(pieces) : null;
}

/**
 * @param {ModelRequest} request
 * @param {http.ServerResponse} response
 */
async function passOn(request, response) {
  /** @type {import("./exchange.cjs").Receiver} */
  const agent = {
    // This is done while the provider works, so that it delays nothing.
    onSent: () => steps?.recordRequest(request),
    onHeaders: ({ statusCode = 502, headers }) => response.writeHead(statusCode, withoutConnectionHeaders(headers)).flushHeaders(),
    onBytes: (bytes) => (response.destroyed || response.write(bytes) ? undefined : drained(response)),
    onStall: () => log("stall", request, exchange.summary()),
    onResume: () => log("resume", request, exchange.summary()),
  };
  const exchange = new Exchange(request, agent, settings.stallSeconds);
  const turnCheck = setInterval(() => isTurnOver() && response.destroy(), TURN_CHECK_MS);
  response.on("close", () => {
    clearInterval(turnCheck);
    const { isFinished, hasFinalUsage } = exchange.answer;
    if (exchange.ending === null) setTimeout(() => exchange.abandon(), isFinished && !hasFinalUsage ? USAGE_WAIT_MS : 0);
  });
  account.open(exchange);
  await exchange.run();
  const cost = account.close(exchange);
  if (request.api !== null) steps?.recordAnswer(exchange, cost);
  log("end", request, { ...exchange.summary(), cost });

  if (!response.headersSent) {
    const message = `No connection to the provider: ${exchange.fault?.detail ?? "it was lost"}.`;
    sendError(response, { status: 502, code: "api_error", message });
  } else if (exchange.ending === "complete") {
    response.end();
  } else {
    // The agent gets what has come, and then sees the connection break, as it would with no gateway.
    response.socket?.destroySoon();
  }
}

/**
 * Waits until the agent has taken what was written to it, or has gone.
 * @param {http.ServerResponse} response
 */
function drained(response) {
  return new Promise((resolve) => {
    const done = () => resolve(response.off("drain", done).off("close", done));
    response.on("drain", done).on("close", done);
  });
}

/**
 * @param {ModelRequest} request
 * @param {http.ServerResponse} response
 * @param {keyof typeof REFUSALS} refusal
 */
function refuse(request, response, refusal) {
  log("end", request, { status: REFUSALS[refusal].status, refusal, started_at: new Date().toISOString() });
  sendError(response, REFUSALS[refusal]);
}

/**
 * Answers with an error in a form that the clients of all four APIs read.
 * @param {http.ServerResponse} response
 * @param {{status: number, code: string, message: string}} error
 */
function sendError(response, { status, code, message }) {
  response.writeHead(status, { "content-type": "application/json", ...(status < 500 && { "x-should-retry": "false" }) });
  response.end(JSON.stringify({ type: "error", error: { type: code, code, message: `labctl's gateway: ${message}` } }));
}

/**
 * @param {"end" | "stall" | "resume"} event
 * @param {ModelRequest} request
 * @param {object} fields
 */
function log(event, { method, path, api, model }, fields) {
  const request = { method, path: path.slice(0, MAX_LOGGED_PATH_LENGTH), api: api?.name ?? null, model: model || null };
  process.stdout.write(`model ${toJson({ event, ...request, ...fields, totals: account.totals })}\n`);
}

/**
 * Whether a request is from the gateway's own worker. On a cluster, others can reach the gateway too.
 * @param {http.IncomingMessage} request
 */
function isFromWorker(request) {
  return CLIENT === "all" || request.socket.remoteAddress === CLIENT;
}

/**
 * @param {http.Server} server
 * @param {string} port
 */
function listen(server, port) {
  server.maxConnections = MAX_CONNECTIONS;
  return once(server.listen(Number(port), ADDRESS), "listening");
}

async function main() {
  // An agent's client may keep an idle connection for as long as it likes, and never finds it closed under it.
  const server = http.createServer({ keepAliveTimeout: 0, requestTimeout: 0 }, (incoming, response) => {
    if (isFromWorker(incoming)) serve(incoming, response).catch(() => response.destroy());
    else response.writeHead(403, { connection: "close" }).end();
  });
  await listen(server, MODEL_PORT);
  if (CLOSED_PROXY_PORT) await listen(createClosedProxy(isFromWorker), CLOSED_PROXY_PORT);
  // A gateway that dies leaves its attempt with no verdict, so no request may be able to end it.
  process.on("uncaughtException", (error) => console.error(`the gateway went on after ${error.name}`));
  if (READY_FILE) writeFileSync(READY_FILE, JSON.stringify(server.address()));
}

main();
