// Reads the requests and answers of OpenAI's Responses API.
"use strict";

const { count, objects, string, textOf } = require("../json.cjs");
const { tokensIn } = require("./openai-usage.cjs");

/** @typedef {import("../answer.cjs").Answer} Answer */
/** @typedef {import("../answer.cjs").Entry} Entry */

const LAST_EVENTS = ["response.completed", "response.incomplete", "response.failed"];

/**
 * @param {Answer} answer
 * @param {any} event
 */
function readEvent(answer, event) {
  const type = string(event.type);
  const key = `${count(event.output_index)}`;
  if (type === "response.output_item.added" || type === "response.output_item.done") {
    answer.replace(key, entryOf(event.item ?? {}));
  } else if (type.endsWith(".delta")) {
    answer.append(key, { kind: "agent", text: string(event.delta) });
  } else if (type === "error") {
    answer.fail(event);
  } else {
    // An answer that is not streamed is the response itself.
    readResponse(answer, event.response ?? event);
    answer.isFinished ||= type === "" || LAST_EVENTS.includes(type);
    if (type === "response.failed" && answer.error === null) answer.fail({});
  }
}

/**
 * @param {Answer} answer
 * @param {any} response
 */
function readResponse(answer, response) {
  answer.model ||= string(response.model);
  if (response.error) answer.fail(response.error);
  if (response.usage) {
    answer.tokens = tokensIn(response.usage);
    answer.hasFinalUsage = true;
  }
  for (const [index, item] of objects(response.output).entries()) answer.replace(`${index}`, entryOf(item));
}

/**
 * One item of a response's output. An item that is neither a message nor reasoning is a tool call.
 * @param {any} item
 * @returns {Entry}
 */
function entryOf(item) {
  if (item.type === "message") return { kind: "agent", text: textOf(item.content) };
  if (item.type === "reasoning") return { kind: "reasoning", text: textOf(item.summary) || textOf(item.content) };
  const input = item.arguments ?? item.input ?? item.action ?? item.operation;
  const text = typeof input === "string" ? input : (JSON.stringify(input) ?? "");
  return { kind: "tool", tool: string(item.name ?? item.type), call: string(item.call_id ?? item.id), text };
}

/**
 * @param {any} request
 * @returns {Entry[]}
 */
function readRequest(request) {
  /** @type {Entry[]} */
  const entries = [
    { kind: "system", text: string(request.instructions) },
    { kind: "prompt", text: string(request.input) },
  ];
  for (const item of objects(request.input)) {
    if (string(item.type).endsWith("_call_output")) {
      entries.push({ kind: "result", call: string(item.call_id), text: textOf(item.output) });
    } else if (item.role !== undefined && item.role !== "assistant") {
      entries.push({ kind: item.role === "user" ? "prompt" : "system", text: textOf(item.content) });
    }
  }
  return entries;
}

module.exports = { name: "responses", route: /\/responses(\/compact)?$/, readEvent, readRequest };
