/** One chat on the web page with a real model, which reasons and calls a tool. */
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { withMcpFile } from '../support/hosted-tools.js';
import { startMcpServer } from '../support/mcp-server.mjs';
import { peerFolder } from '../support/peer.js';
import { serve } from '../support/server/serve.js';
import { atEachSize, open, page, press, SIZES, shown, type } from './browser.js';

const peer = peerFolder('the web page with real weights');
const TURN_MS = 600_000;

atEachSize('a real model', () => {
  it.runIf(peer)('reasons, calls a tool and answers', { timeout: TURN_MS }, async () => {
    const mcp = await startMcpServer();
    onTestFinished(() => mcp.stop());
    const servers = [{ name: 'kit', protocol: 'streamable', url: `${mcp.origin}/mcp` }];
    const model = join(peer, 'gguf', 'SmolLM3-3B-Q4_K_M.gguf');
    const server = await withMcpFile({ servers }, (flags) =>
      serve([model, '--threads', '1', '--kv-memory', '256MiB', ...flags]),
    );
    onTestFinished(() => server.stop());
    await open(server);
    await page.getByLabel('kit').check();
    await press('Settings');
    // With its reasoning cut off after 40 tokens, this small model wrote a call without the tags.
    await page.getByLabel('System prompt').fill('Think briefly. Always put a call within its tool_call XML tags.');
    const numbers = { 'Thinking budget': '160', 'Longest reply': '450', Temperature: '0' };
    for (const [label, value] of Object.entries(numbers)) await page.getByLabel(label).fill(value);
    await press('Save');
    await type('Call the search tool with the query "Oslo weather", and tell me what it says.');
    await page.locator('.reply[aria-busy="false"], #problem:not(:empty)').waitFor({ timeout: TURN_MS });
    const transcript = await page.locator('#log, #problem').allTextContents().then(String);
    for (const { viewport } of Object.values(SIZES)) {
      await page.setViewportSize(viewport);
      await page.reload();
      await shown('.call summary', transcript).toContain('kit: search · done');
      expect(await page.locator('.reasoning .prose').first().textContent(), transcript).toMatch(/\w+ \w+ \w+/);
      await shown('.parts > .prose:last-child', transcript).toEqual([expect.stringMatching(/rain/i)]);
    }
  });
}, ['desktop']);
