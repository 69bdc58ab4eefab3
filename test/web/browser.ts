/** Drives the web page in headless Chromium, at the size of a desktop and of a phone. */
import type { Browser, Page } from 'playwright-core';
import { afterAll, afterEach, beforeAll, describe, expect } from 'vitest';
import { chromiumPath, launchChromium, NO_CHROMIUM } from '../../scripts/chromium.mjs';

if (!chromiumPath) process.stderr.write(`\nSKIPPING the web page's tests. ${NO_CHROMIUM}\n\n`);

export const SIZES = {
  desktop: { viewport: { width: 1280, height: 720 } },
  phone: { viewport: { width: 360, height: 640 }, hasTouch: true, isMobile: true },
};
const WAIT_MS = 20_000;

let browser: Browser;
let size: keyof typeof SIZES;
export let page: Page;
/** Script errors, breaches of the policy, alerts and requests to another origin. No test may leave one. */
export const faults: string[] = [];
/** The body of the last request for a reply. */
export let lastRequest = {};

export function atEachSize(title: string, define: (screen: { isPhone: boolean }) => void, sizes = Object.keys(SIZES)) {
  describe.runIf(chromiumPath).each(sizes)(`${title} on a %s`, (name) => {
    beforeAll(async () => {
      size = name;
      browser = await launchChromium();
    });
    afterAll(() => browser?.close());
    afterEach(async () => {
      for (const context of browser.contexts()) await context.close();
      expect(faults.splice(0)).toEqual([]);
    });
    define({ isPhone: name === 'phone' });
  });
}

/** `prepare` runs in the page before its own scripts. */
export async function open({ url }: { url: string }, { path = '', prepare = () => {} } = {}) {
  const context = await browser.newContext({ ...SIZES[size], permissions: ['clipboard-read', 'clipboard-write'] });
  context.setDefaultTimeout(WAIT_MS);
  await context.addInitScript(prepare);
  page = await context.newPage();
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => {
    if (dialog.type() === 'alert') faults.push(dialog.message());
    return dialog.accept();
  });
  page.on('console', (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on('request', (request) => {
    if (!request.url().startsWith(`${url}/`)) faults.push(request.url());
    if (request.url().endsWith('/v1/responses')) lastRequest = request.postDataJSON();
  });
  await page.goto(url + path);
}

export const shown = (selector: string, message?: string) =>
  expect.poll(async () => (await page.locator(selector).allInnerTexts()).map((text) => text.trim()), {
    timeout: WAIT_MS,
    message,
  });
export const button = (name: string) => page.getByRole('button', { name, exact: true });
export const press = (name: string) => (size === 'phone' ? button(name).tap() : button(name).click());
export const ready = () => page.locator('#model:not(:empty)').waitFor({ state: 'attached' });
export const idle = () => page.locator('#send').waitFor();
export const draft = () => page.locator('#message').inputValue();

export async function type(text: string) {
  await page.locator('#message').fill(text);
  // Two quick taps would count as a double tap.
  await page.locator(size === 'phone' ? '#send' : '#message').press('Enter');
}

export async function ask(text: string) {
  const before = await page.locator('.reply').count();
  await type(text);
  await page.locator('.reply[aria-busy="false"]').nth(before).waitFor();
}

/** Sends a message whose reply the test writes piece by piece, in the place of the server. */
export async function startReply() {
  await page.evaluate(() => {
    const { fetch } = window;
    const body = new ReadableStream({ start: (stream) => Object.assign(window, { stream }) });
    window.fetch = async (path, init) => (path === 'v1/responses' ? new Response(body) : fetch(path, init));
  });
  await type('Go');
  const send = (event: object | '[DONE]') =>
    page.evaluate(
      (data) => window.stream.enqueue(new TextEncoder().encode(`data: ${data}\n\n`)),
      typeof event === 'string' ? event : JSON.stringify(event),
    );
  const item = { type: 'message', role: 'assistant', content: [] };
  await send({ type: 'response.output_item.added', item });
  let pieces = 0;
  return {
    /** Resolves once the piece is on the screen. */
    async write(text: string) {
      const mark = `piece${++pieces}`;
      await send({ type: 'response.output_text.delta', delta: `${text} ${mark}` });
      await page.locator('.reply', { hasText: mark }).waitFor({ state: 'attached' });
      await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    },
    async end(timings?: object) {
      await send({ type: 'response.output_item.done', item });
      await send({ type: 'response.completed', response: { status: 'completed', timings } });
      await send('[DONE]');
      await idle();
    },
  };
}
