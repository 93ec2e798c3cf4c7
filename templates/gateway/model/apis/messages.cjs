// Reads the requests and answers of Anthropic's Messages API.
"use strict";

const { NO_TOKENS } = require("../answer.cjs");
const { count, objects, string, textOf } = require("../json.cjs");

/** @typedef {import("../answer.cjs").Answer} Answer */
/** @typedef {import("../answer.cjs").Entry} Entry */

/**
 * @param {Answer} answer
 * @param {any} event
 */
function readEvent(answer, event) {
  if (event.type === "message_start") {
    readMessage(answer, event.message ?? {});
  } else if (event.type === "content_block_start") {
    // A tool's input is empty here, and follows in pieces.
    readBlock(answer, count(event.index), { ...event.content_block, input: undefined });
  } else if (event.type === "content_block_delta") {
    const { text, thinking, partial_json } = event.delta ?? {};
    answer.append(`${count(event.index)}`, { kind: "agent", text: string(text ?? thinking ?? partial_json) });
  } else if (event.type === "message_delta") {
    readUsage(answer, event.usage);
    answer.isFinished = true;
    answer.hasFinalUsage = answer.tokens !== null;
  } else if (event.type === "message" || event.usage) {
    readMessage(answer, event);
    answer.isFinished = true;
    answer.hasFinalUsage = answer.tokens !== null;
  }
}

/**
 * @param {Answer} answer
 * @param {any} message
 */
function readMessage(answer, message) {
  answer.model = string(message.model);
  readUsage(answer, message.usage);
  for (const [index, block] of objects(message.content).entries()) readBlock(answer, index, block);
}

/**
 * @param {Answer} answer
 * @param {number} index
 * @param {any} block
 */
function readBlock(answer, index, block) {
  if (string(block.type).endsWith("tool_use")) {
    const text = JSON.stringify(block.input) ?? "";
    answer.append(`${index}`, { kind: "tool", tool: string(block.name), call: string(block.id), text });
  } else if (block.type === "thinking") {
    answer.append(`${index}`, { kind: "reasoning", text: string(block.thinking) });
  } else {
    answer.append(`${index}`, { kind: "agent", text: string(block.text) });
  }
}

/**
 * Takes in a usage object. Its counts are running totals, and a later one may leave some out.
 * @param {Answer} answer
 * @param {any} usage
 */
function readUsage(answer, usage) {
  if (!usage) return;
  const known = answer.tokens ?? NO_TOKENS;
  const hourWrites = count(usage.cache_creation?.ephemeral_1h_input_tokens) || known.hour_cache_writes;
  const allWrites = count(usage.cache_creation_input_tokens) || known.cache_writes + known.hour_cache_writes;
  answer.tokens = {
    input: count(usage.input_tokens) || known.input,
    cached: count(usage.cache_read_input_tokens) || known.cached,
    cache_writes: Math.max(allWrites - hourWrites, 0),
    hour_cache_writes: hourWrites,
    output: count(usage.output_tokens) || known.output,
  };
}

/**
 * @param {any} request
 * @returns {Entry[]}
 */
function readRequest(request) {
  /** @type {Entry[]} */
  const entries = [{ kind: "system", text: textOf(request.system) }];
  for (const { role, content } of objects(request.messages)) {
    if (role === "assistant") continue;
    for (const block of typeof content === "string" ? [{ text: content }] : objects(content)) {
      if (block.type === "tool_result") {
        const is_error = block.is_error === true;
        entries.push({ kind: "result", call: string(block.tool_use_id), text: textOf(block.content), is_error });
      } else {
        entries.push({ kind: "prompt", text: textOf([block]) });
      }
    }
  }
  return entries;
}

module.exports = { name: "messages", route: /\/messages$/, readEvent, readRequest };
