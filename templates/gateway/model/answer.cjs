// What a model's answer has held so far, in the same form whichever API it came through.
"use strict";

const { objects, string } = require("./json.cjs");

/**
 * Counts of tokens. They do not overlap, and each has a price of its own.
 * @typedef {object} Tokens
 * @property {number} input Input that was neither read from the provider's cache nor written to it.
 * @property {number} cached Input that was read from the cache.
 * @property {number} cache_writes Input that was written to the usual cache.
 * @property {number} hour_cache_writes Input that was written to the cache that lasts an hour.
 * @property {number} output Output, with reasoning.
 */

/**
 * One thing that was said in a request or an answer.
 * @typedef {object} Entry
 * @property {"system" | "prompt" | "agent" | "reasoning" | "tool" | "result" | "error"} kind
 * @property {string} text For a tool call, its arguments.
 * @property {string} [tool] The name of the tool that is called.
 * @property {string} [call] The id that ties a result to its call.
 * @property {boolean} [is_error] Whether a result says that its tool failed.
 */

/**
 * @typedef {object} ProviderError
 * @property {string[]} codes Every code that the provider gave, such as `overloaded_error`.
 * @property {string} message
 * @property {number | null} retry_after The seconds that the error's own text asks the caller to wait.
 */

/** @type {Readonly<Tokens>} */
const NO_TOKENS = { input: 0, cached: 0, cache_writes: 0, hour_cache_writes: 0, output: 0 };

/** How much of one entry's text is held. It is more than the transcript keeps, which can so mark its own cut. */
const MAX_ENTRY_LENGTH = 128 << 10;

const MAX_ENTRIES = 1000;

class Answer {
  /** The model that the provider says has answered. */
  model = "";
  /** @type {Tokens | null} */
  tokens = null;
  /** Whether the count of tokens is the provider's last word on it. */
  hasFinalUsage = false;
  /** Whether the model has finished, so that only the usage can still follow. */
  isFinished = false;
  /** @type {ProviderError | null} */
  error = null;
  /** How many characters the model has written. */
  length = 0;
  /** @type {Map<string, Entry>} */
  #entries = new Map();

  /**
   * Adds a piece to the entry that the API knows by `key`. The first piece begins the entry.
   * @param {string} key
   * @param {Entry} piece
   */
  append(key, piece) {
    this.length += piece.text.length;
    const entry = this.#entries.get(key);
    if (entry === undefined) {
      if (this.#entries.size < MAX_ENTRIES) this.#entries.set(key, piece);
    } else if (entry.text.length < MAX_ENTRY_LENGTH) {
      entry.text += piece.text;
    }
  }

  /**
   * Gives an entry whole, in place of any pieces of it.
   * @param {string} key
   * @param {Entry} entry
   */
  replace(key, entry) {
    this.length -= this.#entries.get(key)?.text.length ?? 0;
    this.#entries.delete(key);
    this.append(key, entry);
  }

  /** @returns {Entry[]} */
  entries() {
    return [...this.#entries.values()].filter((entry) => entry.text !== "" || entry.kind === "tool");
  }

  /**
   * Records an error object. All four APIs give one, with its codes under different names.
   * @param {any} error
   */
  fail(error) {
    const details = objects(error?.details);
    const codes = [...details.map((detail) => detail.reason), error?.code, error?.status, error?.type];
    const delay = details.map((detail) => Number.parseFloat(string(detail.retryDelay))).find(Number.isFinite);
    this.error = {
      codes: codes.filter((code) => typeof code === "string" || typeof code === "number").map(String),
      message: string(error?.message) || string(error),
      retry_after: delay === undefined ? null : Math.ceil(Math.max(delay, 0)),
    };
  }
}

exports.Answer = Answer;
exports.NO_TOKENS = NO_TOKENS;
