// Matches the names of routes, models and hosts against the patterns in the gateway's settings.
"use strict";

/**
 * Whether `text` is `pattern`, in which each `*` stands for any run of the characters in the class `wildcard`.
 * @param {string} pattern
 * @param {string} text
 * @param {string} [wildcard]
 */
function matches(pattern, text, wildcard = "[^]") {
  const literals = pattern.split("*").map((literal) => literal.replace(/[^\w]/g, "\\$&"));
  return new RegExp(`^${literals.join(`${wildcard}*`)}$`).test(text);
}

module.exports = { matches };
