import { status } from '@grpc/grpc-js';
import { beforeAll, describe, expect, it } from 'vitest';
import { Closing_Finish, type ModelFacts, Refusal_Kind } from '../../proto/generated/worker.js';
import { tinyModel } from '../support/tiny-model.js';
import { literal, promptOf, template, tokenIds } from './segments.js';
import { type SpawnedWorker, startWorker } from './spawned-worker.js';

const CONTEXT = 256;
const hello = promptOf(template('<|im_start|>user\n'), literal('Héllo 😀'), template('<|im_end|>\n'));
const idsOf = (tokens: { id: number }[]) => tokens.map((token) => token.id);
const textOf = (tokens: { text: string }[]) => tokens.map((token) => token.text).join('');

let worker: SpawnedWorker;
let facts: ModelFacts;
let stopId: number;

beforeAll(async () => {
  worker = await startWorker(tinyModel({ context: 512 }), ['--max_context', String(CONTEXT)]);
  facts = await worker.describe();
  stopId = facts.stopTokenIds[0] as number;
});

async function idOf(text: string): Promise<number> {
  const { echoed } = await worker.generate({ prompt: promptOf(literal(text)), echo: true, maxTokens: 0 });
  return echoed[0]?.id as number;
}

it('describes the model', () => {
  expect(facts).toMatchObject({ maxContext: CONTEXT, trainedContext: 512, eosToken: '<|im_end|>' });
  expect(facts.chatTemplate).toContain('<|im_start|>');
  expect(facts.device).toMatch(/^cpu/);
  const end = facts.addedTokens.find((token) => token.text === '<|im_end|>');
  expect(end?.control).toBe(true);
  expect(facts.stopTokenIds).toContain(end?.id);
});

it('counts tokens, past the context too', async () => {
  const count = async (...segments: Parameters<typeof promptOf>) =>
    (await worker.countTokens(promptOf(...segments))).tokens;
  expect(await count()).toBe(0);
  expect(await count(template('<|im_end|>'.repeat(1000)))).toBe(1000);
  expect(await count(literal('<|im_end|>'))).toBeGreaterThan(1);
  await expect(count(tokenIds([facts.tokenCount]))).rejects.toMatchObject({ code: status.INVALID_ARGUMENT });
});

describe('a generation', () => {
  it('is an admission, pieces and one closing record', async () => {
    const { kinds, admission, tokens, closing } = await worker.generate({
      prompt: hello,
      maxTokens: 12,
      ignoreEos: true,
    });
    const { tokens: promptTokens } = await worker.countTokens(hello);
    expect(kinds.join(' ')).toMatch(/^admission( piece)+ closing$/);
    expect(admission).toEqual({ promptTokens });
    expect(tokens).toHaveLength(12);
    expect(closing).toMatchObject({ finish: Closing_Finish.LENGTH, promptTokens, completionTokens: 12 });
    expect(closing?.generatedIds).toEqual(idsOf(tokens));
  });

  it.each([undefined, 2 ** 32 - 1])('fills the context with max_tokens %s', async (maxTokens) => {
    const { closing } = await worker.generate({ prompt: promptOf(tokenIds([5, 6, 7])), maxTokens, ignoreEos: true });
    expect(closing).toMatchObject({ finish: Closing_Finish.LENGTH, completionTokens: CONTEXT - 3 });
  });

  it('counts the token that ends the turn, and does not send it', async () => {
    const { kinds, closing } = await worker.generate({ prompt: hello, sampling: { logitBias: { [stopId]: 100 } } });
    expect(kinds).toEqual(['admission', 'closing']);
    expect(closing).toMatchObject({ finish: Closing_Finish.STOP, stopTokenId: stopId, completionTokens: 1 });
  });

  it('sends that token as a control token under ignore_eos', async () => {
    const sampling = { logitBias: { [stopId]: 100 } };
    const { tokens } = await worker.generate({ prompt: hello, sampling, ignoreEos: true, maxTokens: 2 });
    const text = facts.addedTokens.find((token) => token.id === stopId)?.text;
    expect(tokens).toMatchObject(Array(2).fill({ id: stopId, text, control: true }));
  });

  it('ends with a replacement character if it stops inside one', async () => {
    const sampling = { logitBias: { [await idOf('😀')]: 100 } };
    const { tokens, closing } = await worker.generate({ prompt: hello, sampling, maxTokens: 1 });
    expect([textOf(tokens), closing?.trailingText]).toEqual(['', '\ufffd']);
  });

  it('repeats with its seed, alone or beside others', async () => {
    const sample = async (seed: string) => {
      const sampling = { seed, temperature: 5, topP: 1 };
      return idsOf((await worker.generate({ prompt: hello, sampling, maxTokens: 16, ignoreEos: true })).tokens);
    };
    const alone = await sample('18446744073709551615');
    const [same, other] = await Promise.all([sample('-1'), sample('1')]);
    expect(same).toEqual(alone);
    expect(other).not.toEqual(alone);
  });

  it.each([0, 3])('gives log-probabilities with %i alternatives', async (topLogprobs) => {
    const { tokens } = await worker.generate({ prompt: hello, topLogprobs, maxTokens: 4, ignoreEos: true });
    expect(tokens).toHaveLength(4);
    for (const { id, chosen, alternatives } of tokens) {
      expect(chosen?.id).toBe(id);
      expect(chosen?.logprob).toBeLessThanOrEqual(0);
      expect(chosen?.bytes.length).toBeGreaterThan(0);
      expect(alternatives).toHaveLength(topLogprobs);
      if (topLogprobs > 0) expect(alternatives[0]).toEqual(chosen);
    }
  });

  it('echoes its prompt', async () => {
    const { echoed, tokens } = await worker.generate({ prompt: hello, echo: true, maxTokens: 2, ignoreEos: true });
    expect(textOf(echoed)).toBe('<|im_start|>user\nHéllo 😀<|im_end|>\n');
    expect(textOf(echoed.filter((token) => token.control))).toBe('<|im_start|><|im_end|>');
    expect(tokens).toHaveLength(2);
  });

  it('scores an echoed token as it did when it generated it', async () => {
    const { tokens } = await worker.generate({ prompt: hello, topLogprobs: 2, maxTokens: 5, ignoreEos: true });
    const prompt = promptOf(...hello.segments, tokenIds(idsOf(tokens)));
    const { echoed, closing } = await worker.generate({ prompt, echo: true, topLogprobs: 2, maxTokens: 0 });
    expect(echoed).toHaveLength(closing?.promptTokens as number);
    expect(echoed.findLastIndex((token) => !token.chosen)).toBe(0);
    expect(echoed.slice(-5)).toEqual(tokens);
    expect(closing).toMatchObject({ completionTokens: 0, cachedTokens: 0, generatedIds: [] });
  });

  it.each([false, true])('follows a grammar to its end, with ignore_eos %s', async (ignoreEos) => {
    const grammar = JSON.stringify({ type: 'structural_tag', format: { type: 'regex', pattern: 'é(yes|no)[0-9]{3}' } });
    const { tokens, closing } = await worker.generate({ prompt: hello, grammar, ignoreEos });
    expect(textOf(tokens)).toMatch(/^é(yes|no)\d{3}$/);
    expect(closing?.finish).toBe(Closing_Finish.STOP);
  });
});

