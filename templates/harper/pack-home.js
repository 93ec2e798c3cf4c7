// Prints a program that copies this newly installed Harper's home into another worker, with keys and a password of its own.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const zlib = require("node:zlib");

/** @typedef {{root: string, password: string, folders: string[], files: Record<string, string>}} Home */

const LEFT_OUT = /^(keys|log|backup)\/|(\.pid|-lock)$/;

/**
 * @param {string} password the administrator's
 * @param {Record<string, unknown>} request
 * @returns {Promise<any>}
 */
async function operate(password, request) {
  const { OPERATIONSAPI_NETWORK_PORT = "", HDB_ADMIN_USERNAME } = process.env;
  const response = await fetch(`http://127.0.0.1:${OPERATIONSAPI_NETWORK_PORT.split(":").pop()}`, {
    method: "POST",
    headers: { authorization: `Basic ${btoa(`${HDB_ADMIN_USERNAME}:${password}`)}`, "content-type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) throw new Error(`Harper refused ${request.operation}: ${await response.text()}`);
  return response.json();
}

/**
 * Runs in each later worker before its Harper does, so it may use nothing from around it.
 * @param {string} packed
 * @param {string} takeOver a program that changes the password
 */
async function unpack(packed, takeOver) {
  const [fs, crypto, { ROOTPATH = "" }] = [require("node:fs"), require("node:crypto"), process.env];
  const [config, shared] = [`${ROOTPATH}/harperdb-config.yaml`, `${ROOTPATH}/.shared-password`];
  if (!fs.existsSync(config)) {
    /** @type {Home} */
    const home = JSON.parse(require("node:zlib").gunzipSync(Buffer.from(packed, "base64url")).toString());
    const { "harperdb-config.yaml": settings, ...others } = home.files;
    const generate = () => require("node:util").promisify(crypto.generateKeyPair)("rsa", { modulusLength: 2048 });
    const [[tls, jwt], passphrase] = [await Promise.all([generate(), generate()]), crypto.randomUUID()];
    const keys = {
      "privateKey.pem": tls.privateKey.export({ type: "pkcs1", format: "pem" }),
      ".jwtPrivate.key": jwt.privateKey.export({ type: "pkcs8", format: "pem", cipher: "aes-256-cbc", passphrase }),
      ".jwtPublic.key": jwt.publicKey.export({ type: "spki", format: "pem" }),
      ".jwtPass": passphrase,
    };
    for (const folder of home.folders) fs.mkdirSync(`${ROOTPATH}/${folder}`, { recursive: true });
    for (const [name, content] of Object.entries(others)) fs.writeFileSync(`${ROOTPATH}/${name}`, content, "base64");
    for (const [name, key] of Object.entries(keys)) fs.writeFileSync(`${ROOTPATH}/keys/${name}`, key);
    fs.writeFileSync(shared, home.password);
    // Last, since it marks the home as whole.
    fs.writeFileSync(config, Buffer.from(settings, "base64").toString().replaceAll(home.root, ROOTPATH));
  }
  if (fs.existsSync(shared)) {
    const { spawn } = require("node:child_process");
    spawn(process.execPath, ["-e", takeOver], { stdio: ["ignore", "ignore", "inherit"] }).unref();
  }
}

/**
 * Runs beside the starting Harper. The health check fails until the shared password is gone.
 * @param {typeof operate} send
 */
async function changePassword(send) {
  const [fs, { ROOTPATH, HDB_ADMIN_USERNAME: username, HDB_ADMIN_PASSWORD: password = "" }] = [require("node:fs"), process.env];
  const [shared, request] = [`${ROOTPATH}/.shared-password`, { operation: "alter_user", username, password }];
  for (;;) {
    try {
      // An earlier start may have been cut short just after the change.
      await send(fs.readFileSync(shared, "utf8"), request).catch(() => send(password, request));
      return fs.rmSync(shared);
    } catch (error) {
      // A TypeError only says that Harper is not listening yet.
      if (!(error instanceof TypeError)) console.error(String(error));
      await require("node:timers/promises").setTimeout(200);
    }
  }
}

/** @returns {Home} */
function readHome() {
  const { ROOTPATH: root = "", HDB_ADMIN_PASSWORD: password = "" } = process.env;
  /** @type {Home} */
  const home = { root, password, folders: [], files: {} };
  for (const name of fs.readdirSync(root, { recursive: true, encoding: "utf8" }).sort()) {
    const found = fs.lstatSync(path.join(root, name));
    if (found.isDirectory()) home.folders.push(name);
    if (found.isFile() && !LEFT_OUT.test(name)) home.files[name] = fs.readFileSync(path.join(root, name), "base64");
  }
  return home;
}

async function pack() {
  const { password } = readHome();
  // They belong to this worker's key. Harper makes new ones when it finds none.
  for (const { name } of await operate(password, { operation: "list_certificates" })) {
    await operate(password, { operation: "remove_certificate", name });
  }
  // The database is live, and a copy is whole only if it stood still meanwhile.
  let [before, home] = ["", JSON.stringify(readHome())];
  while (home !== before) {
    await require("node:timers/promises").setTimeout(300);
    [before, home] = [home, JSON.stringify(readHome())];
  }
  const inputs = [zlib.gzipSync(home).toString("base64url"), `(${changePassword})(${operate})`];
  console.log(`(${unpack})(...${JSON.stringify(inputs)})`);
}

pack();
