// Reads the requests and answers of Google's Gemini API.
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
  answer.model ||= string(event.modelVersion);
  for (const candidate of objects(event.candidates)) {
    for (const { text, thought, functionCall } of objects(candidate.content?.parts)) {
      if (functionCall) {
        // Each call comes whole. The length so far is a key that no earlier one has.
        const input = JSON.stringify(functionCall.args ?? {});
        const tool = string(functionCall.name);
        answer.append(`call ${answer.length}`, { kind: "tool", tool, call: string(functionCall.id), text: input });
      } else {
        const kind = thought ? "reasoning" : "agent";
        answer.append(`${count(candidate.index)} ${kind}`, { kind, text: string(text) });
      }
    }
    answer.isFinished ||= Boolean(candidate.finishReason);
  }
  answer.isFinished ||= Boolean(event.promptFeedback?.blockReason);
  // Each event may have the totals so far. The count of the prompt includes what was cached.
  const usage = event.usageMetadata;
  if (usage?.promptTokenCount !== undefined) {
    const cached = count(usage.cachedContentTokenCount);
    const input = Math.max(count(usage.promptTokenCount) - cached, 0) + count(usage.toolUsePromptTokenCount);
    const output = count(usage.candidatesTokenCount) + count(usage.thoughtsTokenCount);
    answer.tokens = { ...NO_TOKENS, input, cached, output };
    answer.hasFinalUsage = answer.isFinished;
  }
}

/**
 * @param {any} request
 * @returns {Entry[]}
 */
function readRequest(request) {
  /** @type {Entry[]} */
  const entries = [{ kind: "system", text: textOf((request.systemInstruction ?? request.system_instruction)?.parts) }];
  for (const { role, parts } of objects(request.contents)) {
    if (role === "model") continue;
    for (const part of objects(parts)) {
      if (part.functionResponse) {
        const { id, response } = part.functionResponse;
        const text = string(response?.output ?? response?.error) || (JSON.stringify(response) ?? "");
        entries.push({ kind: "result", call: string(id), text, is_error: response?.error !== undefined });
      } else {
        entries.push({ kind: "prompt", text: textOf([part]) });
      }
    }
  }
  return entries;
}

/**
 * The model that a request asks for, which this API names in the path.
 * @param {string} path
 */
function modelInPath(path) {
  return path.slice(path.lastIndexOf("/") + 1, path.lastIndexOf(":"));
}

module.exports = { name: "gemini", route: /:(stream)?generatecontent$/, readEvent, readRequest, modelInPath };
