/** What can be checked of the web page without a browser. */
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { explain } from '../../web/explain.js';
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
      expect(link).toMatch(/^page\/(vendor\/)?[\w.-]+$/);
      const response = await fetch(`${server.url}/${link}`);
      expect([link, response.status]).toEqual([link, 200]);
      for (const [, name] of (await response.text()).matchAll(/^import .* from '([^']+)'/gm))
        links.add(name.replace('./', 'page/'));
    }
    for (const name of ['markdown-it', 'highlight', 'idb']) expect(links).toContain(`page/vendor/${name}.js`);
  });

  it.each([
    'main.ts',
    'tsconfig.json',
    'missing.js',
    '..%2Fsrc%2Fpaths.js',
    'a.constructor',
    'vendor/hono.js',
    'vendor/constructor',
  ])('do not include %s', async (name) => {
    expect((await fetch(`${server.url}/page/${name}`)).status).toBe(404);
  });
});

it.each([
  [
    'invalid_image',
    'it cannot be decoded (vipspng: libpng read error)',
    'b.png cannot be opened. It may be damaged or locked.',
  ],
  [
    'invalid_image',
    'its 30000000 bytes are over the 20971520-byte limit (--max-image-bytes)',
    'b.png is too large. The server takes up to 20 MiB.',
  ],
  [
    'invalid_image',
    'this model has no vision',
    'This model does not read images. Remove b.png, or choose another model.',
  ],
  [
    'invalid_image',
    'the request has 3, over the limit of 2 (--max-images)',
    'b.png cannot be used: the request has 3, over the limit of 2.',
  ],
])('rewords the refusal %s: %s', (code, cause, expected) => {
  const param = 'input[4].content[1]';
  expect(explain({ code, param, message: `The image at ${param} is refused: ${cause}.` }, ['a.png', 'b.png'])).toBe(
    expected,
  );
});

it.each([
  [
    'worker_unavailable',
    '14 UNAVAILABLE: Connection dropped',
    'The model is not running right now. Try again in a moment.',
  ],
  [
    'model_load_failed',
    'The model "a" cannot be loaded: 14 UNAVAILABLE: no memory',
    'The model "a" cannot be loaded: no memory',
  ],
  ['invalid_value', 'The template refuses input[2].content[0].', 'The template refuses a message.'],
])('rewords the error %s', (code, message, expected) => {
  expect(explain({ code, message })).toBe(expected);
});
