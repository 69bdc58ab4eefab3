/** Whatever drafts, the replies are those of a server that makes none. */
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { scratchFolders } from '../checkpoint/scratch.js';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { type TinyDraftOptions, tinyDraftFiles } from '../support/tiny-draft.js';
import { tinyModel } from '../support/tiny-model.js';

const model = tinyModel();
const start = (...flags: string[]) => serve([model, '--device', 'cpu', '--threads', '1', ...flags]);

const scratch = scratchFolders();
const draftFlags = (options: TinyDraftOptions) => ['--draft-path', scratch(tinyDraftFiles(options))];
const dflash = draftFlags({ window: 20 });
const drafters: Record<string, string[]> = {
  'suffix drafts under the controller': [],
  'suffix drafts of a fixed length': ['--draft-length', '5'],
  'drafts of a model of another family': ['--draft-path', tinyModel({ family: 'qwen2' }), '--draft-length', '3'],
  'DFlash drafts under the controller': dflash,
  'sampled DFlash drafts': [...dflash, '--no-dflash-draft-argmax', '--dflash-block-length', '5', '--draft-length', '9'],
  ...(process.env.REKINDLE_FULL && {
    'DFlash2 drafts': [...draftFlags({ design: 'dflash2', window: 20 }), '--draft-length', '7'],
    'DSpark drafts': [...draftFlags({ design: 'dspark', layout: 'deepspec' }), '--draft-length', '8'],
    'DSpark drafts under the controller': draftFlags({ design: 'dspark', layout: 'deepspec' }),
  }),
};

const schema = {
  type: 'object',
  properties: { rooms: { type: 'array', items: { enum: ['Attic', 'Garden'] }, minItems: 9, maxItems: 9 } },
  required: ['rooms'],
  additionalProperties: false,
};
const common = { messages: [user('la la la, la la la')], max_tokens: 90, logprobs: true, top_logprobs: 2, seed: 5 };
const requests = [
  { temperature: 0, ignore_eos: true },
  { temperature: 0.3, top_k: 3, ignore_eos: true, n: 3 },
  { temperature: 0, frequency_penalty: 0.05, presence_penalty: 0.1, repetition_penalty: 1.05, ignore_eos: true },
  { temperature: 1, response_format: { type: 'json_schema', json_schema: { name: 'rooms', schema } } },
  {
    temperature: 0,
    response_format: { type: 'json_schema', json_schema: { name: 'rooms', schema } },
    stop: 'n"]',
  },
].map((request) => ({ ...common, ...request }));

let expected: unknown[];
beforeAll(async () => {
  const plain = await start('--no-speculate');
  const replies = await Promise.all(requests.map((request) => plain.chat(request)));
  await plain.stop();
  expect(replies.map(({ timings }) => timings.drafted_tokens)).toEqual(requests.map(() => 0));
  expected = replies.map(({ choices }) => choices);
});

describe.each(Object.entries(drafters))('%s', (_name, flags) => {
  let server: Server;
  beforeAll(async () => {
    server = await start(...flags);
  });
  afterAll(() => server.stop());

  it('change no token and no log-probability, alone or in a batch', async () => {
    const alone = [];
    for (const request of requests) alone.push(await server.chat(request));
    expect(alone.map(({ choices }) => choices)).toEqual(expected);
    const together = await Promise.all(requests.map((request) => server.chat(request)));
    expect(together.map(({ choices }) => choices)).toEqual(expected);
    // What the controller chooses depends on the clock.
    if (!flags.includes('--draft-length')) return;
    for (const { timings } of alone) expect(timings.drafted_tokens).toBeGreaterThan(0);
    expect(alone.some(({ timings }) => timings.accepted_tokens < timings.drafted_tokens)).toBe(true);
  });

  it('can be turned off for one request', async () => {
    const { choices, timings } = await server.chat({ ...requests[0], speculate: false });
    expect(choices).toEqual(expected[0]);
    expect(timings).toMatchObject({ drafted_tokens: 0, accepted_tokens: 0 });
  });

  it('leave the next turn as warm as plain decoding does', async () => {
    const turn = { ...requests[0], messages: [user('Warm?')], session_id: 'warm' };
    const first = await server.chat(turn);
    const { usage, timings } = await server.chat({
      ...turn,
      messages: [...turn.messages, first.choices[0].message, user('Still?')],
    });
    expect(usage.prompt_tokens_details.cached_tokens).toBe(first.usage.total_tokens - 1);
    expect(timings.reuse_reason).toBe('exact_prefix');
  });

  it('keep what a cancelled request computed, and no other page', async () => {
    const request = { prompt: 'Go on', temperature: 0, ignore_eos: true, max_tokens: 2000 };
    for await (const _chunk of await server.client.completions.create({ ...request, stream: true })) break;
    const stats = await eventually(async () => {
      const stats = await server.workerStats();
      expect(stats.running).toBe(0);
      return stats;
    });
    expect(stats.freePages + stats.cachedPages).toBe(stats.totalPages);
    const again = await server.client.completions.create({ ...request, max_tokens: 1 });
    expect(again.timings).toMatchObject({ reuse_reason: 'equal', prefill_tokens: 1 });
  });
});
