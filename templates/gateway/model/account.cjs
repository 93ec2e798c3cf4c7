// Adds up what an attempt's requests have used and cost, and says when its budget is spent.
"use strict";

const { NO_TOKENS } = require("./answer.cjs");
const { matches } = require("./pattern.cjs");
const { budget, prices } = require("./settings.cjs");

/** @typedef {import("./answer.cjs").Tokens} Tokens */
/** @typedef {import("./exchange.cjs").Exchange} Exchange */

const KINDS = /** @type {(keyof Tokens)[]} */ (Object.keys(NO_TOKENS));

/** The usual length of a token, from which a count is estimated where the provider gave none. */
const BYTES_PER_TOKEN = 4;

/** An agent that gives a request up after so long a silence may have met a stall. The ruling has the same figure. */
const MIN_STALL_SECONDS = 10;

/** Adding fractions of a dollar leaves errors of about this size, which must not buy another request. */
const ROUNDING = 1e-9;

/** The sums over the requests that have ended. Each line of the log has them, so that a lost line loses no money. */
const totals = {
  tokens: { ...NO_TOKENS },
  /** The dollars for `tokens`, leaving out the models that have no price. */
  cost: 0,
  /** What the budgets count: the cost, and estimates for what is missing from it. */
  charged: 0,
  answers: 0,
  tool_calls: 0,
  /** How many requests gave a count of tokens. */
  counted: 0,
  /** How many gave no count, although the provider did not fail them. */
  uncounted: 0,
  /** How many POSTs were accepted on routes of no known API. */
  unknown_posts: 0,
  /** @type {string | null} A model that was used and has no price. */
  unpriced_model: null,
  /** How many requests were refused because the budget was spent. */
  over_budget: 0,
};

/** @type {Set<Exchange>} */
const underWay = new Set();

/**
 * The price of the model that was asked for or, if only that has one of its own, of the model that answered.
 * @param {Exchange} exchange
 */
function priceOf({ request, answer }) {
  const names = [request.model, answer.model];
  return prices.find(({ model }) => names.some((name) => matches(model, name)))?.price;
}

/**
 * @param {Tokens} tokens
 * @param {import("./settings.cjs").Price} price
 */
function dollars(tokens, price) {
  return KINDS.reduce((sum, kind) => sum + tokens[kind] * price[kind], 0) / 1e6;
}

/**
 * Whether the provider failed a request before it gave any content. An outage must not use up the agent's budget.
 * @param {Exchange} exchange
 */
function gaveNothing(exchange) {
  const { answer, ending, response } = exchange;
  if (answer.length > 0) return false;
  if (ending === "abandoned") return exchange.silentSeconds() >= MIN_STALL_SECONDS || (response !== null && !exchange.isAccepted());
  return ending !== "complete" || answer.error !== null || !exchange.isAccepted();
}

/**
 * The tokens that the budget counts for an exchange that has ended. Without the estimates, an agent that cuts off its
 * answers, or asks for them in a form that the gateway cannot read, would pay nothing.
 * @param {Exchange} exchange
 * @returns {Tokens}
 */
function chargedTokens(exchange) {
  const { request, answer } = exchange;
  if (answer.hasFinalUsage) return answer.tokens ?? NO_TOKENS;
  if (gaveNothing(exchange)) return NO_TOKENS;
  const known = answer.tokens ?? { ...NO_TOKENS, input: Math.ceil(request.body.length / BYTES_PER_TOKEN) };
  const written = exchange.events > 0 ? answer.length : exchange.bytes;
  return { ...known, output: Math.max(known.output, Math.ceil(written / BYTES_PER_TOKEN)) };
}

/**
 * What the budget counts for `tokens`. A model with no price is charged as the dearest that has one.
 * @param {Exchange} exchange
 * @param {Tokens} tokens
 */
function chargeFor(exchange, tokens) {
  const price = priceOf(exchange);
  return price ? dollars(tokens, price) : Math.max(0, ...prices.map((entry) => dollars(tokens, entry.price)));
}

/** Whether the budget is spent, counting the usage that the requests under way have given so far. */
function isSpent() {
  if (budget === null) return false;
  const charges = [...underWay].map((exchange) => chargeFor(exchange, exchange.answer.tokens ?? NO_TOKENS));
  return charges.reduce((sum, charge) => sum + charge, totals.charged) >= budget - ROUNDING;
}

/** @param {Exchange} exchange */
function open(exchange) {
  underWay.add(exchange);
}

/**
 * Adds an exchange that has ended to the totals, and returns its cost if that is known.
 * @param {Exchange} exchange
 * @returns {number | null}
 */
function close(exchange) {
  underWay.delete(exchange);
  const { request, answer } = exchange;
  const isAnswered = exchange.isAccepted() && answer.error === null;
  if (request.api === null) {
    if (isAnswered && request.method === "POST" && !/count_?tokens$/i.test(request.path)) totals.unknown_posts += 1;
    return null;
  }
  totals.charged += chargeFor(exchange, chargedTokens(exchange));
  if (isAnswered) {
    totals.answers += 1;
    totals.tool_calls += answer.entries().filter((entry) => entry.kind === "tool").length;
  }
  if (answer.tokens === null) {
    if (!gaveNothing(exchange)) totals.uncounted += 1;
    return null;
  }
  totals.counted += 1;
  for (const kind of KINDS) totals.tokens[kind] += answer.tokens[kind];
  const price = priceOf(exchange);
  if (price === undefined) {
    totals.unpriced_model ??= request.model || answer.model.slice(0, 200);
    return null;
  }
  const cost = dollars(answer.tokens, price);
  totals.cost += cost;
  return cost;
}

module.exports = { close, isSpent, open, totals };
