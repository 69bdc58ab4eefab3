/** The web page in headless Chromium, in front of the real server. */
import type { Browser, Page } from 'playwright-core';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { chromiumPath, launchChromium, NO_CHROMIUM } from '../../scripts/chromium.mjs';
import { scratchFolders } from '../checkpoint/scratch.js';
import { noisy, png } from '../images/pictures.js';
import { gguf, homeVariables } from '../library/stores.js';
import { serveForTest } from '../operations/support.js';
import { withMcpFile } from '../support/hosted-tools.js';
import { startMcpServer } from '../support/mcp-server.mjs';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';

if (!chromiumPath) process.stderr.write(`\nSKIPPING the web page's tests. ${NO_CHROMIUM}\n\n`);

const scratch = scratchFolders();
const call = (name: string, values: object) => `<tool_call>${JSON.stringify({ name, arguments: values })}</tool_call>`;

let browser: Browser;
let page: Page;
/** Script errors, breaches of the policy, dialogs and requests to another origin. No test may leave one. */
let faults: string[];

async function open({ url }: { url: string }, options = {}) {
  page = await browser.newPage(options);
  page.setDefaultTimeout(20_000);
  faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => faults.push(dialog.message()) && dialog.dismiss());
  page.on('console', (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on('request', (request) => request.url().startsWith(`${url}/`) || faults.push(request.url()));
  await page.goto(url);
}

const shown = (selector: string) => expect.poll(() => page.locator(selector).allInnerTexts(), { timeout: 20_000 });
const ready = () => page.locator('#model:not(:empty)').waitFor({ state: 'attached' });
const idle = () => page.getByRole('button', { name: 'Send' }).waitFor();
const draft = () => page.getByLabel('Message').inputValue();

/** By keyboard alone, wherever the focus is. */
async function type(text: string) {
  await page.keyboard.insertText(text);
  await page.keyboard.press('Enter');
}

async function ask(text: string) {
  await type(text);
  await idle();
}

/** Random weights would go on until the context is full. */
const keepRepliesShort = () =>
  page.route('**/v1/responses', (route) =>
    route.continue({ postData: { ...route.request().postDataJSON(), temperature: 0, max_output_tokens: 12 } }),
  );

function bring(how: 'paste' | 'drop', file: Buffer, mime = 'image/png') {
  return page.evaluate(
    ([how, bytes, type]) => {
      const data = new DataTransfer();
      data.items.add(new File([new Uint8Array(bytes)], 'file', { type }));
      const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
      document.activeElement.dispatchEvent(how === 'paste' ? new ClipboardEvent(how, init) : new DragEvent(how, init));
    },
    [how, [...file], mime],
  );
}

describe.runIf(chromiumPath)('the web page', () => {
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());
  afterEach(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });

  it('offers the models of a library, of which none is loaded yet', async () => {
    const home = writeFiles(scratch(), { 'a.gguf': gguf(1), 'b.gguf': gguf(2) });
    const server = await serveForTest(['--models-dir', home, '--threads', '1'], homeVariables(home));
    await open(server);
    await keepRepliesShort();
    await shown('#models option').toEqual(['a', 'b']);
    await shown('#outage').toEqual(['']);
    await page.getByLabel('Model', { exact: true }).selectOption('b');
    await page.getByLabel('Message').focus();
    await ask('Hi');
    await eventually(() => expect(server.log('llm_turn_stats')).toMatchObject([{ model: 'b' }]));
  });

  describe('with scripted replies', () => {
    let server: ScriptedServer;
    let mcp: Awaited<ReturnType<typeof startMcpServer>>;
    beforeAll(async () => {
      mcp = await startMcpServer();
      const common = { protocol: 'streamable', url: `${mcp.origin}/mcp` };
      const studio = { name: 'studio', ...common, builtin_type: 'image_generation', builtin_tool_name: 'render' };
      server = await withMcpFile({ servers: [{ name: 'kit', ...common }, studio] }, (flags) => serveScripted(flags));
    });
    afterAll(() => Promise.all([server?.stop(), mcp?.stop()]));
    beforeEach(async () => {
      server.worker.clear();
      await open(server);
      await ready();
    });

    it('shows reasoning and the answer, and sends a follow-up that extends the same tokens', async () => {
      server.worker.say('<think>\nRivers, then.\n</think>\n\nThe Nile.', 'Long.');
      await ask('Name a river.');
      await shown('.reply > .prose').toEqual(['The Nile.']);
      await page.getByText('Reasoning').press('Enter');
      await shown('.reasoning .prose').toEqual(['Rivers, then.']);
      await page.getByLabel('Message').focus();
      await ask('How long?');
      expect(server.worker.addedBy()).toContain('How long?');

      await page.getByRole('button', { name: 'New chat' }).click();
      await shown('#log > *').toEqual([]);
      await ask('Again');
      expect(server.worker.prompt).not.toContain('river');
    });

    it('keeps markup as text, from the user, the model and a tool', async () => {
      const markup = '<img src=x onerror=alert(1)><script>alert(2)</script>';
      await page.getByLabel('kit').check();
      await page.getByLabel('Message').focus();
      server.worker.say(
        `<think>${markup}</think>${call('echo', { text: `${markup}\u202e` })}`,
        `${markup} ![a](/b.png) [c](javascript:alert(3))\n\`\`\`<b>html\n${markup}\n\`\`\``,
      );
      await ask(markup);
      await shown('.question').toEqual([markup]);
      expect(await page.locator('.reasoning p').textContent()).toBe(markup);
      await shown('.call summary').toEqual(['kit: echo · done']);
      await shown('.call pre').toEqual([`{"text":"${markup}\\u202e"}`, `Echo: ${markup}\\u202e`]);
      await shown('.reply > .prose > p').toEqual([`${markup} ![a](/b.png) [c](javascript:alert(3))`]);
      await shown('.code pre').toEqual([markup]);
      expect(await page.locator('#log :is(img, script, a, b)').count()).toBe(0);
    });

    it('runs under a policy that refuses markup', async () => {
      await expect(page.evaluate(() => document.body.insertAdjacentHTML('beforeend', '<b>'))).rejects.toThrow(
        /Trusted/,
      );
      await eventually(() => expect(faults.splice(0)).not.toEqual([]));
    });

    it('offers only the tools that are ticked, and shows their failures and images', async () => {
      await ask('Hello');
      expect(server.worker.prompt).not.toContain('echo');
      for (const label of ['kit', 'studio']) await page.getByLabel(label).check();
      await page.getByLabel('Message').focus();
      server.worker.say(call('echo', { text: 'complain' }), call('render', { prompt: 'fog' }), 'Here.');
      await ask('Paint');
      await shown('.call summary').toEqual(['kit: echo · failed', 'Image generation · done']);
      await shown('.call.failed pre').toContain('Not with that.');
      await expect.poll(() => page.locator('.reply img').evaluate((image) => image.naturalWidth)).toBe(1);
      await ask('Thanks');
      expect(server.worker.addedBy()).toContain('Thanks');
    });

    it('stops a reply with Escape, and keeps what was written', async () => {
      server.worker.say({ text: 'Once upon a', hold: true });
      await type('A story');
      await shown('.reply > .prose').toEqual(['Once upon a']);
      await shown('#running li').toEqual([expect.stringMatching(/Running.*Has written 11 tokens/s)]);
      await page.keyboard.press('Escape');
      await shown('.reply > .note').toEqual(['Stopped.']);
      await eventually(() => expect(server.worker.journal).toContain('cancel'));
      await ask('Go on');
      expect(server.worker.prompt).toMatch(/A story.*Once upon a.*Go on/s);
    });

    it('drops a running reply for a new chat', async () => {
      server.worker.say({ text: 'Once', hold: true });
      await type('A story');
      await shown('.reply > .prose').toEqual(['Once']);
      await page.getByRole('button', { name: 'New chat' }).click();
      await idle();
      await ask('Other');
      expect(server.worker.prompt).not.toMatch(/story|Once/);
      await shown('.question').toEqual(['Other']);
    });

    it('gives a refused message back with the reason, and tells of a failure in a reply', async () => {
      const long = 'x'.repeat(5000);
      await ask(long);
      await shown('#problem').toEqual(['too long']);
      expect([await draft(), await page.locator('#log > *').count()]).toEqual([long, 0]);
      await page.getByLabel('Message').clear();
      server.worker.say({ text: 'Half', finish: 'FAILED' });
      await ask('Short');
      await shown('.reply .problem').toEqual([expect.stringContaining('the script says so')]);
      await bring('paste', await png(noisy(8, 8)));
      await shown('#problem').toEqual(['This model does not read images.']);
    });

    it('keeps the end of a reply in view when an image in it loads', async () => {
      const result = (await png(noisy(300, 300))).toString('base64');
      const item = { type: 'image_generation_call', status: 'completed', result };
      const events = ['added', 'done'].map((step) => JSON.stringify({ type: `response.output_item.${step}`, item }));
      const body = [...events, '[DONE]'].map((data) => `data: ${data}\n\n`).join('');
      await page.route('**/v1/responses', (route) => route.fulfill({ body }));
      await ask('Paint\n'.repeat(60));
      await expect.poll(() => page.locator('.reply img').evaluate((image) => image.offsetHeight)).toBeGreaterThan(200);
      const hidden = () => page.locator('#scroller').evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight);
      await expect.poll(hidden).toBeLessThan(2);
    });

    it('lets Enter start a line on a touch screen', async () => {
      await page.close();
      await open(server, { hasTouch: true, isMobile: true });
      await ready();
      await type('One');
      await page.keyboard.insertText('Two');
      await page.getByRole('button', { name: 'Send' }).tap();
      await shown('.question').toEqual(['One\nTwo']);
    });

    it('fits a phone, where a button swaps in the live view', async () => {
      await page.setViewportSize({ width: 360, height: 640 });
      server.worker.say(`${'w'.repeat(200)}\n\`\`\`\n${'c'.repeat(200)}\n\`\`\``);
      await ask('u'.repeat(200));
      const widths = await page.locator('html, #scroller').evaluateAll((all) => all.map((one) => one.scrollWidth));
      expect(widths).toEqual([360, 360]);
      expect(await page.locator('#live').isVisible()).toBe(false);
      await page.getByRole('button', { name: 'Live' }).click();
      expect([await page.locator('#live').isVisible(), await page.locator('#chat').isVisible()]).toEqual([true, false]);
    });
  });

  it('asks for the key, remembers it, and says when the server is gone', async () => {
    const server = await serveScripted(['--api-key', 'open sesame']);
    try {
      await open(server);
      await page.getByLabel('API key').waitFor();
      await type('wrong');
      await shown('#key-note').toEqual(['The server refused that key.']);
      await type('open sesame');
      await ready();
      await page.reload();
      await ready();
      await ask('Hello');
      await shown('.reply > .prose').toEqual(['ok']);
    } finally {
      await server.stop();
    }
    await shown('#outage').toEqual([expect.stringContaining('The server does not answer')]);
    await ask('Anyone?');
    expect(await draft()).toBe('Anyone?');
  });

  it('carries a chat across a restart, and says that it came back from disk', async () => {
    const flags = [tinyModel(), '--threads', '1', '--state-dir', scratch({})];
    let server = await serve(flags);
    try {
      await open(server);
      await keepRepliesShort();
      await ready();
      await ask('A long question. '.repeat(10));
      await server.stop();
      await shown('#outage').not.toEqual(['']);
      server = await serve([...flags, '--port', new URL(server.url).port]);
      await shown('#outage').toEqual(['']);
      await ask('And then?');
      await shown('#turns li').toEqual([expect.stringMatching(/^Restored.*\d+ tokens came back from disk/s)]);
      await shown('#stores p').toEqual([expect.stringMatching(/^Memory: /), expect.stringMatching(/^Disk: /)]);
    } finally {
      await server.stop();
    }
  });

  describe('with the real engine', () => {
    let server: Server;
    beforeAll(async () => {
      server = await serve([
        scratch(tinyVisionGgufs('muse')),
        '--threads',
        '1',
        '--kv-memory',
        '32MiB',
        '--draft-length',
        '4',
      ]);
    });
    afterAll(() => server?.stop());
    beforeEach(async () => {
      await open(server);
      await keepRepliesShort();
      await ready();
    });
    const activity = async () => (await fetch(`${server.url}/v1/activity`)).json();

    it('says why each turn was or was not warm, for other clients too', async () => {
      await ask('The first question');
      await ask('The second');
      await shown('.footer .warmth').toEqual(['Cold', 'Warm']);
      const other = { messages: [user('Something else')], max_tokens: 200, temperature: 0, ignore_eos: true };
      await server.chat(other);
      await server.chat(other);
      await shown('#turns li').toEqual([
        expect.stringMatching(/^Warm.*chat.*The whole prompt was cached/s),
        expect.stringMatching(/^Mostly (cold|warm).*chat.*differs .* in message 1/s),
        expect.stringMatching(/^Warm.*responses.*only the new text was read/s),
        expect.stringMatching(/^Cold.*Nothing in the cache/s),
      ]);
      const { totals, turns } = await activity();
      expect(totals.accepted_tokens).toBeGreaterThan(0);
      await shown('#reuse').toEqual([`${Math.floor((100 * totals.cached_tokens) / totals.prompt_tokens)}%`]);
      await shown('#draft-note').toEqual([
        expect.stringContaining(`${totals.accepted_tokens} of ${totals.drafted_tokens}`),
      ]);
      const speed = Number((await page.locator('#speed').innerText()).replace(',', ''));
      expect(Math.abs(speed - turns[0].timings.decode_tokens_per_second)).toBeLessThanOrEqual(0.5);
    });

    it('sends pasted and dropped images, and takes back a damaged one', async () => {
      const file = await png(noisy(140, 84));
      await ask('Look');
      const [plain] = (await activity()).turns;
      await page.getByRole('button', { name: 'New chat' }).click();
      await bring('drop', Buffer.from('text'), 'text/plain');
      await shown('#problem').toEqual(['file cannot be read as an image.']);
      for (const [at, [how, bytes]] of [
        ['paste', file],
        ['drop', file],
        ['paste', file.subarray(0, 60)],
      ].entries()) {
        await bring(how, bytes);
        await page.getByAltText(`Image ${at + 1}`).waitFor();
      }
      await ask('Look');
      await shown('#problem').toEqual([expect.stringMatching(/image/i)]);
      await page.getByRole('button', { name: 'Remove image 3' }).click();
      await ask('');
      expect(await page.locator('.question img').count()).toBe(2);
      // Each is 3 by 5 cells, between two markers.
      expect((await activity()).turns[0].prompt_tokens).toBe(plain.prompt_tokens + 2 * 17);
    });
  });
});
