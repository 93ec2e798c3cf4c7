// Runs in an operator's own gateway that has no probe.cjs. Sends the request in its argument to the provider, and prints
// what came back in the form that the shipped gateway does.
"use strict";

const TIMEOUT_SECONDS = 30;
const MAX_BODY_LENGTH = 4000;

const { MODEL_URL = "", KEY_HEADER = "", KEY } = process.env;

/** @param {string | null} text */
function wholeNumber(text) {
  return text !== null && /^\d{1,15}$/.test(text) ? Number(text) : null;
}

/** @param {string} body */
function errorIn(body) {
  try {
    const { error } = JSON.parse(body);
    return { codes: [error.code, error.type].filter(Boolean).map(String), message: String(error.message ?? "") };
  } catch {
    return null;
  }
}

/** @param {{path: string, headers: Record<string, string>, body: unknown}} request */
async function probe({ path, headers, body }) {
  // KEY_HEADER is a whole header, such as "Authorization: Bearer KEY", in which KEY stands for the key.
  const [keyName = "", keyValue = ""] = KEY_HEADER.split(/: (.*)/);
  const key = { [keyName]: keyValue.replace("KEY", () => KEY || "none") };
  try {
    const response = await fetch(MODEL_URL + path, {
      method: "POST",
      headers: { "content-type": "application/json", "user-agent": "labctl", ...headers, ...key },
      body: JSON.stringify(body),
      // A redirect is not followed, since the key is for this host alone.
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000),
    });
    return {
      ending: "complete",
      status: response.status,
      retry_after: wholeNumber(response.headers.get("retry-after")),
      quota_resets_at: wholeNumber(response.headers.get("anthropic-ratelimit-unified-reset")),
      error: response.ok ? null : errorIn((await response.text()).slice(0, MAX_BODY_LENGTH)),
    };
  } catch {
    return { ending: "abandoned" };
  }
}

probe(JSON.parse(process.argv[1] ?? "")).then((answer) => {
  process.stdout.write(JSON.stringify(answer), () => process.exit(0));
});
