// Tests what the gateway passes on, refuses and logs.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const net = require("node:net");
const { test } = require("node:test");
const { answererOf } = require("../../fixtures/outside/answers.js");
const { KEY, startBoth, streamOf, waitFor } = require("./support.cjs");

const USAGE = { input: 1000, cached: 0, writes: 0, output: 50 };
const scripted = (path, move = { text: "Hi" }, request = {}) => answererOf(path)({ id: 1, model: "m-1", ...move }, USAGE, request);
const priced = (model, input) => ({ model, price: { input, cached: 0, cache_writes: 0, hour_cache_writes: 0, output: 0 } });

function answerWhole(response, { url, body }) {
  const { start, end } = scripted(url, undefined, JSON.parse(body));
  response.end(streamOf([...start, ...end]));
}

test("each piece reaches the agent before the next is sent, and a stall is logged while it lasts", async (t) => {
  let provider;
  const { open, log } = await startBoth(t, (response) => (provider = response).write("da"), { stall_seconds: 0.2 });
  const response = await open("/v1/messages");
  assert.equal(String(await once(response, "data")), "da");
  await waitFor(() => log.length === 1);
  provider.end("ta: {}\n\n");
  await waitFor(() => log.at(-1).event === "end");
  assert.deepEqual(log.map((line) => line.event).slice(-3), ["stall", "resume", "end"]);
  assert.deepEqual([log.at(-1).ending, log.at(-1).tokens, log.at(-1).totals.uncounted], ["complete", null, 1]);
});

test("only the listed routes get the key, however a path is spelt", async (t) => {
  const routes = ["POST /v1/messages", "/models/*:generateContent"];
  const { ask, received } = await startBoth(t, (response) => response.end("{}"), { routes });
  const refused = ["/v1/files", "/v1/messages/../files", "/v1/messages/%2e%2e/files", "/models/..%2f..%2ffiles%3f:generateContent"];
  for (const path of [...refused, "//other.test/v1/messages", "http://other.test/v1/messages", "/v1/messages/batches"]) {
    const { status, logged } = await ask(path);
    assert.deepEqual([status, logged.refusal], [404, "route"], path);
  }
  assert.equal((await ask("/v1/messages", "", { method: "DELETE" })).status, 404);
  assert.equal((await ask("/models/m:generateContent", "", { method: "TRACE" })).status, 404);
  assert.equal((await ask("/v1/messages", " ".repeat(33 << 20))).status, 413);
  assert.deepEqual(received, []);

  const dummy = "the-gateway-holds-the-real-key";
  await ask(`/models/m:generateContent?key=${dummy}&alt=sse`, {}, { headers: { host: "other.test", "x-api-key": dummy } });
  const [{ url, headers }] = received;
  assert.deepEqual([url, headers.authorization, headers["x-api-key"]], ["/base/models/m:generateContent?alt=sse", `Bearer ${KEY}`, undefined]);
  assert.match(headers.host, /^127\.0\.0\.1:/);
});

