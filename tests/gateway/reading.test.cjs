// Tests that the usage, the content and the errors of each API's answers are read, however the bytes are cut.
"use strict";

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { answererOf } = require("../../fixtures/outside/answers.js");
const { Answer } = require("../../templates/gateway/model/answer.cjs");
const { apiOf } = require("../../templates/gateway/model/apis/index.cjs");
const { EventReader } = require("../../templates/gateway/model/events.cjs");
const { streamOf } = require("./support.cjs");

const PATHS = ["/v1/messages", "/responses", "/chat/completions", "/models/m:streamGenerateContent"];
const USAGE = { input: 12345, cached: 678, writes: 0, output: 910 };
const TOKENS = { input: 12345, cached: 678, cache_writes: 0, hour_cache_writes: 0, output: 910 };
const TEXT = 'é ✓ "usage": {"output_tokens": 1} \\ }\ndata: {"error": 1}';

function read(path, pieces) {
  const answer = new Answer();
  const reader = new EventReader((event) => apiOf("POST", path).readEvent(answer, event));
  for (const piece of pieces) reader.write(Buffer.from(piece));
  reader.end();
  return answer;
}

const scripted = (path, move) => answererOf(path)({ id: 1, model: "m", ...move }, USAGE, { stream_options: { include_usage: true } });

test("an answer is read the same wherever it is cut in two, and a byte at a time", () => {
  for (const path of PATHS) {
    const { start, end, whole } = scripted(path, { text: TEXT });
    const stream = `: comment\n\n${streamOf([...start, ...end])}data: [DONE]\n\n`;
    const bodies = [stream, stream.replaceAll("\n", "\r\n"), streamOf([...start, ...end]).trim(), `\n${JSON.stringify(whole, null, 1)}`];
    if (path.includes("models")) bodies.push(JSON.stringify([...start, ...end], null, 1));
    for (const bytes of bodies.map((body) => Buffer.from(body))) {
      const cuts = [...bytes.keys()].map((index) => [bytes.subarray(0, index), bytes.subarray(index)]);
      for (const pieces of [...cuts, [...bytes].map((byte) => [byte])]) {
        const answer = read(path, pieces);
        assert.deepEqual([answer.tokens, answer.hasFinalUsage, answer.model], [TOKENS, true, "m"], `${path} ${pieces[0]}`);
        assert.deepEqual(answer.entries(), [{ kind: "agent", text: TEXT }]);
      }
    }
  }
});

test("a tool call is read from a stream and from a whole answer", () => {
  for (const path of PATHS) {
    const { start, end, whole } = scripted(path, { tool: "sh", input: { command: "ls" } });
    for (const body of [streamOf([...start, ...end]), JSON.stringify(whole)]) {
      const entries = read(path, [body]).entries();
      assert.deepEqual(entries.map(({ kind, tool, text }) => [kind, tool, text]), [["tool", "sh", '{"command":"ls"}']], path);
    }
  }
});

test("a stream that is cut off gives what it had counted", () => {
  const counted = PATHS.map((path) => read(path, [`${streamOf(scripted(path, { text: "a" }).start)}data: {"usa`]));
  assert.deepEqual(counted.map((answer) => answer.tokens?.input), [12345, undefined, undefined, 12345]);
  assert.ok(counted.every((answer) => !answer.hasFinalUsage && !answer.isFinished && answer.length === 1));
});

test("both kinds of cache write are kept apart, and a later count replaces an earlier one", () => {
  const usage = { input_tokens: 5, cache_creation_input_tokens: 30, cache_creation: { ephemeral_1h_input_tokens: 10 }, output_tokens: 1 };
  const events = [
    { type: "message_start", message: { usage } },
    { type: "message_delta", usage: { input_tokens: 8, cache_creation_input_tokens: null, output_tokens: 7 } },
  ];
  assert.deepEqual(read(PATHS[0], [streamOf(events)]).tokens, { input: 8, cached: 0, cache_writes: 20, hour_cache_writes: 10, output: 7 });
});

test("no JSON of the wrong shape makes a reader throw", () => {
  const odd = [null, 1, "a", [], [null], [{}], {}, -1, 1e300];
  const keys = ["type", "message", "usage", "choices", "candidates", "response", "item", "output", "delta", "usageMetadata"];
  const types = ["message_start", "content_block_start", "content_block_delta", "response.output_item.done", "response.completed"];
  for (const path of PATHS) {
    for (const value of odd) {
      const events = [...keys.map((key) => ({ [key]: value })), ...types.map((type) => ({ ...Object.fromEntries(keys.map((key) => [key, value])), type }))];
      const { tokens } = read(path, [streamOf(events)]);
      assert.ok(Object.values(tokens ?? {}).every((count) => count === 0));
      const request = Object.fromEntries(["system", "messages", "input", "contents", "systemInstruction"].map((key) => [key, value]));
      assert.ok(apiOf("POST", path).readRequest(request).every((entry) => typeof entry.text === "string"));
    }
  }
});
