import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { launch } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { startMockHub } from './mock-hub.js';
import { scratchFolders } from './scratch.js';

const scratch = scratchFolders();

test('rekindle pull rides out a 429 for the listing, and an outage of 20 s inside a file', async () => {
  const model = readFileSync(tinyModel({ format: 'gguf' }));
  const hub = await startMockHub({ 'tiny.gguf': model });
  let isDown = false;
  hub.fault = (_path, response) => {
    if (hub.requests.length === 1) return Boolean(response.writeHead(429, { 'retry-after': '2' }).end());
    return isDown && Boolean(response.destroy());
  };
  hub.intercept = (_path, bytes, response) => {
    hub.intercept = undefined;
    isDown = true;
    setTimeout(() => {
      isDown = false;
    }, 20_000);
    response.write(bytes.subarray(0, 300_000), () => response.destroy());
    return true;
  };
  const env = { HF_ENDPOINT: hub.url, REKINDLE_CACHE: scratch(), HF_HOME: scratch(), no_proxy: '*' };
  const { status, stdout, stderr } = await launch(['pull', 'acme/tiny'], env).exited;
  expect([status, stderr[0]]).toEqual([0, 'the hub answered 429; trying again in 2 s']);
  expect(stderr.at(-1)).toContain('out of reach');
  expect(readFileSync(stdout[0]).equals(model)).toBe(true);
});
