// An agent's request to its model, read and made ready to be passed on.
"use strict";

const querystring = require("node:querystring");
const { apiOf } = require("./apis/index.cjs");
const { parseObject } = require("./events.cjs");
const { string } = require("./json.cjs");
const { matches } = require("./pattern.cjs");
const settings = require("./settings.cjs");

/** What labctl gives the agent in place of the operator's key. */
const DUMMY_KEY = "the-gateway-holds-the-real-key";

/** The headers that concern one connection, and that a proxy therefore does not pass on. */
const CONNECTION_HEADERS = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host)$/;

const MAX_MODEL_LENGTH = 200;

class ModelRequest {
  /** @type {Buffer} */
  body = Buffer.alloc(0);
  /** The model that it asks for, or the empty string if it names none. */
  model = "";
  isStreamed = false;
  /** @type {import("./answer.cjs").Entry[]} What it says, if steps are being recorded. */
  entries = [];

  /**
   * @param {string} method
   * @param {string} target The path and the query.
   * @param {import("node:http").IncomingHttpHeaders} headers
   */
  constructor(method, target, headers) {
    // Parsing resolves `..`, so that the path that is checked is the one that is sent.
    const url = new URL(`http://gateway/${target.replace(/^\//, "")}`);
    if (url.searchParams.get("key") === DUMMY_KEY) url.searchParams.delete("key");
    this.method = method;
    this.target = url.pathname + url.search;
    this.path = querystring.unescape(url.pathname);
    this.headers = withoutConnectionHeaders(headers);
    for (const [name, value] of Object.entries(this.headers)) {
      if (String(value).includes(DUMMY_KEY)) delete this.headers[name];
    }
    this.api = apiOf(method, this.path);
  }

  /** Whether the operator's key may be used for it. */
  isAllowed() {
    // The answer to a TRACE would hold the key. An encoded `..` might be resolved by the provider.
    if (this.method === "TRACE" || /(^|[/\\])\.\.([/\\;]|$)/.test(this.path)) return false;
    if (settings.routes === null) return true;
    const line = `${this.method} ${this.path}`;
    return settings.routes.some((route) => matches(route.startsWith("/") ? `* ${route}` : route, line, "[^/]"));
  }

  /** @param {Buffer} body */
  setBody(body) {
    const { api } = this;
    this.body = body;
    if (api === null) return;
    const json = parseObject(body.toString()) ?? {};
    this.model = (api.modelInPath?.(this.path) ?? string(json.model)).slice(0, MAX_MODEL_LENGTH);
    this.isStreamed = Boolean(json.stream) || this.path.endsWith(":streamGenerateContent");
    if (settings.recordsSteps) this.entries = api.readRequest(json);
    if (settings.asksForUsage && api.askingForUsage) this.body = api.askingForUsage(body, json);
  }
}

/**
 * @param {import("node:http").IncomingHttpHeaders} headers
 * @returns {import("node:http").IncomingHttpHeaders}
 */
function withoutConnectionHeaders(headers) {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !CONNECTION_HEADERS.test(name)));
}

exports.ModelRequest = ModelRequest;
exports.withoutConnectionHeaders = withoutConnectionHeaders;
