/** Conversations far longer than a sliding window, through the whole server. */
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { eventually, type Server, serve, user } from '../support/server/serve.js';
import { tinyModel, tinyTokens } from '../support/tiny-model.js';

const lettersOnly = Object.fromEntries([...'vwxyz'].map((letter) => [tinyTokens.indexOf(letter), 100]));
const prose = { max_tokens: 40, logit_bias: lettersOnly, temperature: 2, seed: 1, logprobs: true };

describe.each(['muse_glimmer', 'gpt_oss'])('%s', (family) => {
  let warm: Server;
  let cold: Server;
  beforeAll(async () => {
    const flags = [tinyModel({ family, context: 8192 }), '--threads', '1'];
    [warm, cold] = await Promise.all([
      serve([...flags, '--draft-length', '3']),
      serve([...flags, '--no-speculate', '--no-warm-resume']),
    ]);
  });
  afterAll(() => Promise.all([warm.stop(), cold.stop()]));

  /** Every reply must be that of a server that keeps nothing and guesses nothing. */
  async function ask(messages: object[]) {
    const [reply, expected] = await Promise.all(
      [warm, cold].map((server) => server.chat({ messages, session_id: 's', ...prose })),
    );
    expect(expected.timings.cached_tokens).toBe(0);
    expect(reply.choices).toEqual(expected.choices);
    return reply;
  }

  it('resumes after a turn with rejected drafts, an edit and a cancel, and falls back after an old edit', async () => {
    const messages: object[] = [{ role: 'system', content: 'Rules. '.repeat(20) }];
    let [seen, rejected] = [0, 0];
    for (let turn = 0; turn < 8; turn++) {
      messages.push(user(`Turn ${turn}. `.repeat(20)));
      const { usage, choices, timings } = await ask(messages);
      expect(usage.prompt_tokens_details.cached_tokens).toBe(seen);
      seen = usage.total_tokens - 1;
      rejected += timings.drafted_tokens - timings.accepted_tokens;
      messages.push(choices[0].message);
    }
    expect(rejected).toBeGreaterThan(0);

    const edited = await ask([...messages.slice(0, -2), user('Something else.')]);
    expect(edited.timings).toMatchObject({ reuse_reason: 'mismatch', cached_tokens: edited.timings.mismatch_position });

    messages.push(user('Go on and on.'));
    const stream = await warm.chat({ messages, session_id: 's', ...prose, max_tokens: 6000, stream: true });
    let streamed = 0;
    for await (const { choices } of stream) {
      streamed += choices[0]?.delta.content?.length ?? 0;
      if (streamed > 150) break;
    }
    await eventually(async () => expect((await warm.workerStats()).running).toBe(0));
    expect((await ask(messages)).timings.prefill_tokens).toBe(1);

    const { timings } = await ask(messages.with(3, user(`${'Turn 1. '.repeat(15)}No.`)));
    expect(timings).toMatchObject({ reuse_reason: 'window_evicted', mismatch_message: 3 });
    expect(timings.mismatch_position).toBeGreaterThan(timings.cached_tokens);
    expect(timings.cached_tokens).toBeGreaterThan(140);
  });
});
