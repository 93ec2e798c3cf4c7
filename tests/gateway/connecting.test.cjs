// Tests the gateway's way to the provider: TLS, a company's certificates and its proxy.
"use strict";

const assert = require("node:assert/strict");
const { X509Certificate } = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const path = require("node:path");
const { test } = require("node:test");
const { createProxy } = require("../../fixtures/outside/proxy.js");
const { KEY, listen, makeCertificate, recording, startGateway, temporaryFolder } = require("./support.cjs");

async function startSecureProvider(t, name) {
  const { key, cert, folder } = makeCertificate(t, name);
  const received = [];
  const server = https.createServer({ key, cert, minVersion: "TLSv1.3" }, recording(received, (response) => response.end("{}")));
  return { port: await listen(t, server), folder, received };
}

/** The status of two requests in a row, and the kind of the second one's fault. */
async function outcome(t, url, environment) {
  const { ask } = await startGateway(t, url, {}, environment);
  const [first, second] = [await ask("/v1/messages"), await ask("/v1/messages")];
  assert.equal(first.status, second.status);
  return [second.status, second.logged.fault?.kind];
}

test("a private authority is trusted in each form in which people save it", async (t) => {
  const { port, folder } = await startSecureProvider(t, "localhost");
  const pem = fs.readFileSync(path.join(folder, "authority.pem"), "utf8");
  const another = fs.readFileSync(path.join(makeCertificate(t, "other").folder, "authority.pem"), "utf8");
  const forms = { "a.CRT": `\ufeff${pem.replaceAll("\n", "\r\n")}`, "a.cer": new X509Certificate(pem).raw, "all.pem": `# Two\n${another}${pem}` };
  for (const [name, content] of Object.entries(forms)) {
    const CERTIFICATES = temporaryFolder(t);
    fs.writeFileSync(path.join(CERTIFICATES, name), content);
    assert.deepEqual(await outcome(t, `https://localhost:${port}`, { CERTIFICATES }), [200, undefined], name);
  }
});

test("nothing is sent to a server with a wrong certificate, and each lasting fault is named", async (t) => {
  const { port, folder, received } = await startSecureProvider(t, "another.test");
  assert.deepEqual(await outcome(t, `https://localhost:${port}`, {}), [502, "untrusted-certificate"]);
  assert.deepEqual(await outcome(t, `https://localhost:${port}`, { CERTIFICATES: folder }), [502, "wrong-certificate"]);
  assert.deepEqual(await outcome(t, `https://127.0.0.1:${port}`, { CERTIFICATES: folder }), [502, "wrong-certificate"]);
  assert.deepEqual(received, []);

  const plain = http.createServer();
  const plainPort = await listen(t, plain);
  assert.deepEqual(await outcome(t, `https://localhost:${plainPort}`, {}), [502, "not-tls"]);
  plain.close();
  assert.deepEqual(await outcome(t, `http://localhost:${plainPort}`, {}), [502, "loopback"]);
});

test("a proxy with a login carries both TLS and plain requests", async (t) => {
  const secure = await startSecureProvider(t, "behind-proxy.test");
  const plainPort = await listen(t, http.createServer((_, response) => response.end("{}")));
  const proxyPort = await listen(t, createProxy());
  const through = (password) => ({ CERTIFICATES: secure.folder, UPSTREAM_PROXY: `http://operator:${password}@127.0.0.1:${proxyPort}` });
  for (const url of [`https://behind-proxy.test:${secure.port}`, `http://behind-proxy.test:${plainPort}`]) {
    assert.deepEqual(await outcome(t, url, through("made-up%20p%40ssword")), [200, undefined], url);
    assert.deepEqual(await outcome(t, url, through("wrong")), [502, "proxy-refused"], url);
  }
  const { headers } = secure.received[0];
  assert.deepEqual([headers.authorization, headers["proxy-authorization"]], [`Bearer ${KEY}`, undefined]);
});
