/** What can be checked of the web page without a browser. */
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { blocksOf } from '../../web/prose.js';
import { type ScriptedServer, serveScripted } from '../support/server/scripted-worker.js';

describe('the files of the page', () => {
  let server: ScriptedServer;
  beforeAll(async () => {
    server = await serveScripted(['--api-key', 'secret']);
  });
  afterAll(() => server?.stop());

  it('need no key, all lie on the server, and have the strict policy', async () => {
    const page = await fetch(server.url);
    expect(page.headers.get('content-security-policy')).toMatch(/^default-src 'none'.*trusted-types 'none'/);
    expect(page.headers.get('content-security-policy')).not.toMatch(/unsafe|\*|https?:/);
    const links = new Set([...(await page.text()).matchAll(/(?:href|src)="([^"]+)"/g)].map(([, link]) => link));
    expect(links).toContain('page/main.js');
    for (const link of links) {
      expect(link).toMatch(/^page\/[\w.-]+$/);
      const response = await fetch(`${server.url}/${link}`);
      expect([link, response.status]).toEqual([link, 200]);
      for (const [, name] of (await response.text()).matchAll(/ from '([^']+)'/g))
        links.add(name.replace('./', 'page/'));
    }
    expect(links).toContain('page/prose.js');
  });

  it.each(['main.ts', 'tsconfig.json', 'missing.js', '..%2Fsrc%2Fpaths.js', 'a.constructor'])(
    'do not include %s',
    async (name) => {
      expect((await fetch(`${server.url}/page/${name}`)).status).toBe(404);
    },
  );
});

it.each([
  [
    'a\n\n```js\nb\n```\nc',
    [
      [undefined, 'a'],
      ['js', 'b'],
      [undefined, 'c'],
    ],
  ],
  ['```\n  still\n\n  open', [['', '  still\n\n  open']]],
  ['````md\n```\nx\n```\n````', [['md', '```\nx\n```']]],
  ['```sh\r\nls\r\n```\r\n', [['sh', 'ls']]],
  ['```inline``` and **so**', [[undefined, '```inline``` and **so**']]],
])('sets fenced code apart in %j', (text, blocks) => {
  expect(blocksOf(text).map((block) => [block.language, block.text])).toEqual(blocks);
});
