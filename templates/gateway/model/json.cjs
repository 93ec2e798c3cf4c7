// Helpers for JSON that came from an agent or a provider, any part of which may have an unexpected type.
"use strict";

/**
 * The objects in a list. Empty for anything that is not a list.
 * @param {unknown} value
 * @returns {any[]}
 */
function objects(value) {
  return Array.isArray(value) ? value.filter((item) => typeof item === "object" && item !== null) : [];
}

/**
 * A string as it is, and the empty string for anything else.
 * @param {unknown} value
 */
function string(value) {
  return typeof value === "string" ? value : "";
}

/**
 * A number of tokens, or 0 if there is none. It is capped so that no sum can overflow.
 * @param {unknown} value
 */
function count(value) {
  return typeof value === "number" && value > 0 ? Math.min(Math.round(value), 2 ** 32 - 1) : 0;
}

/**
 * The text of a message's content, which is a string or a list of blocks. A block with no text, such as an image, is
 * given by its type.
 * @param {unknown} content
 */
function textOf(content) {
  if (!Array.isArray(content)) return string(content);
  return objects(content)
    .map((block) => (typeof block.text === "string" ? block.text : `[${string(block.type) || "data"}]`))
    .join("\n");
}

/**
 * JSON that any program can read. Half of a surrogate pair, as cutting a text can leave, is replaced.
 * @param {object} value
 */
function toJson(value) {
  return JSON.stringify(value, (_, part) => (typeof part === "string" ? Buffer.from(part).toString() : part));
}

module.exports = { count, objects, string, textOf, toJson };
