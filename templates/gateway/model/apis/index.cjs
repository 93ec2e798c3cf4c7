// Tells which API a request is for.
"use strict";

/**
 * @typedef {object} Api
 * @property {string} name
 * @property {RegExp} route Matches the paths that ask for an answer, in lower case.
 * @property {(answer: import("../answer.cjs").Answer, event: any) => void} readEvent Adds an event to the answer.
 * @property {(request: any) => import("../answer.cjs").Entry[]} readRequest What a request holds that the model did
 *   not write itself.
 * @property {(body: Buffer, request: any) => Buffer} [askingForUsage]
 * @property {(path: string) => string} [modelInPath]
 */

/** @type {Api[]} */
const APIS = [require("./messages.cjs"), require("./responses.cjs"), require("./chat.cjs"), require("./gemini.cjs")];

/**
 * The API whose model a request asks for an answer, or null if it is no such request.
 * @param {string} method
 * @param {string} path With no percent-encoding.
 */
function apiOf(method, path) {
  // Servers overlook these differences, so they must not get a request past the meter.
  const plainPath = path.toLowerCase().replace(/\/+$/, "");
  return method === "POST" ? (APIS.find((api) => api.route.test(plainPath)) ?? null) : null;
}

module.exports = { apiOf };
