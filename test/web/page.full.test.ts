/** The chat and the live view in headless Chromium, in front of the real server. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import sharp from 'sharp';
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { asImage, noisy, png } from '../images/pictures.js';
import { gguf, homeVariables } from '../library/stores.js';
import { serveForTest } from '../operations/support.js';
import { withMcpFile } from '../support/hosted-tools.js';
import { startMcpServer } from '../support/mcp-server.mjs';
import { lines, pdf } from '../support/pdf.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { spilledFacts, spilledTraffic } from '../support/server/spilled.js';
import { tinyModel, writeFiles } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import {
  ask,
  atEachSize,
  button,
  draft,
  faults,
  idle,
  lastRequest,
  open,
  page,
  press,
  ready,
  shown,
  type,
} from './browser.js';

const scratch = scratchFolders();
const call = (name: string, values: object) => `<tool_call>${JSON.stringify({ name, arguments: values })}</tool_call>`;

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

const attach = (name: string, buffer: Buffer, mimeType = 'text/plain') =>
  page.locator('#files').setInputFiles({ name, mimeType, buffer });

atEachSize('the web page', ({ isPhone }) => {
  it('shows the hits, misses and bytes of a spilled model', async () => {
    const server = await serveScripted([], spilledFacts);
    onTestFinished(server.stop);
    server.worker.stats = { traffic: spilledTraffic };
    await open(server);
    await shown('#spill:not([hidden]) p').toEqual([
      '75% of experts found on the GPU',
      'Main memory: 15.0 GiB. GPU: 7.0 GiB + 3.0 GiB.',
      '900 hits, 300 misses. The GPU fetched 5.0 GiB, and the CPU multiplied 2.0 GiB.',
    ]);
  });

  it('offers the models of a library, and shows that one loads', async () => {
    const home = writeFiles(scratch(), { 'a.gguf': gguf(1), 'b.gguf': gguf(2) });
    // The worker starts only once the test has seen the page wait for it.
    const wait = `if (process.argv.includes('worker')) while (!fs.existsSync(${JSON.stringify(join(home, 'go'))})) await sleep(50);`;
    writeFileSync(
      join(home, 'wait.mjs'),
      `import fs from 'node:fs'; import { setTimeout as sleep } from 'node:timers/promises'; ${wait}`,
    );
    const variables = { ...homeVariables(home), NODE_OPTIONS: `--import ${join(home, 'wait.mjs')}` };
    const server = await serveForTest(['--models-dir', home, '--threads', '1'], variables);
    await open(server);
    await keepRepliesShort();
    await shown('#models option').toEqual(['a', 'b']);
    await shown('#outage').toEqual(['']);
    await page.getByLabel('Model', { exact: true }).selectOption('b');
    await type('Hi');
    await shown('#loading, .progress').toEqual(['Loading…', 'Loading b…']);
    writeFileSync(join(home, 'go'), '');
    await idle();
    await eventually(() => expect(server.log('llm_turn_stats')).toMatchObject([{ model: 'b' }]));
    await shown('#models option').toEqual(['a', 'b · loaded']);
    await shown('#loading, .footer').toEqual(['', expect.stringMatching(/ · b$/)]);
  });

  describe('with scripted replies', () => {
    let server: ScriptedServer;
    let mcp: Awaited<ReturnType<typeof startMcpServer>>;
    beforeAll(async () => {
      mcp = await startMcpServer();
      const common = { protocol: 'streamable', url: `${mcp.origin}/mcp` };
      const studio = { name: 'studio', ...common, builtin_type: 'image_generation', builtin_tool_name: 'render' };
      server = await withMcpFile({ servers: [{ name: 'kit', ...common }, studio] }, (flags) =>
        serveScripted([...flags, '--max-file-bytes', '8KiB']),
      );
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
      await shown('.reply > .parts > .prose').toEqual(['The Nile.']);
      await page.locator('.reasoning summary').press('Enter');
      await shown('.reasoning .prose').toEqual(['Rivers, then.']);
      await ask('How long?');
      expect(server.worker.addedBy()).toContain('How long?');

      await press('New chat');
      await shown('#log > *').toEqual([]);
      await ask('Again');
      expect(server.worker.prompt).not.toContain('river');
    });

    it('keeps markup as text, from the user, the model and a tool', async () => {
      const markup = '<img src=x onerror=alert(1)><script>alert(2)</script>';
      await page.getByLabel('kit').check();
      server.worker.say(
        `<think>${markup}</think>${call('echo', { text: `${markup}\u202e` })}`,
        `${markup} ![a](/b.png) [c](javascript:alert(3))\n\`\`\`<b>html\n${markup}\n\`\`\``,
      );
      await ask(markup);
      await shown('.bubble').toEqual([markup]);
      expect(await page.locator('.reasoning p').textContent()).toBe(markup);
      await shown('.call summary').toEqual(['kit: echo · done']);
      await shown('.call pre').toEqual([`{"text":"${markup}\\u202e"}`, `Echo: ${markup}\\u202e`]);
      await shown('.parts > .prose > p').toEqual([`${markup} Image: a [c](javascript:alert(3))`]);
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
      await shown('.reply > .parts > .prose').toEqual(['Once upon a']);
      await shown('#running li').toEqual([expect.stringMatching(/Running.*Has written 11 tokens/s)]);
      await page.keyboard.press('Escape');
      await shown('.notice').toEqual(['Stopped.']);
      await eventually(() => expect(server.worker.journal).toContain('cancel'));
      await ask('Go on');
      expect(server.worker.prompt).toMatch(/A story.*Once upon a.*Go on/s);
    });

    it('neither cancels on a double click on Send, nor sends the draft on one on Stop', async () => {
      server.worker.say({ text: 'Once', hold: true });
      const doubleClick = async (name: string) => {
        const { x, y, width, height } = await button(name).boundingBox();
        const at = [x + width / 2, y + height / 2] as const;
        if (!isPhone) return page.mouse.dblclick(...at, { delay: 40 });
        await Promise.all([page.touchscreen.tap(...at), page.touchscreen.tap(...at)]);
      };
      await page.locator('#message').fill('A story');
      await doubleClick('Send');
      await shown('.reply .prose').toEqual(['Once']);
      await page.locator('#message').fill('Not yet');
      await page.waitForTimeout(600);
      expect(server.worker.journal).toEqual(['generate']);
      await doubleClick('Stop');
      await shown('.notice').toEqual(['Stopped.']);
      await eventually(() => expect(server.worker.journal).toContain('closing'));
      expect([await draft(), server.worker.requests.length]).toEqual(['Not yet', 1]);
    });

    it('retries a reply and edits a message, and keeps each version', async () => {
      server.worker.say('One.', 'Two.', 'Two again.', 'Three.');
      await ask('First');
      await ask('Second');
      const { prompt } = server.worker;
      await button('Retry').last().click();
      await shown('.reply .prose').toEqual(['One.', 'Two again.']);
      await idle();
      expect(server.worker.prompt).toBe(prompt);
      await button('Edit').last().click();
      await page.getByLabel('Your edit').fill('Third');
      await press('Save and send');
      await shown('.bubble, .prose').toEqual(['First', 'One.', 'Third', 'Three.']);
      await idle();
      expect(server.worker.prompt).toBe(prompt.replace('Second', 'Third'));
      await page.reload();
      await press('Previous version');
      await shown('.bubble, .prose').toEqual(['First', 'One.', 'Second', 'Two again.']);
      await button('Previous version').last().click();
      await shown('.bubble, .prose').toEqual(['First', 'One.', 'Second', 'Two.']);
    });

    it('sends the system prompt and the sampling settings, which last and pass to new chats', async () => {
      await press('Settings');
      await page.getByLabel('System prompt').fill('Speak like a sailor.');
      await page.getByLabel('Temperature').fill('3');
      await press('Save');
      expect(await page.locator('#settings').isVisible()).toBe(true);
      await page.getByLabel('Temperature').fill('0.25');
      await page.getByLabel('Top K').fill('7');
      await page.getByLabel('Reasoning').selectOption('Off');
      await press('Save');
      await ask('Hello');
      await press('New chat');
      await page.reload();
      await ask('Again');
      expect(server.worker.prompt).toContain('Speak like a sailor.');
      expect(server.worker.last.sampling).toMatchObject({ temperature: 0.25, topK: 7 });
      expect(lastRequest).toMatchObject({ reasoning: { effort: 'none' } });
      for (const name of ['Settings', 'Use the defaults', 'Save']) await press(name);
      await ask('Plain');
      expect(server.worker.prompt).not.toContain('sailor');
    });

    it('shows the progress of a prefill', async () => {
      server.worker.say({ hold: true });
      await type('A long text');
      await shown('.progress').toEqual([expect.stringMatching(/^Reading the prompt: \d+ of \d+ tokens · 2 reused/)]);
      await page.keyboard.press('Escape');
      await expect.poll(draft).toBe('A long text');
    });

    it('attaches text files and PDFs, and names the one that is refused', async () => {
      await attach('notes.txt', Buffer.from('\ufeffSøndag', 'utf16le'));
      await attach('paper.pdf', pdf([lines('The tide is high')]), 'application/pdf');
      for (const [name, bytes, problem] of [
        ['a.bin', Buffer.from([1, 0, 2]), 'a.bin cannot be used: it is neither text nor a PDF.'],
        ['big.txt', Buffer.alloc(9000, 'x'), 'big.txt is too large. The server takes up to 8 KiB.'],
        ['cut.pdf', Buffer.from('%PDF-1.7 and no more'), 'cut.pdf cannot be opened. It may be damaged or locked.'],
      ] as const) {
        await attach(name, bytes);
        await type('Read');
        await shown('#problem').toEqual([problem]);
        await press(`Remove ${name}`);
      }
      await ask('Read');
      expect(server.worker.prompt).toMatch(/"notes.txt">\nSøndag.*"paper.pdf">\nThe tide is high.*Read/s);
      await shown('.bubble li').toEqual(['notes.txt', 'paper.pdf']);
    });

    it('gives a refused message back with the reason, and tells of a failure in a reply', async () => {
      const long = 'x'.repeat(5000);
      await type(long);
      await shown('#problem').toEqual([expect.stringMatching(/^This is more than the model can read at once/)]);
      expect([await draft(), await page.locator('#log > *').count()]).toEqual([long, 0]);
      server.worker.say({ text: 'Half', finish: 'FAILED' });
      await ask('Short');
      await shown('.reply .problem').toEqual([expect.stringMatching(/^The model stopped because of a fault/)]);
      expect(await page.locator('.reply .problem').getAttribute('title')).toContain('the script says so');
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

    it('lets Enter start a line only on a touch screen', async () => {
      await page.locator('#message').fill('One');
      await page.keyboard.press('Enter');
      await expect.poll(draft).toBe(isPhone ? 'One\n' : '');
      await shown('.bubble').toEqual(isPhone ? [] : ['One']);
    });

    it('never scrolls sideways', async () => {
      const wide = 'w'.repeat(200);
      server.worker.say(`${wide}\n\n|${wide}|\n|-|\n\n- a\n  \`\`\`\n  ${wide}\n  \`\`\``);
      await ask(wide);
      const excess = await page
        .locator('html, #scroller')
        .evaluateAll((all) => all.map((one) => one.scrollWidth - one.clientWidth));
      expect(excess).toEqual([0, 0]);
    });
  });

  it('asks for the key, and remembers it', async () => {
    const server = await serveScripted(['--api-key', 'open sesame']);
    onTestFinished(() => server.stop());
    await open(server);
    const enter = async (key: string) => {
      await page.getByLabel('API key').fill(key);
      await press('Unlock');
    };
    await enter('wrong');
    await shown('#key-note').toEqual(['The server refused that key.']);
    await enter('open sesame');
    await ready();
    await page.reload();
    await ready();
    await ask('Hello');
    await shown('.reply .prose').toEqual(['ok']);
  });

  it('shows nothing as running while the server is down, and no error once it is back', async () => {
    let server = await serveScripted();
    onTestFinished(() => server.stop());
    await open(server);
    await ask('Hello');
    server.worker.say({ text: 'Once', hold: true });
    await type('A story');
    await shown('#running li').toHaveLength(1);
    await shown('#speed').toEqual([expect.stringMatching(/\d/)]);
    server.child.kill('SIGKILL');
    await server.stop();
    await shown('.reply .problem').toEqual(['The connection broke before the reply ended.']);
    await shown('#load, #speed, #running li').toEqual(['no connection', '–']);
    await type('Anyone?');
    await shown('#outage, #problem').toEqual([
      'The server does not answer. Trying again…',
      'The server does not answer.',
    ]);
    server = await serveScripted(['--port', new URL(server.url).port]);
    await shown('#outage, #load, #problem').toEqual(['', '', 'idle']);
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
      await ask('The first question, which is the longer one');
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
      const speed = Number((await page.locator('#speed').textContent()).replace(',', ''));
      expect(Math.abs(speed - turns[0].timings.decode_tokens_per_second)).toBeLessThanOrEqual(0.5);
    });

    it('sends pasted and dropped images, and refuses a damaged one', async () => {
      const file = await png(noisy(140, 84));
      await ask('Look');
      const [plain] = (await activity()).turns;
      await press('New chat');
      await bring('drop', Buffer.from('text'));
      await shown('#problem').toEqual(['file cannot be read as an image.']);
      await bring('paste', file);
      await bring('drop', file);
      await ask('Look');
      expect(await page.locator('.question img').count()).toBe(2);
      // Each is 3 by 5 cells, between two markers.
      expect((await activity()).turns[0].prompt_tokens).toBe(plain.prompt_tokens + 2 * 17);
    });

    it('makes a photo smaller and upright before it sends it', async () => {
      const photo = await asImage(noisy(400, 300))
        .resize(4000, 3000)
        .withMetadata({ orientation: 6 })
        .jpeg({ quality: 95 })
        .toBuffer();
      await page.route('**/v1/responses', (route) => route.fulfill({ body: 'data: [DONE]\n\n' }));
      await attach('photo.jpg', photo, 'image/jpeg');
      await ask('Look');
      const sent = Buffer.from(lastRequest.input[0].content[0].image_url.split(',')[1], 'base64');
      expect(await sharp(sent).metadata()).toMatchObject({ format: 'jpeg', width: 1536, height: 2048 });
      expect(sent.length).toBeLessThan(photo.length / 2);
    });
  });
});
