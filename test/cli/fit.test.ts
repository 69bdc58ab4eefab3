import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startMockHub } from '../checkpoint/mock-hub.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { homeVariables } from '../library/stores.js';
import { launch, serve } from '../support/server/serve.js';
import { tinyGemmaFolder, tinyGemmaGgufs, tinyGemmas } from '../support/tiny-gemma/index.js';
import { tinyModel } from '../support/tiny-model.js';
import { tinyVisionGgufs } from '../support/tiny-vision.js';
import { wideGguf } from '../support/wide-gguf.js';

const scratch = scratchFolders();
const GiB = 2 ** 30;
/** Each case starts several processes, so the quick tests leave out those that are nearly alike. */
const ifFull = <Case>(...cases: Case[]) => (process.env.REKINDLE_FULL ? cases : []);

async function fitJson(args: string[], env = {}) {
  const { status, stdout, stderr } = await launch(['fit', ...args, '--json'], env).exited;
  expect([status, stderr]).toEqual([0, []]);
  return JSON.parse(stdout.join('\n'));
}

describe('on the CPU', () => {
  test('it plans what serve loads, with the settings file, a draft and a tower', async () => {
    const files = tinyVisionGgufs('smolvlm');
    const path = Object.keys(files).find((name) => !name.includes('mmproj'));
    const settings = { '*': { 'kv-type': 'q8_0' }, eye: { path, 'kv-memory': '300KiB', 'draft-path': path } };
    const home = scratch({ ...files, 'models.json': settings });
    const args = ['eye', '--models', join(home, 'models.json'), '--device', 'cpu', '--threads', '1'];
    const plan = await fitJson(args, homeVariables(home));
    const server = await serve(args, homeVariables(home));
    onTestFinished(server.stop);
    const served = await (await fetch(`${server.url}/v1/activity`)).json();
    expect(plan).toMatchObject({
      ...{ fits: 'whole', gpu_bytes: [], kv_type: 'q8_0', vision: expect.stringContaining('mmproj') },
      ...{ context: served.max_context, kv_bytes: served.kv_bytes, drafts: served.drafts, device: served.device },
    });
    expect(plan.drafts).toContain('draft model');
    expect(plan.context).toBeLessThan(plan.trained_context);
    expect(plan.host_bytes / served.weight_bytes).toBeCloseTo(1, 0);
    expect(served.placement).toBeNull();
  });

  test('a model that does not fit is refused in one line', async () => {
    const { status, stdout, stderr } = await launch(['fit', tinyModel(), '--device', 'cpu', '--memory', '100KiB'])
      .exited;
    expect([status, stdout, stderr]).toEqual([1, [], [expect.stringMatching(/^rekindle: the model does not fit/)]]);
  });

  test.each([
    ['fit', '--gpu-memory=8GiB'],
    ['serve', '--no-spill'],
    ['bench', '--gpu-memory=8GiB'],
  ])('%s refuses %s', async (command, flag) => {
    const { status, stderr } = await launch([command, 'missing.gguf', flag, '--device', 'cpu']).exited;
    expect([status, stderr]).toEqual([1, [expect.stringContaining(`${flag.split('=')[0]} is for a GPU`)]]);
  });
});

