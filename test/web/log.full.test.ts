/** How the web page shows replies: Markdown, selection, scrolling and long chats. */
import { afterAll, beforeAll, expect, it } from 'vitest';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';
import { storeChat } from '../support/stored-chat.js';
import { ask, atEachSize, button, open, page, press, shown, startReply } from './browser.js';

const MARKDOWN = `# Title

Some **bold**, *slanted* and \`a<b\` text &amp; a [link](https://example.org/a), but not main.py.

3. Run:
   \`\`\`python
   if ready:
       print("go")
   \`\`\`
4. Rest
   - nested

| Name | Size |
|---|--:|
| a \\| b | 12 |

> Quoted`;

const HOSTILE = [
  '<script>alert(1)</script>',
  '<img src="/stolen" onerror="alert(2)"> <iframe src="/stolen"></iframe> <link rel="stylesheet" href="/stolen">',
  '<a href="javascript:alert(3)">a</a> <svg onload="alert(4)"> <style>@import "/stolen";</style>',
  '[b](javascript:alert(5)) [c](JaVaScRiPt&#58;alert(6)) <javascript:alert(7)> [d](data:text/html,x) [e][f]',
  '[f]: vbscript:alert(8)',
  '[g](/stolen) [h](//example.invalid/stolen) [i](blob:x) ![j](/stolen) ![k](data:image/png;base64,AAAA)',
  '![remote](https://example.invalid/stolen.png "x\\" onmouseover=\\"alert(9)")',
  '```html" onclick="alert(10)\n<script>alert(11)</script>\n```',
  '```html\n<img src="/stolen"><script>alert(12)</script>\n```',
  '```constructor\nx\n```',
].join('\n\n');

const LINES = '\n\nA line.'.repeat(40);
const scrollTop = () => page.locator('#scroller').evaluate((it) => it.scrollTop);
const gap = () => page.locator('#scroller').evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight);

