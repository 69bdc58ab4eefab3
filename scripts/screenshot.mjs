/** `node scripts/screenshot.mjs MODEL [FILE]`, after a build: has a real model answer on the web page, for the README. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import sharp from 'sharp';
import { launchChromium } from './chromium.mjs';
import { main, root } from './steps.mjs';

const MESSAGES = [
  'Write a Python function that counts the vowels in a string. Code only.',
  'Rename it to vowel_total. Code only.',
];
const REPLY_MS = 180_000;
const SETTLE_MS = 4000;

async function addressOf(server) {
  for await (const line of createInterface({ input: server.stdout })) {
    const url = line.match(/^Listening on (.*)/)?.[1];
    if (url) return url;
  }
  throw new Error('the server did not start');
}

async function capture(browser, url) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 760 }, deviceScaleFactor: 1.5 });
  // Greedy, so that the same model gives the same picture.
  await page.route('**/v1/responses', (route) =>
    route.continue({ postData: { ...route.request().postDataJSON(), temperature: 0 } }),
  );
  await page.goto(url);
  for (const [at, message] of MESSAGES.entries()) {
    await page.locator('#message').fill(message);
    await page.keyboard.press('Enter');
    await page.locator('#turns li').nth(at).waitFor({ timeout: REPLY_MS });
    await page.locator('#send').waitFor();
  }
  // Idle time saves the KV, which the next reading shows.
  await page.waitForTimeout(SETTLE_MS);
  return page.screenshot();
}

await main(async () => {
  const [model, file = join(root, 'docs', 'page.png')] = process.argv.slice(2);
  if (!model) throw new Error('name a model');
  const browser = await launchChromium();
  const state = mkdtempSync(join(tmpdir(), 'rekindle-'));
  const args = ['serve', model, '--port', '0', '--state-dir', state, '--kv-memory', '1GiB', '--log-level', 'error'];
  const server = spawn(process.execPath, [join(root, 'dist', 'src', 'cli', 'main.js'), ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const exited = once(server, 'exit');
  try {
    await sharp(await capture(browser, await addressOf(server)))
      .png({ palette: true })
      .toFile(file);
  } finally {
    server.kill();
    await Promise.all([exited, browser.close()]);
    rmSync(state, { recursive: true, force: true });
  }
});
