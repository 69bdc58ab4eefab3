/** A tiny model of each family on the CUDA back end. `npm run test:cuda` runs these. */
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { expertCases, formatsOf, networkCases, randomTokens, tinyProbe, typeCases } from '../numerics/cases.js';
import { errorAgainst, type Run, read, tolerances, withEngine } from '../numerics/engine.js';
import { withUnlikeHeadSizes } from '../numerics/unlike-layers.js';
import { launch, type Server, serve } from '../support/server/serve.js';
import { type TinyOptions, tinyModel } from '../support/tiny-model.js';
import { cudaAddon } from './addons.js';

/** Each start takes the emulator several seconds, so the quick tests have only the networks that differ most. */
const isFull = Boolean(process.env.REKINDLE_FULL);

const families: Record<string, TinyOptions> = {
  'qwen3 in Q4_K with a window': { format: 'gguf', type: 'Q4_K', width: 256, headSize: 128, window: 37 },
  'qwen3.5, quantised at load': { family: 'qwen3_5' },
  ...(isFull && {
    'llama, quantised at load': { family: 'llama' },
    'qwen2 in BF16': { family: 'qwen2', format: 'gguf' },
    'muse glimmer, quantised at load': { family: 'muse_glimmer' },
    'gpt-oss in BF16': { ...expertCases['gpt-oss'], format: 'gguf', experts: 3 },
  }),
};

/** What f16 inputs to attention and to float weights may add to the error. */
const HALF_PRECISION = 0.005;

const rmsDistance = (a: number[], b: number[]) =>
  Math.hypot(...a.map((value, index) => value - b[index])) / Math.sqrt(a.length);

async function served<T>(args: string[], use: (server: Server) => Promise<T>) {
  const server = await serve(['--threads', '1', '--kv-memory', '32MiB', ...args]);
  return use(server).finally(() => server.stop());
}

const complete = async (server: Server, prompt: number[], settings: object) =>
  server.client.completions.create({ model: (await server.client.models.list()).data[0].id, prompt, ...settings });

describe.skipIf(!cudaAddon)('with CUDA', () => {
  beforeAll(() => {
    vi.stubEnv('REKINDLE_ADDON', cudaAddon);
  });
  afterAll(() => {
    vi.unstubAllEnvs();
  });

  test('doctor reports the card, the driver and the check', async () => {
    const { status, stdout } = await launch(['doctor']).exited;
    expect(status).toBe(0);
    expect(stdout.join('\n')).toMatch(
      /^Device: cuda: .*driver for CUDA \d+\.\d+\)\nMemory: .*\nCheck: +\d\d+ cases agree/,
    );
  });

  test('layers of unlike head sizes agree with the CPU', async () => {
    const [actual, expected] = ['cuda', 'cpu'].map(
      (device) => () => read(withUnlikeHeadSizes(), tinyProbe, { device }),
    );
    expect(errorAgainst('unlike', await actual(), await expected())).toBeLessThan(tolerances.float);
  });

  // The op cases reach all that the other networks have.
  const chosen = isFull
    ? /^(muse glimmer$|smollm3|granite 4|ministral|qwen3\.5|gpt-oss|.*-(moe|next))/
    : /^(muse glimmer$|ministral|gpt-oss in|qwen3\.5-moe)/;
  const cases = Object.entries({ ...networkCases, ...expertCases }).filter(([name]) => chosen.test(name));
  const formats = (options: TinyOptions) => formatsOf(options).slice(isFull ? 0 : -1);
  test.each(cases.flatMap(([name, options]) => formats(options).map((format) => [name, format, options])))(
    '%s as a %s agrees with transformers',
    async (name, format, options) => {
      const checkpoint = openCheckpoint(
        tinyModel({ ...options, format }),
        format === 'gguf' ? {} : { quantize: 'none' },
      );
      const error = errorAgainst(name, await read(checkpoint, tinyProbe, { device: 'cuda' }));
      expect(error).toBeLessThan(options.expertType ? tolerances.roundedWeights : tolerances.float);
    },
  );

  test.each(isFull ? ['Q2_K', 'Q3_K', 'IQ3_S', 'IQ2_XS', 'IQ1_M', 'NVFP4'] : ['IQ2_XS'])(
    '%s agrees with transformers',
    async (type) => {
      const reading = await read(openCheckpoint(tinyModel(typeCases[type])), tinyProbe, { device: 'cuda' });
      expect(errorAgainst(type, reading)).toBeLessThan(tolerances.roundedInputs);
    },
  );

  describe.each(Object.entries(families))('%s', (_, options) => {
    const prompts = [70, 9, 1].map((length) => randomTokens(`prompt ${length}`, length));

    test("the server gives the CPU's log-probabilities, and the same reply cold and warm", async () => {
      const on = (device: string) => ['--model-path', tinyModel(options), '--device', device];
      const score = async (server: Server) => {
        const { choices } = await complete(server, prompts[0], { echo: true, max_tokens: 0, logprobs: 0 });
        return choices[0].logprobs.token_logprobs.slice(1);
      };
      const scoreOnCpu = (kernels: string) => {
        vi.stubEnv('REKINDLE_CPU', kernels);
        return served(on('cpu'), score);
      };
      // The least difference sends inputs to other 8-bit steps, so no two devices round alike. Each is therefore held
      // to unrounded arithmetic, and the GPU may stray about as far as the CPU. A window off by one fails this.
      const exact = await scoreOnCpu('portable');
      const rounding = rmsDistance(await scoreOnCpu('portable-rounded'), exact);
      await served(on('cuda'), async (server) => {
        const settings = { max_tokens: 6, temperature: 0.9, top_p: 0.9, seed: 3, logprobs: 3 };
        const cold = await complete(server, prompts[0], settings);
        const warm = await complete(server, prompts[0], settings);
        expect([cold, warm].map(({ usage }) => usage.prompt_tokens_details.cached_tokens)).toEqual([0, 69]);
        expect(warm.choices).toEqual(cold.choices);

        const actual = await score(server);
        expect(actual).toHaveLength(69);
        expect(rmsDistance(actual, exact)).toBeLessThan(1.3 * rounding + HALF_PRECISION);
      });
    });

    test('logits have the same bits cold, warm and batched, with graphs and without', async () => {
      const checkpoint = openCheckpoint(tinyModel(options));
      const reply = { maxTokens: 5 };
      const bitsOf = ({ tokens }: Run) =>
        tokens.map(({ logits }) => Buffer.from(logits.slice().buffer).toString('hex'));
      const results = [];
      for (const settings of [{ cudaGraph: true }, { cudaGraph: false, chunkTokens: 33 }]) {
        await withEngine(checkpoint, { device: 'cuda', ...settings }, async (generate) => {
          const alone = async () => {
            const runs = [];
            for (const prompt of prompts) runs.push(await generate(prompt, reply));
            return runs;
          };
          const batched = () => Promise.all(prompts.map((prompt) => generate(prompt, reply)));
          const [cold, warm] = settings.cudaGraph ? [await alone(), await batched()] : [await batched(), await alone()];
          expect([cold[0].cachedTokens, warm[0].cachedTokens]).toEqual([0, 69]);
          results.push(cold.map(bitsOf), warm.map(bitsOf));
        });
      }
      expect(results[0].map((bits) => bits.length)).toEqual([5, 5, 5]);
      for (const result of results) expect(result).toEqual(results[0]);
    });
  });
});