atEachSize('the log', ({ isPhone }) => {
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted();
  });
  afterAll(() => server?.stop());

  it('renders Markdown, and copies code without the indent of its list', async () => {
    await open(server);
    server.worker.say(MARKDOWN);
    await ask('Show **me**');
    await shown('.bubble').toEqual(['Show **me**']);
    await shown('.prose :is(h1, strong, em, code, a)').toEqual(['Title', 'bold', 'slanted', 'a<b', 'link']);
    await shown('.prose > p').toEqual(['Some bold, slanted and a<b text & a link, but not main.py.']);
    await shown('.prose ol[start="3"] ul li, .prose blockquote').toEqual(['nested', 'Quoted']);
    await shown('.prose :is(th, td)').toEqual(['Name', 'Size', 'a | b', '12']);
    await shown('.prose .text-align-right').toEqual(['Size', '12']);
    await shown('.syntax-keyword, .syntax-string').toEqual(['if', '"go"']);
    await page.locator('.code button').click();
    await shown('.code button').toEqual(['Copied']);
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe('if ready:\n    print("go")');
  });

  it('runs and loads nothing of hostile Markdown', async () => {
    await open(server);
    const requests: string[] = [];
    page.on('request', (request) => requests.push(request.url()));
    server.worker.say(`<think>${HOSTILE}</think>${HOSTILE}`);
    await ask(HOSTILE);
    const nodes = await page
      .locator('.prose *, .bubble *')
      .evaluateAll((all) =>
        all.map((node) => ({ tag: node.localName, href: node.href, attributes: node.getAttributeNames() })),
      );
    const distinct = (values: string[]) => [...new Set(values)].sort().join(' ');
    expect(distinct(nodes.map(({ tag }) => tag))).toBe('a button figcaption figure p pre span');
    expect(distinct(nodes.flatMap(({ attributes }) => attributes))).toBe('class dir href rel target title type');
    expect(distinct(nodes.flatMap(({ href }) => href ?? []))).toBe('https://example.invalid/stolen.png');
    await shown('.parts > .prose').toEqual([expect.stringContaining('<script>alert(1)</script>')]);
    expect(requests.filter((url) => !/\/(v1\/activity|v1\/responses|page\/icon.svg)$/.test(url))).toEqual([]);
  });

  it('builds the same nodes from any split of a stream as from the whole text', async () => {
    await open(server);
    const differences = await page.evaluate(`(async (text) => {
      const { Markdown } = await import('./page/markdown.js');
      const differences = [];
      for (const step of [1, 7, 31]) {
        const grown = new Markdown();
        for (let end = step; end < text.length + step; end += step) {
          const whole = new Markdown();
          for (const one of [grown, whole]) one.set(text.slice(0, end));
          if (!grown.node.isEqualNode(whole.node)) differences.push([step, end]);
        }
      }
      return differences;
    })(${JSON.stringify(`[late][x]\n\n${MARKDOWN}\n\nUnderlined\n---\n\n[x]: https://example.org/x`)})`);
    expect(differences).toEqual([]);
  });

  it('keeps a selection in the very paragraph or code that grows', async () => {
    await open(server);
    const reply = await startReply();
    for (const [start, selector, more] of [
      ['Chosen words **and', '.prose p', ' more**'],
      ['\n\n```js\nChosen = 1; //', '.prose pre', '\nlet b = 2; //'],
    ]) {
      await reply.write(start);
      await page.locator(selector).evaluate((node) => {
        const text = document.createTreeWalker(node, NodeFilter.SHOW_TEXT).nextNode();
        getSelection().setBaseAndExtent(text, 0, text, 6);
      });
      await reply.write(more);
      expect(await page.evaluate(() => String(getSelection()))).toBe('Chosen');
    }
    await reply.end();
    expect(await page.evaluate(() => String(getSelection()))).toBe('Chosen');
  });

  it('follows a reply, but leaves a reader who has scrolled up by a small step', async () => {
    await open(server);
    const reply = await startReply();
    await reply.write(LINES);
    await page.locator('#message').fill('A\ndraft\nof\nlines');
    await page.keyboard.type('!');
    await reply.write(LINES);
    expect(await gap()).toBeLessThan(2);
    if (isPhone) await page.locator('#scroller').evaluate((it) => it.scrollBy(0, -10));
    else {
      await page.locator('#scroller').hover();
      await page.mouse.wheel(0, -10);
    }
    await expect.poll(gap).toBeGreaterThan(9);
    const top = await scrollTop();
    await reply.write(LINES);
    expect(await scrollTop()).toBe(top);
    await press('Go to the end');
    await reply.write(LINES);
    expect(await gap()).toBeLessThan(2);
  });

  it('has a way back from Live, and follows the reply afterwards', async () => {
    await open(server);
    if (!isPhone) await page.setViewportSize({ width: 700, height: 720 });
    const reply = await startReply();
    const visible = () => Promise.all(['#live', '#chat'].map((id) => page.locator(id).isVisible()));
    for (const goBack of [() => press('Back to chat'), () => page.goBack()]) {
      await button('Live').press('Enter');
      await expect.poll(visible).toEqual([true, false]);
      await reply.write(LINES);
      await goBack();
      await expect.poll(visible).toEqual([false, true]);
      await reply.write(LINES);
      expect(await gap()).toBeLessThan(2);
    }
  });

  it('calls a turn warm only if most of it was reused', async () => {
    await open(server);
    for (const cached of [4, 450]) {
      const reply = await startReply();
      await reply.end({ reuse_reason: 'restored', cached_tokens: cached, prefill_tokens: 460 - cached });
    }
    await shown('.footer').toEqual(['Mostly cold · reused 4 of 460 tokens', 'Restored · reused 450 of 460 tokens']);
    await shown('.footer .warm').toEqual(['Restored']);
  });

  it('opens 500 stored messages at their end, and touches none of them while a reply streams', async () => {
    await open(server, { path: '/page/base.css' });
    await storeChat(page, 500);
    await page.goto(`${server.url}/#long`);
    await shown('.bubble').toEqual(Array.from({ length: 250 }, (_, at) => `Question ${at}`));
    expect(await gap()).toBeLessThan(2);
    await page.locator('#log').evaluate((log) => {
      const earlier = [...log.children];
      window.touched = { earlier: 0, new: 0 };
      new MutationObserver((changes) => {
        for (const { target, removedNodes } of changes) {
          const isEarlier = earlier.some((node) => node.contains(target) || [...removedNodes].includes(node));
          window.touched[isEarlier ? 'earlier' : 'new']++;
        }
      }).observe(log, { subtree: true, childList: true, attributes: true, characterData: true });
    });
    const reply = await startReply();
    for (const piece of ['# One', '\n\nTwo', ' three']) await reply.write(piece);
    await reply.end();
    const touched = await page.evaluate(() => window.touched);
    expect(touched.earlier).toBe(0);
    expect(touched.new).toBeGreaterThan(3);
    expect(await page.locator('#log > *').count()).toBe(502);
  });
});
