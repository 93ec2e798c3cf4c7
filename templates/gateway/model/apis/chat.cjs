// Reads the requests and answers of OpenAI's Chat Completions API, which most other servers offer too.
"use strict";

const { count, objects, string, textOf } = require("../json.cjs");
const { tokensIn } = require("./openai-usage.cjs");

/** @typedef {import("../answer.cjs").Answer} Answer */
/** @typedef {import("../answer.cjs").Entry} Entry */

/**
 * @param {Answer} answer
 * @param {any} event
 */
function readEvent(answer, event) {
  answer.model ||= string(event.model);
  for (const choice of objects(event.choices)) {
    const key = count(choice.index);
    const message = choice.delta ?? choice.message ?? {};
    answer.append(`${key} reasoning`, { kind: "reasoning", text: string(message.reasoning_content ?? message.reasoning) });
    answer.append(`${key} text`, { kind: "agent", text: textOf(message.content ?? message.refusal ?? choice.text) });
    for (const [position, call] of objects(message.tool_calls).entries()) {
      const tool = string(call.function?.name);
      const text = string(call.function?.arguments);
      answer.append(`${key} call ${count(call.index ?? position)}`, { kind: "tool", tool, call: string(call.id), text });
    }
    if (choice.error) answer.fail(choice.error);
    answer.isFinished ||= Boolean(choice.finish_reason);
  }
  if (event.usage) {
    answer.tokens = tokensIn(event.usage);
    answer.hasFinalUsage = answer.isFinished || objects(event.choices).length === 0;
  }
}

/**
 * @param {any} request
 * @returns {Entry[]}
 */
function readRequest(request) {
  /** @type {Entry[]} */
  const entries = [];
  for (const { role, content, tool_call_id } of objects(request.messages)) {
    if (role === "tool") {
      entries.push({ kind: "result", call: string(tool_call_id), text: textOf(content) });
    } else if (role !== "assistant") {
      entries.push({ kind: role === "user" ? "prompt" : "system", text: textOf(content) });
    }
  }
  return entries;
}

/**
 * The body of a request, changed to ask for usage if its stream would give none.
 * @param {Buffer} body
 * @param {any} request The same body, parsed.
 * @returns {Buffer}
 */
function askingForUsage(body, request) {
  if (!request.stream || request.stream_options?.include_usage === true) return body;
  if (request.stream_options !== undefined) {
    return Buffer.from(JSON.stringify({ ...request, stream_options: { ...request.stream_options, include_usage: true } }));
  }
  // Adding to the text leaves the rest as it is. Writing it anew would round a large number, such as a seed.
  return Buffer.concat([body.subarray(0, body.lastIndexOf("}")), Buffer.from(',"stream_options":{"include_usage":true}}')]);
}

module.exports = { name: "chat", route: /\/completions$/, readEvent, readRequest, askingForUsage };
