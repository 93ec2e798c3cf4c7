// The gateway's settings for the model, which labctl puts in its environment.
"use strict";

/**
 * Dollars for a million tokens of each kind.
 * @typedef {Record<keyof import("./answer.cjs").Tokens, number>} Price
 */

/**
 * @typedef {object} Options
 * @property {string[]} [routes] The requests that may pass, such as "POST /v1/messages". All may if there is no list.
 * @property {number} [budget] The dollars after which every request is refused.
 * @property {{model: string, price: Price}[]} [prices] The first entry that matches a model gives its price.
 * @property {number} [stall_seconds] How long a provider may send nothing before that is logged as a stall.
 * @property {boolean} [asks_for_usage] Whether a Chat Completions request is changed so that its stream gives usage.
 * @property {boolean} [records_steps] Whether to write down what the agent and the model say.
 */

const { MODEL_URL = "", KEY_HEADER = "", KEY = "", MODEL_SETTINGS = "{}", UPSTREAM_PROXY = "", DIRECT = "" } = process.env;

/** @type {Options} */
const options = JSON.parse(MODEL_SETTINGS);

// KEY_HEADER is a whole header, such as "Authorization: Bearer KEY", in which KEY stands for the key.
const [keyName = "", keyValue = ""] = KEY_HEADER.split(/: (.*)/);

module.exports = {
  modelUrl: new URL(MODEL_URL),
  key: KEY,
  keyHeader: { name: keyName.toLowerCase(), value: keyValue.replace("KEY", () => KEY || "none") },
  proxyUrl: UPSTREAM_PROXY ? new URL(UPSTREAM_PROXY) : null,
  /** The hosts that are reached without the proxy. */
  directHosts: DIRECT.split(" ").filter(Boolean),
  routes: options.routes ?? null,
  budget: options.budget ?? null,
  prices: options.prices ?? [],
  stallSeconds: options.stall_seconds ?? 60,
  asksForUsage: options.asks_for_usage ?? true,
  recordsSteps: options.records_steps ?? false,
};