test("a Chat Completions stream is asked for usage, and the rest of the request is left as it is", async (t) => {
  const { ask, received } = await startBoth(t, answerWhole);
  for (const options of ["", ', "stream_options": null', ', "stream_options": {"include_usage": false}']) {
    assert.equal((await ask("/chat/completions", `{"stream": true, "seed": 12345678901234567891${options}}\n`)).logged.tokens.input, 1000);
  }
  assert.match(received[0].body, /^{"stream": true, "seed": 12345678901234567891,/);
  await ask("/chat/completions", '{"stream": false}');
  assert.equal(received.at(-1).body, '{"stream": false}');
});

test("requests are refused once the budget is spent, and a model with no price is charged as the dearest", async (t) => {
  const prices = [priced("cheap*", 100), priced("dear", 700)];
  const { ask, received } = await startBoth(t, answerWhole, { prices, budget: 1 });
  const answers = [];
  for (const model of ["dear", "cheap-1", "cheap-2", "cheap-3", "cheap-4"]) answers.push(await ask("/v1/messages", { model }));
  assert.deepEqual([answers.map(({ status }) => status), received.length], [[200, 200, 200, 200, 402], 4]);
  assert.deepEqual([answers[0].logged.cost, answers[4].logged.totals.over_budget], [0.7, 1]);

  const other = await startBoth(t, answerWhole, { prices });
  const { totals } = (await other.ask("/v1/messages", { model: "unlisted" })).logged;
  assert.deepEqual([totals.cost, totals.charged, totals.unpriced_model], [0, 0.7, "unlisted"]);
});

test("an agent that leaves before the usage comes is charged an estimate", async (t) => {
  const answer = (response, { url }) => response.write(streamOf(scripted(url).start));
  const { open, ask, log } = await startBoth(t, answer, { prices: [priced("*", 1000)], budget: 1 });
  const response = await open("/responses", { input: "a".repeat(4000) });
  await once(response, "data");
  response.destroy();
  await waitFor(() => log.length === 1);
  assert.deepEqual([log[0].ending, log[0].tokens, log[0].totals.cost, log[0].totals.charged], ["abandoned", null, 0, 1.003]);
  assert.equal((await ask("/responses")).status, 402);
});

test("an answer that gives no usage is charged and is not taken for free, unless the provider failed it", async (t) => {
  const { start, failure } = scripted("/responses");
  const overload = scripted("/messages");
  for (const [path, body, charged, uncounted] of [
    ["/responses", "cb({})", 1.003, 1],
    ["/responses", JSON.stringify({ status: "queued", usage: null }), 1.003, 1],
    ["/responses", streamOf([...start, failure("server_error")]), 1.003, 1],
    ["/messages", streamOf([overload.start[0], overload.failure("overloaded_error")]), 0, 0],
  ]) {
    const { ask } = await startBoth(t, (response) => response.end(body), { prices: [priced("*", 1000)] });
    const { totals } = (await ask(path, { input: "a".repeat(4000) })).logged;
    assert.deepEqual([totals.charged, totals.uncounted], [charged, uncounted], body);
  }
});

test("an agent can make the provider seem out of reach neither by a dropped request nor by pipelining", async (t) => {
  const { ask, port, received } = await startBoth(t, (response, { body }) => body.includes("drop") && response.destroy());
  const { status, logged } = await ask("/v1/messages", { drop: true });
  assert.deepEqual([status, logged.ending, logged.fault], [502, "lost", null]);

  const socket = net.connect(port, "127.0.0.1").on("error", () => {});
  socket.resume().write("POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{}".repeat(50));
  await waitFor(() => socket.destroyed);
  await ask("/v1/messages", { drop: true });
  assert.ok(received.length <= 3, `${received.length} requests were passed on`);
});

test("errors inside a stream and broken connections are logged, and reach the agent as they came", async (t) => {
  const { ask } = await startBoth(t, (response, { url, body }) => {
    const { start, failure } = scripted(url);
    if (body.includes("cut")) response.write(streamOf(start), () => response.destroy());
    else if (body.includes("key")) response.writeHead(401).end(JSON.stringify({ error: { message: `${KEY} is wrong` } }));
    else response.end(streamOf([...start, failure("the_code")]));
  });
  for (const path of ["/v1/messages", "/responses", "/chat/completions", "/models/m:streamGenerateContent"]) {
    const { status, body, logged } = await ask(path);
    assert.deepEqual([status, body.includes("the_code"), logged.error.codes, logged.totals.answers], [200, true, ["the_code"], 0], path);
  }
  const { isWhole, body, logged } = await ask("/v1/messages", { cut: true });
  assert.deepEqual([isWhole, body.includes("Hi"), logged.ending, logged.tokens.input], [false, true, "lost", 1000]);
  assert.equal((await ask("/v1/messages", { key: true })).logged.error.message, "[secret] is wrong");
});

test("the steps have each message once, and a long one is cut", async (t) => {
  const { ask, steps } = await startBoth(t, answerWhole, { records_steps: true });
  const first = [{ role: "system", content: "Be brief." }, { role: "user", content: "Go on." }];
  const result = { role: "tool", tool_call_id: "c", content: "😀".repeat(40_000) };
  await ask("/chat/completions", { messages: first });
  await ask("/chat/completions", { messages: [...first, { role: "assistant", content: "Hi" }, result, first[1]] });
  const entries = steps().map(({ from, entries }) => [from, ...entries.map(({ kind, text }) => `${kind} ${text.slice(-9)}`)]);
  assert.deepEqual(entries, [
    ["agent", "system Be brief.", "prompt Go on."],
    ["model", "agent Hi"],
    ["agent", "result 😀😀[cut]", "prompt Go on."],
    ["model", "agent Hi"],
  ]);
});
