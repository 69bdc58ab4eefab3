/**
 * The time that the web page takes to load and open a long chat, in headless Chromium with an empty cache.
 * `node dist/bench/page.js [--messages 500] [--rounds 5]`
 */
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { serve } from '@hono/node-server';
import { Hono } from 'hono';
import type { Browser, Page } from 'playwright-core';
import { addPage } from '../src/http/page.js';
import { packageRoot } from '../src/paths.js';
import { loadTestSupport } from './test-support.js';

interface StoredChat {
  storeChat(page: Page, length: number): Promise<void>;
  timeOpening(page: Page, url: string, length: number): Promise<[number, number]>;
  timeSwitching(page: Page): Promise<number>;
}

const { values: flags } = parseArgs({
  options: { messages: { type: 'string', default: '500' }, rounds: { type: 'string', default: '5' } },
});
const length = Number(flags.messages);
const { storeChat, timeOpening, timeSwitching } = await loadTestSupport<StoredChat>('stored-chat');
const { launchChromium } = await import(pathToFileURL(join(packageRoot, 'scripts', 'chromium.mjs')).href);

// A chat opens from the browser's storage, so no model is needed.
const app = new Hono();
addPage(app);
const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 });
await once(server, 'listening');
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
const browser: Browser = await launchChromium();
try {
  const rounds: number[][] = [];
  for (let round = 0; round < Number(flags.rounds); round++) {
    const page = await browser.newPage();
    await page.goto(`${url}/page/base.css`);
    await storeChat(page, length);
    rounds.push([...(await timeOpening(page, url, length)), await timeSwitching(page)]);
    await page.close();
  }
  const names = ['A cold load, to the newest messages', `To all ${length}`, 'From another chat, to the newest'];
  for (const [at, name] of names.entries()) {
    const times = rounds.map((round) => Math.round(round[at] ?? 0));
    console.log(`${name}: median ${times.toSorted((a, b) => a - b)[times.length >> 1]} ms of ${times.join(', ')}`);
  }
} finally {
  await browser.close();
  server.close();
}
