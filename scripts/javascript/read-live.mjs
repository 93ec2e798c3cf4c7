// Reads findings and transcripts in headless Chromium as a person does, on a phone's screen, while a batch runs.
// tests/cli/dashboard.rs sets the scene, and acts on each word that this prints.
// usage: read-live.mjs URL REVIEWED_BATCH

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const [origin, batch] = process.argv.slice(2);
const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 390, height: 700 } });
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));

const topOf = async (selector) => Math.round((await page.locator(selector).boundingBox()).y);

async function expectInView(selector) {
  await page.locator(`${selector}:target`).waitFor();
  await page.waitForLoadState();
  const top = await topOf(selector);
  assert.ok(top >= 0 && top < 700, `${selector} is at ${top}`);
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 390, `${page.url()} is too wide`);
}

// From the answer to "why?" to the very step, and on through the transcript.
await page.goto(`${origin}/batches/${batch}`);
await page.locator("#why").getByRole("link", { name: "no such table" }).click();
await page.locator("#findings :target").getByRole("link", { name: "step 62" }).first().click();
await expectInView("#step-62");
assert.match(await page.locator("#step-62").innerText(), /error[^]*thinking[^]*no such table/);
await page.locator("#pager-above").getByRole("link", { name: "First" }).click();
await expectInView("#step-1");
await page.getByRole("searchbox").fill("WORD 55");
await page.keyboard.press("Enter");
await page.locator("#matches").getByRole("link", { name: "Step 56" }).click();
await expectInView("#step-56");
await page.getByRole("link", { name: "Findings", exact: true }).click();
await page.getByRole("link", { name: "is empty" }).click();
await page.getByRole("link", { name: "logs/db.log:1" }).first().click();
await expectInView("#line-1");

// A transcript that grows under its reader.
await page.goto(origin);
await page.locator("#under-way").getByRole("link").click();
await page.locator("#step-9").waitFor();
await page.locator("#step-3 > summary small").click();
await page.getByRole("searchbox").fill("half a wor");
await page.locator("#step-2 pre.result").evaluate((box) => (box.scrollTop = 300));
await page.locator("#step-6").evaluate((step) => step.scrollIntoView());
await page.locator("#step-6 pre.result").evaluate((box) => box.ownerDocument.getSelection().selectAllChildren(box));
const readerState = async () => ({
  top: await topOf("#step-6"),
  selected: await page.evaluate("getSelection().toString()"),
  focused: await page.evaluate("document.activeElement.name"),
  typed: await page.getByRole("searchbox").inputValue(),
  folded: await page.locator("#step-3:not([open])").count(),
  scrolled: await page.locator("#step-2 pre.result").evaluate((box) => box.scrollTop),
});
const before = await readerState();
assert.deepEqual({ ...before, top: 0 }, { top: 0, selected: "word 4", focused: "q", typed: "half a wor", folded: 1, scrolled: 300 });
console.log("reading");
// The attempt's end adds whole sections above the transcript.
await page.locator("#criteria").waitFor();
await page.locator("#step-11").waitFor();
assert.deepEqual(await readerState(), before);

await page.getByRole("link", { name: "Batches" }).click();
await page.getByRole("heading", { name: "Batches" }).waitFor();
await page.waitForLoadState();
console.log("leaving");
await page.getByRole("status").getByText("The server is gone").waitFor();

assert.deepEqual(problems, []);
await browser.close();
