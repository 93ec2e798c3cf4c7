// Sends labctl's own small request to the provider, by the same way that the agent's go, and prints how it went.
//
// Its argument is JSON: {"path": ..., "headers": ..., "body": ...}.
"use strict";

const { Exchange } = require("./exchange.cjs");
const { toJson } = require("./json.cjs");
const { ModelRequest } = require("./request.cjs");
const { stallSeconds } = require("./settings.cjs");

/** @param {{path: string, headers: Record<string, string>, body: unknown}} given */
async function probe({ path, headers, body }) {
  const request = new ModelRequest("POST", path, { "content-type": "application/json", "user-agent": "labctl", ...headers });
  request.setBody(Buffer.from(JSON.stringify(body)));
  const ignore = () => {};
  const receiver = { onSent: ignore, onHeaders: ignore, onBytes: ignore, onResume: ignore, onStall: () => exchange.abandon() };
  // It asks for a few tokens only, so it has less reason to be slow than the agent's requests.
  /** @type {Exchange} */
  const exchange = new Exchange(request, receiver, stallSeconds / 2);
  await exchange.run();
  process.stdout.write(toJson(exchange.summary()), () => process.exit(0));
}

probe(JSON.parse(process.argv[2] ?? ""));
