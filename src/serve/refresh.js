// Keeps a dashboard page current without losing the reader's place, and says so when that fails.
//
// A page asks for this with `<main data-refresh="SECONDS">`. Nothing is inserted but the server's own markup.

import { morph } from "./morph.js";

/** How long the server may take to answer before it counts as gone. */
const TIMEOUT_MILLISECONDS = 30_000;

let updatedAt = new Date();

/**
 * Fetches the page again, and brings `<main>` up to date.
 * @returns {Promise<string>} what went wrong, or nothing
 */
async function refresh() {
  let response, html;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    html = await response.text();
  } catch {
    return "The server is gone.";
  }
  const fetched = new DOMParser().parseFromString(html, "text/html");
  const [shownMain, fetchedMain] = [document, fetched].map((page) => page.querySelector("main"));
  if (!response.ok || !shownMain || !fetchedMain) return `The server answers with status ${response.status}.`;
  keepingPlace(() => morph(shownMain, fetchedMain));
  document.title = fetched.title;
  updatedAt = new Date();
  return "";
}

/**
 * Makes `change`, and then scrolls by as much as it has moved what the reader is looking at.
 * @param {() => void} change
 * @returns {void}
 */
function keepingPlace(change) {
  const inView = scrollY > 0 ? document.elementsFromPoint(innerWidth / 2, innerHeight / 3) : [];
  const places = inView.map((element) => ({ element, top: element.getBoundingClientRect().top }));
  change();
  // The innermost comes first.
  const place = places.find(({ element }) => element.isConnected);
  if (place) scrollBy(0, place.element.getBoundingClientRect().top - place.top);
}

/**
 * Refreshes the page after the delay that it asks for, and again for as long as it still asks.
 * @returns {void}
 */
function scheduleRefresh() {
  const seconds = Number(document.querySelector("main")?.dataset.refresh);
  const notice = document.getElementById("connection");
  if (!seconds || !notice) return;
  setTimeout(async () => {
    if (!document.hidden) {
      const problem = await refresh();
      notice.textContent = problem && `${problem} This page is as of ${updatedAt.toLocaleTimeString()}.`;
    }
    scheduleRefresh();
  }, seconds * 1000);
}

/**
 * Goes to the page of the transcript that has the step which the address names, if this one lacks it.
 * @returns {void}
 */
function findLinkedStep() {
  const step = /^#step-(\d+)$/.exec(location.hash)?.[1];
  const address = new URL(location.href);
  if (!step || document.getElementById(`step-${step}`) || address.searchParams.get("step") === step) return;
  address.searchParams.set("step", step);
  location.replace(address);
}

findLinkedStep();
scheduleRefresh();
