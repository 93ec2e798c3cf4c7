// Reads the usage object of OpenAI's two APIs, whose count of input includes what was cached.
"use strict";

const { NO_TOKENS } = require("../answer.cjs");
const { count } = require("../json.cjs");

/**
 * @param {any} usage
 * @returns {import("../answer.cjs").Tokens}
 */
function tokensIn(usage) {
  const details = usage.input_tokens_details ?? usage.prompt_tokens_details;
  const cached = count(details?.cached_tokens);
  const cache_writes = count(details?.cache_write_tokens);
  const input = Math.max(count(usage.input_tokens ?? usage.prompt_tokens) - cached - cache_writes, 0);
  return { ...NO_TOKENS, input, cached, cache_writes, output: count(usage.output_tokens ?? usage.completion_tokens) };
}

module.exports = { tokensIn };
