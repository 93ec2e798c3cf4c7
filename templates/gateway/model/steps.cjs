// Writes down what the agent and its model say to each other, for an agent whose own output labctl cannot read.
//
// The file has a line of JSON for each request and each answer. labctl copies it, and makes the transcript from it.
"use strict";

const { createHash } = require("node:crypto");
const { appendFileSync } = require("node:fs");
const { withoutKey } = require("./exchange.cjs");
const { toJson } = require("./json.cjs");

/** @typedef {import("./answer.cjs").Entry} Entry */

const FILE = process.env.STEPS_FILE ?? "/tmp/steps.jsonl";
const MAX_FILE_BYTES = 16 << 20;
const MAX_TEXT_LENGTH = 64_000;
const MAX_NAME_LENGTH = 200;

/** @type {Set<string>} The digests of the entries that have been written. Each request repeats all the earlier ones. */
const written = new Set();
let fileBytes = 0;

/**
 * Writes what a request says that no earlier one did. A second call for the same request adds nothing.
 * @param {import("./request.cjs").ModelRequest} request
 */
function recordRequest(request) {
  /** @type {Map<string, number>} */
  const repeats = new Map();
  const entries = [];
  for (const entry of request.entries.splice(0)) {
    if (fileBytes > MAX_FILE_BYTES || (entry.text === "" && entry.kind !== "result")) continue;
    // An agent may shorten an old result, so a result is known by its call alone.
    const digest = createHash("sha256").update(entry.call || `${entry.kind} ${entry.text}`).digest("base64");
    // The same words said twice in one conversation are two entries.
    const repeat = (repeats.get(digest) ?? 0) + 1;
    repeats.set(digest, repeat);
    if (!written.has(`${digest} ${repeat}`)) entries.push(entry);
    written.add(`${digest} ${repeat}`);
  }
  if (entries.length > 0) write({ from: "agent" }, entries);
}

/**
 * Writes the model's answer, or the error that came in its place.
 * @param {import("./exchange.cjs").Exchange} exchange
 * @param {number | null} cost
 */
function recordAnswer(exchange, cost) {
  const { request, answer, response, fault, ending } = exchange;
  // A request that could not be sent has not been written yet.
  recordRequest(request);
  const entries = answer.entries();
  if (fault !== null) {
    entries.push({ kind: "error", text: `no connection to the provider: ${fault.detail}` });
  } else if (answer.error !== null || (response !== null && !exchange.isAccepted())) {
    const parts = [`the provider answered ${response?.statusCode}`, answer.error?.codes[0], answer.error?.message];
    entries.push({ kind: "error", text: parts.filter(Boolean).join(": ") });
  } else if (ending !== "complete" && !answer.isFinished) {
    entries.push({ kind: "error", text: "the answer was cut off" });
  }
  const model = (answer.model || request.model).slice(0, MAX_NAME_LENGTH) || null;
  write({ from: "model", model, tokens: answer.tokens, cost }, entries);
}

/**
 * @param {object} fields
 * @param {Entry[]} entries
 */
function write(fields, entries) {
  if (fileBytes > MAX_FILE_BYTES) return;
  let line = toLine(fields, entries.map(shortened));
  fileBytes += Buffer.byteLength(line);
  if (fileBytes > MAX_FILE_BYTES) {
    line = toLine({ from: "agent" }, [{ kind: "system", text: "[The rest is left out: the steps have passed 16 MiB.]" }]);
  }
  appendFileSync(FILE, line);
}

/**
 * @param {object} fields
 * @param {Entry[]} entries
 */
function toLine(fields, entries) {
  return `${toJson({ at: new Date().toISOString(), ...fields, entries })}\n`;
}

/**
 * @param {Entry} entry
 * @returns {Entry}
 */
function shortened(entry) {
  let text = withoutKey(entry.text);
  if (text.length > MAX_TEXT_LENGTH) {
    // The last word goes too, since labctl could not mask a password that was cut in two.
    text = `${text.slice(0, MAX_TEXT_LENGTH).replace(/\w{1,64}$/, "")}[cut]`;
  }
  return { ...entry, text, tool: entry.tool?.slice(0, MAX_NAME_LENGTH), call: entry.call?.slice(0, MAX_NAME_LENGTH) };
}

module.exports = { recordAnswer, recordRequest };
