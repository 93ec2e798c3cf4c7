// Sends one request to the provider with the operator's key, and reads the answer as it passes through.
"use strict";

const { once } = require("node:events");
const http = require("node:http");
const { Answer } = require("./answer.cjs");
const { ProxyRefusal, address, connect, describeFault } = require("./connection.cjs");
const { EventReader } = require("./events.cjs");
const settings = require("./settings.cjs");

/**
 * Whoever the answer is for.
 * @typedef {object} Receiver
 * @property {() => void} onSent The whole request is on its way.
 * @property {(response: http.IncomingMessage) => void} onHeaders
 * @property {(bytes: Buffer) => Promise<unknown> | void} onBytes No more is read until a promise that it returns is settled.
 * @property {() => void} onStall The provider has sent nothing for too long.
 * @property {() => void} onResume The provider has sent something after a stall.
 */

/**
 * How an exchange ended: with the whole answer, with the receiver giving up, with the connection lost before the
 * answer was whole, or with no connection made.
 * @typedef {"complete" | "abandoned" | "lost" | "no-connection"} Ending
 */

const MAX_HEADER_BYTES = 256 << 10;
const MAX_CODES = 4;
const MAX_CODE_LENGTH = 60;
const MAX_MESSAGE_LENGTH = 300;

class Exchange {
  answer = new Answer();
  startedAt = new Date();
  /** @type {http.IncomingMessage | null} */
  response = null;
  /** @type {Ending | null} */
  ending = null;
  /** @type {ReturnType<typeof describeFault> | null} */
  fault = null;
  /** How many bytes the answer's body has had, and how many JSON events were found in them. */
  bytes = 0;
  events = 0;
  #isConnected = false;
  /** @type {number | null} */
  #firstByte = null;
  #started = performance.now();
  /** @type {number | null} When the provider's present silence began. Null while nothing is awaited from it. */
  #silentSince = null;
  #isStalled = false;
  /** @type {NodeJS.Timeout | undefined} */
  #stallTimer;
  #abandon = new AbortController();

  /**
   * @param {import("./request.cjs").ModelRequest} request
   * @param {Receiver} receiver
   * @param {number} stallSeconds
   */
  constructor(request, receiver, stallSeconds) {
    this.request = request;
    this.receiver = receiver;
    this.stallSeconds = stallSeconds;
  }

  /** Returns when the exchange has ended, in whatever way. */
  async run() {
    const events = new EventReader((event) => {
      this.events += 1;
      if (event.error) this.answer.fail(event.error);
      else this.request.api?.readEvent(this.answer, event);
    });
    try {
      const response = await this.#send();
      this.#heard();
      this.response = response;
      this.receiver.onHeaders(response);
      this.#awaitProvider();
      for await (const bytes of response) {
        this.#heard();
        this.#firstByte ??= performance.now();
        this.bytes += bytes.length;
        // The meter comes first, so that a budget has counted whatever the agent has seen.
        if (this.request.api !== null || !this.isAccepted()) events.write(bytes);
        await this.receiver.onBytes(bytes);
        this.#awaitProvider();
      }
      this.#silentSince = null;
      this.ending = "complete";
    } catch (error) {
      if (this.#abandon.signal.aborted) {
        this.ending = "abandoned";
      } else if (mayBeAgentsDoing(error, this.#isConnected)) {
        this.ending = "lost";
      } else {
        this.ending = "no-connection";
        this.fault = describeFault(error);
      }
    }
    clearTimeout(this.#stallTimer);
    events.end();
  }

  /** Closes the connection to the provider. */
  abandon() {
    this.#abandon.abort();
  }

  /** Whether the provider has begun an answer with a status of 200 to 299. */
  isAccepted() {
    return Math.floor((this.response?.statusCode ?? 0) / 100) === 2;
  }

  /** For how long the provider has sent nothing that was awaited. */
  silentSeconds() {
    return this.#silentSince === null ? 0 : (performance.now() - this.#silentSince) / 1000;
  }

  /** What is known of the exchange so far, as the log has it. */
  summary() {
    const { request, answer, response } = this;
    const now = performance.now();
    const seconds = (/** @type {number} */ milliseconds) => Math.round(milliseconds) / 1000;
    return {
      answered_by: answer.model.slice(0, MAX_CODE_LENGTH * 2) || null,
      is_streamed: request.isStreamed,
      status: response?.statusCode ?? null,
      ending: this.ending,
      is_finished: answer.isFinished,
      started_at: this.startedAt.toISOString(),
      first_byte_seconds: this.#firstByte === null ? null : seconds(this.#firstByte - this.#started),
      seconds: seconds(now - this.#started),
      silent_seconds: seconds(this.silentSeconds() * 1000),
      retry_after: wholeNumber(response?.headers["retry-after"]) ?? wholeNumber(`${answer.error?.retry_after}`),
      quota_resets_at: wholeNumber(response?.headers["anthropic-ratelimit-unified-reset"]),
      error: answer.error && {
        codes: answer.error.codes.slice(0, MAX_CODES).map((code) => code.slice(0, MAX_CODE_LENGTH)),
        message: withoutKey(answer.error.message).slice(0, MAX_MESSAGE_LENGTH),
      },
      fault: this.fault,
      tokens: answer.tokens,
    };
  }

  /** @returns {Promise<http.IncomingMessage>} */
  async #send() {
    const { method, target, body } = this.request;
    const { signal } = this.#abandon;
    const socket = await connect(signal);
    this.#isConnected = true;
    const { path, headers: addressHeaders } = address(target);
    const headers = {
      ...this.request.headers,
      ...addressHeaders,
      ...(body.length > 0 && { "content-length": String(body.length) }),
      // A compressed answer could not be read.
      "accept-encoding": "identity",
      [settings.keyHeader.name]: settings.keyHeader.value,
    };
    const sent = http.request({ createConnection: () => socket, method, path, headers, maxHeaderSize: MAX_HEADER_BYTES });
    // An error after the answer has begun shows when its body is read.
    sent.on("error", () => {});
    signal.addEventListener("abort", () => sent.destroy());
    sent.end(body, this.receiver.onSent);
    this.#awaitProvider();
    const [response] = await once(sent, "response", { signal });
    if (response.statusCode === 407) {
      sent.destroy();
      throw new ProxyRefusal("the proxy answered 407");
    }
    return response;
  }

  #awaitProvider() {
    this.#silentSince = performance.now();
    this.#stallTimer = setTimeout(() => {
      this.#isStalled = true;
      this.receiver.onStall();
    }, this.stallSeconds * 1000);
  }

  #heard() {
    clearTimeout(this.#stallTimer);
    this.#silentSince = null;
    if (this.#isStalled) this.receiver.onResume();
    this.#isStalled = false;
  }
}

/**
 * Whether an agent's requests could have brought an error about. A provider may drop the connection of a request that
 * it does not like, and a flood may use up the gateway's own files or memory.
 * @param {any} error
 * @param {boolean} wasConnected
 */
function mayBeAgentsDoing(error, wasConnected) {
  return (wasConnected && !(error instanceof ProxyRefusal)) || ["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM"].includes(error?.code);
}

/** @param {string | string[] | undefined} text */
function wholeNumber(text) {
  return typeof text === "string" && /^\d{1,15}$/.test(text) ? Number(text) : null;
}

/**
 * Some providers quote the key in an error. One that is too short to be a secret is left alone.
 * @param {string} text
 */
function withoutKey(text) {
  return settings.key.length < 8 ? text : text.replaceAll(settings.key, "[secret]");
}

exports.Exchange = Exchange;
exports.withoutKey = withoutKey;