describe('a refusal', () => {
  const { INVALID_PROMPT, CONTEXT_EXCEEDED, INVALID_LOGIT_BIAS, INVALID_GRAMMAR } = Refusal_Kind;

  it.each([
    ['no prompt', { prompt: undefined }, INVALID_PROMPT, 'empty'],
    ['empty segments', { prompt: promptOf(literal(''), tokenIds([])) }, INVALID_PROMPT, 'empty'],
    ['an unknown id', { prompt: promptOf(tokenIds([1, 999_999])) }, INVALID_PROMPT, '999999'],
    ['a bias on an unknown id', { sampling: { logitBias: { 999999: 1 } } }, INVALID_LOGIT_BIAS, '999999'],
    ['a bias that is no number', { sampling: { logitBias: { 1: Number.NaN } } }, INVALID_LOGIT_BIAS, 'NaN'],
    ['a broken grammar', { grammar: '{"type":' }, INVALID_GRAMMAR, ''],
  ])('is all that %s gets', async (_, request, kind, cause) => {
    const { kinds, refusal } = await worker.generate({ prompt: hello, ...request });
    expect(kinds).toEqual(['refusal']);
    expect(refusal).toMatchObject({ kind, message: expect.stringContaining(cause) });
  });

  it('comes exactly when the prompt leaves no room', async () => {
    const ofLength = (length: number) => worker.generate({ prompt: promptOf(tokenIds(Array(length).fill(9))) });
    expect((await ofLength(CONTEXT - 1)).closing?.completionTokens).toBe(1);
    const { refusal } = await ofLength(CONTEXT);
    expect(refusal).toMatchObject({ kind: CONTEXT_EXCEEDED, promptTokens: CONTEXT });
    expect(refusal?.message).toContain(`maximum context length is ${CONTEXT} tokens`);
  });

  it('meets a prompt of 60 MB', async () => {
    const { refusal } = await worker.generate({ prompt: promptOf(literal('some words. '.repeat(5_000_000))) });
    expect(refusal).toMatchObject({ kind: CONTEXT_EXCEEDED, message: expect.stringContaining('at least') });
  });

  it.each([
    [{ topLogprobs: 21 }, 'top_logprobs'],
    [{ sampling: { seed: '0x1' } }, 'seed'],
    [{ sampling: { temperature: Number.NaN } }, 'temperature'],
    [{ sampling: { topP: 2 } }, 'top_p'],
  ])('is a status for %j, which breaks the contract', async (request, field) => {
    const error = { code: status.INVALID_ARGUMENT, details: expect.stringContaining(field) };
    await expect(worker.generate({ prompt: hello, ...request })).rejects.toMatchObject(error);
  });
});
