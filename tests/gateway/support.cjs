// Runs the gateway's server for the model as a process of its own, in front of a provider that a test writes.
"use strict";

const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

const SERVER_FOLDER = path.join(__dirname, "../../templates/gateway/model");
const KEY = "made-up-key-51c0ffee";

function temporaryFolder(t) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "labctl-gateway-"));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  return folder;
}

/** Starts a server on loopback for the length of the test, and returns its port. */
async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

/** A handler that reads each request, adds it to `received`, and has `answer` answer it. */
function recording(received, answer) {
  return async (request, response) => {
    let body = "";
    for await (const piece of request) body += piece;
    received.push({ method: request.method, url: request.url, headers: request.headers, body });
    answer(response, received.at(-1));
  };
}

async function waitFor(condition) {
  const deadline = Date.now() + 60_000;
  while (!condition()) {
    if (Date.now() > deadline) throw new Error(`waited in vain for ${condition}`);
    await sleep(5);
  }
}

/** Starts a gateway for the provider at `url`. */
async function startGateway(t, url, settings = {}, environment = {}) {
  const folder = temporaryFolder(t);
  const [READY_FILE, STEPS_FILE] = ["ready", "steps"].map((name) => path.join(folder, name));
  const env = {
    ...{ MODEL_URL: url, KEY, KEY_HEADER: "Authorization: Bearer KEY", MODEL_SETTINGS: JSON.stringify(settings) },
    ...{ ADDRESS: "127.0.0.1", MODEL_PORT: "0", READY_FILE, STEPS_FILE, ...environment },
  };
  const child = spawn(process.execPath, [path.join(SERVER_FOLDER, "main.cjs")], { env, stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => child.kill());
  const log = [];
  createInterface(child.stdout).on("line", (line) => log.push(JSON.parse(line.slice("model ".length))));
  await waitFor(() => fs.existsSync(READY_FILE) && fs.statSync(READY_FILE).size > 0);
  const { port } = JSON.parse(fs.readFileSync(READY_FILE, "utf8"));

  /** Sends a request with the path as it is given, and returns the response once it has begun. */
  async function open(target, body = {}, options = {}) {
    const request = http.request({ host: "127.0.0.1", port, path: target, method: "POST", agent: false, ...options });
    request.on("error", () => {}).end(typeof body === "string" ? body : JSON.stringify(body));
    return (await once(request, "response"))[0];
  }

  /** Sends a request, and returns its status, its body and its line of the log. */
  async function ask(...given) {
    const earlier = log.length;
    const response = await open(...given);
    const pieces = [];
    await new Promise((resolve) => response.on("data", (piece) => pieces.push(piece)).on("error", () => {}).on("close", resolve));
    await waitFor(() => log.slice(earlier).some((line) => line.event === "end"));
    return { status: response.statusCode, isWhole: response.complete, body: Buffer.concat(pieces).toString(), logged: log.at(-1) };
  }

  const steps = () => fs.readFileSync(STEPS_FILE, "utf8").trim().split("\n").map(JSON.parse);
  return { open, ask, log, steps, port };
}

/** Starts a plain HTTP provider at /base, and a gateway for it. */
async function startBoth(t, answer, settings) {
  const received = [];
  const port = await listen(t, http.createServer(recording(received, answer)));
  return { received, ...(await startGateway(t, `http://127.0.0.1:${port}/base`, settings)) };
}

/** A certificate for `name` with its key, and a folder that has the private authority that signed it. */
function makeCertificate(t, name) {
  const folder = temporaryFolder(t);
  const common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
  const openssl = (more) => execFileSync("openssl", `${common} ${more}`.split(" "), { cwd: folder, stdio: "pipe" });
  openssl("-subj /CN=authority -keyout authority.key -out authority.pem");
  openssl(`-subj /CN=model -CA authority.pem -CAkey authority.key -keyout key -out cert -addext subjectAltName=DNS:${name}`);
  const [key, cert] = ["key", "cert"].map((file) => fs.readFileSync(path.join(folder, file)));
  return { key, cert, folder };
}

const streamOf = (events) => events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");

module.exports = { KEY, SERVER_FOLDER, listen, makeCertificate, recording, startBoth, startGateway, streamOf, temporaryFolder, waitFor };