describe('on the hub', () => {
  async function setUp(files: object) {
    const hub = await startMockHub(files);
    const [home, temporary] = [scratch(), scratch()];
    const env = { ...homeVariables(home), HF_ENDPOINT: hub.url, TMPDIR: temporary };
    return { hub, env, leftovers: () => [home, temporary].flatMap((folder) => readdirSync(folder)) };
  }
  const quants = () => ({
    'm-F16.gguf': wideGguf('F16'),
    'm-Q4_0.gguf': wideGguf('Q4_0'),
    'm-Q8_0.gguf': wideGguf('Q8_0'),
    'm-IQ9.gguf': Buffer.from('GGUF, but damaged'),
  });
  const machine = ['--gpu-memory', '5GiB', '--memory', '9GiB'];

  test('it says which quants fit, from their headers', async () => {
    const { hub, env, leftovers } = await setUp(quants());
    const { quants: listed, ...plan } = await fitJson(['acme/tiny', ...machine], env);
    expect(listed.map(({ model, fits }) => `${model} ${fits}`)).toEqual([
      'acme/tiny:IQ9 unusable',
      'acme/tiny:Q4_0 whole',
      'acme/tiny:Q8_0 spilled',
      'acme/tiny:F16 no',
    ]);
    const [damaged, whole, spilled, tooLarge] = listed;
    expect(plan).toMatchObject({ model: 'acme/tiny', context: 2048, host_bytes: 0, gpu_bytes: whole.gpu_bytes });
    expect(whole.gpu_bytes[0]).toBeGreaterThan(whole.file_bytes);
    expect(spilled.gpu_bytes[0]).toBeLessThanOrEqual(5 * GiB);
    expect(spilled.host_bytes).toBeGreaterThan(spilled.file_bytes - 5 * GiB);
    expect((spilled.token_gpu_bytes + spilled.token_host_bytes) / spilled.file_bytes).toBeCloseTo(1, 1);
    expect(damaged.reason).toMatch(/^m-IQ9.gguf has GGUF version/);
    expect(tooLarge.reason).toMatch(/^the model does not fit/);
    expect(hub.sentBytes).toBeLessThan(2e6);
    expect(leftovers()).toEqual([]);
  });

  test.each([['GGUF files', tinyGemmaGgufs], ...ifFull(['a folder', tinyGemmaFolder])])(
    'a Gemma in %s, whose reader looks at some weights, has the plan of its files',
    async (_, make) => {
      const files = make(tinyGemmas['Gemma 4 with shared layers']);
      const { env } = await setUp(files);
      const { model: _name, quants: _quants, ...local } = await fitJson([scratch(files), ...machine], env);
      expect(local.vision).not.toBeNull();
      expect(await fitJson(['acme/tiny', ...machine], env)).toMatchObject(local);
    },
  );

  test('it prints what lies where on two cards', async () => {
    const { env } = await setUp(quants());
    const { status, stdout } = await launch(
      ['fit', 'acme/tiny:F16', '--gpu-memory', '6GiB,4GiB', '--memory', '32GiB'],
      env,
    ).exited;
    expect(status).toBe(0);
    const rows = [
      /^GPU 0 +layers \d to 7; .* GiB \(weights .*, KV .*\)$/,
      /^GPU 1 +layers 0 to \d; /,
      /^Spilled +\d.* GiB in main memory: the dense feed-forward weights of \d layers/,
      /^Context +2048 tokens; KV budget/,
      /^Reads +.* GiB from the GPU and .* GiB from main memory for a token$/,
    ];
    expect(stdout).toEqual(expect.arrayContaining(rows.map((row) => expect.stringMatching(row))));
    expect(stdout.join()).not.toContain('QUANT');
  });

  test('the quants are listed though the default one is refused', async () => {
    const { env } = await setUp({ 'm-Q8_0.gguf': wideGguf('Q8_0'), 'small.gguf': wideGguf('Q4_0') });
    const { status, stdout, stderr } = await launch(['fit', 'acme/tiny', ...machine, '--no-spill'], env).exited;
    expect([status, stderr]).toEqual([1, [expect.stringMatching(/^rekindle: the model does not fit/)]]);
    expect(stdout).toEqual([
      expect.stringMatching(/^QUANT +FILE +FITS +CONTEXT/),
      expect.stringMatching(/^acme\/tiny:small.gguf +\S+ GiB +whole +2048 /),
      expect.stringMatching(/^acme\/tiny:Q8_0 +\S+ GiB +no$/),
    ]);
  });

  test.each([['serve', ['--port', '0']], ...ifFull(['run', ['Hello']])])(
    '%s downloads no weights of a model that fits nowhere',
    async (command, args) => {
      const { hub, env } = await setUp({ 'm.gguf': wideGguf('F32', { layers: 24, width: 65_536, ffnWidth: 131_072 }) });
      const run = launch([command, 'acme/tiny', ...args], env);
      run.child.stdin.end();
      const { status, stderr } = await run.exited;
      expect([status, stderr]).toEqual([
        1,
        [expect.stringMatching(/the model does not fit.*No weights were downloaded/)],
      ]);
      expect(hub.sentBytes).toBeLessThan(2e6);
      expect(readdirSync(env.TMPDIR)).toEqual([]);
    },
  );

  test('serve downloads a model that fits', async () => {
    const { hub, env } = await setUp({ 'm.gguf': wideGguf('Q4_0', { layers: 2, width: 1024, ffnWidth: 4096 }) });
    hub.fault = (_, response) => {
      const { url, range } = hub.requests.at(-1);
      return url.endsWith('.gguf') && !range && Boolean(response.writeHead(404).end('the whole file'));
    };
    const { stderr } = await launch(['serve', 'acme/tiny', '--port', '0'], env).exited;
    expect(stderr.at(-1)).toMatch(/m.gguf did not download.*the whole file/);
    expect(hub.downloads()).toHaveLength(3);
  });
});
