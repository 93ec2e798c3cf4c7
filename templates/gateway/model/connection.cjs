// Opens a connection to the provider: directly or through the operator's proxy, and with TLS if its URL says so.
//
// Every request gets a new one. The provider's name is so looked up each time, and a change of address is followed.
"use strict";

const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const { matches } = require("./pattern.cjs");
const { modelUrl, proxyUrl, directHosts } = require("./settings.cjs");

/**
 * Why there is no connection. labctl's ruling knows these names.
 * @typedef {"untrusted-certificate" | "wrong-certificate" | "not-tls" | "loopback" | "refused" | "proxy-refused"
 *   | "unreachable"} FaultKind
 */

const CONNECT_TIMEOUT_MS = 30_000;
const SYSTEM_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt";
const LAB_CERTIFICATES = process.env.CERTIFICATES ?? path.join(__dirname, "../certificates");

const isSecure = modelUrl.protocol === "https:";
const host = modelUrl.hostname.replace(/^\[|\]$/g, "");
const port = Number(modelUrl.port) || (isSecure ? 443 : 80);
const isLoopback = /^(localhost|.*\.localhost|127\.[\d.]+|0\.0\.0\.0|::1?)$/.test(host);
const proxy = isLoopback || directHosts.some((pattern) => matches(pattern, host)) ? null : proxyUrl;

// A plain HTTP model needs neither the memory nor the time that loading these takes.
const secureContext = isSecure ? require("node:tls").createSecureContext({ ca: trustedCertificates() }) : undefined;

/** @type {Buffer | undefined} The provider's latest TLS session, with which the next handshake is shorter. */
let session;

class ProxyRefusal extends Error {}

/** The system's certificate authorities and the lab's own, as PEM. */
function trustedCertificates() {
  const { X509Certificate } = require("node:crypto");
  const names = fs.readdirSync(LAB_CERTIFICATES).filter((name) => /\.(pem|crt|cer|der)$/i.test(name));
  const own = names.map((name) => {
    const bytes = fs.readFileSync(path.join(LAB_CERTIFICATES, name));
    const start = bytes.indexOf("-----BEGIN");
    try {
      const first = new X509Certificate(bytes.subarray(Math.max(start, 0)));
      return start < 0 ? first.toString() : bytes.subarray(start);
    } catch (cause) {
      throw new Error(`templates/gateway/certificates/${name} is not a certificate in PEM or DER`, { cause });
    }
  });
  return [fs.readFileSync(SYSTEM_CERTIFICATES), ...own];
}

/**
 * @param {AbortSignal} abandoned Gives the connection up.
 * @returns {Promise<net.Socket>}
 */
async function connect(abandoned) {
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), CONNECT_TIMEOUT_MS);
  abandoned.addEventListener("abort", () => limit.abort());
  const { signal } = limit;
  const first = proxy ? { host: proxy.hostname, port: Number(proxy.port) || 80 } : { host, port };
  const socket = net.connect({ ...first, noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 });
  // Whoever uses the socket hears of its errors in their own way.
  socket.on("error", () => {});
  try {
    await once(socket, "connect", { signal });
    if (!isSecure) return socket;
    if (proxy) await openTunnel(socket, signal);
    const servername = net.isIP(host) ? undefined : host;
    const secure = require("node:tls").connect({ socket, host, servername, secureContext, session });
    secure.on("error", () => {});
    await once(secure, "secureConnect", { signal });
    secure.on("session", (latest) => (session = latest));
    return secure;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Asks the proxy at the other end of `socket` to join it to the provider.
 * @param {net.Socket} socket
 * @param {AbortSignal} signal
 */
async function openTunnel(socket, signal) {
  const target = `${modelUrl.hostname}:${port}`;
  const headers = { host: target, connection: "keep-alive", ...proxyLogin() };
  const request = http.request({ createConnection: () => socket, method: "CONNECT", path: target, headers });
  request.on("error", () => {});
  const [{ statusCode }] = await once(request.end(), "connect", { signal });
  if (statusCode === 200) return;
  const message = `the proxy answered ${statusCode}`;
  throw statusCode < 500 ? new ProxyRefusal(message) : new Error(message);
}

/** @returns {http.OutgoingHttpHeaders} */
function proxyLogin() {
  if (!proxy?.username) return {};
  const { unescape } = require("node:querystring");
  const login = Buffer.from(`${unescape(proxy.username)}:${unescape(proxy.password)}`);
  return { "proxy-authorization": `Basic ${login.toString("base64")}` };
}

/**
 * The path and the headers with which a request for `target`, below the provider's URL, goes over a connection.
 * @param {string} target
 */
function address(target) {
  const whole = modelUrl.pathname.replace(/\/$/, "") + target;
  // A proxy takes plain HTTP with the whole URL, and no tunnel.
  if (proxy && !isSecure) return { path: modelUrl.origin + whole, headers: { host: modelUrl.host, ...proxyLogin() } };
  return { path: whole, headers: { host: modelUrl.host } };
}

/**
 * Describes an error that came before any answer.
 * @param {any} error
 * @returns {{kind: FaultKind, detail: string}}
 */
function describeFault(error) {
  const code = String(error?.code ?? "");
  /** @type {FaultKind} */
  let kind = "unreachable";
  if (error instanceof ProxyRefusal) kind = "proxy-refused";
  else if (/SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY)|INVALID_CA/.test(code)) kind = "untrusted-certificate";
  else if (/CERT|INVALID_PURPOSE/.test(code)) kind = "wrong-certificate";
  else if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code)) kind = "not-tls";
  else if (isLoopback && error?.syscall !== "read" && code !== "ECONNRESET") kind = "loopback";
  else if (code === "ECONNREFUSED" && !proxy) kind = "refused";
  const detail = code === "ABORT_ERR" ? "timed out" : code || String(error?.message);
  return { kind, detail: proxy && kind === "unreachable" ? `${detail}, through the proxy` : detail };
}

module.exports = { ProxyRefusal, address, connect, describeFault };
