import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import type { Server } from '../support/server/serve.js';
import { encodeGguf } from '../support/tiny/encode.js';
import { tinyGguf } from '../support/tiny/network.js';
import { tinyTokens, writeFiles } from '../support/tiny-model.js';

const INFILL_TOKENS = ['<|fim_prefix|>', '<|fim_suffix|>', '<|fim_middle|>', '<|repo_name|>', '<|file_sep|>'];
export const [PRE, SUF, MID, REP, SEP] = INFILL_TOKENS.map((_, at) => tinyTokens.length + at);

/** A tiny model that wants a BOS, and has infill tokens in the place of its padding. */
export function writeInfillModel(folder: string) {
  const { metadata, tensors } = tinyGguf({ format: 'gguf', context: 3072, type: 'F32' });
  const types = metadata['tokenizer.ggml.token_type'].map((type, id) => (id < PRE ? type : 3));
  const keys = {
    'tokenizer.ggml.tokens': [...tinyTokens, ...INFILL_TOKENS],
    'tokenizer.ggml.token_type': Int32Array.from(types),
    'tokenizer.ggml.add_bos_token': true,
    // A whole number would be written as an integer, which llama.cpp refuses here.
    'llama.rope.freq_base': 10_000.5,
  };
  writeFiles(folder, { 'infill.gguf': encodeGguf({ metadata: { ...metadata, ...keys }, tensors }) });
  return join(folder, 'infill.gguf');
}

/** The body of a reply that must be a 200. */
export async function ask(server: Pick<Server, 'post'>, path: string, body: object) {
  const response = await server.post(path, body);
  expect(response.status, await response.clone().text()).toBe(200);
  return response.json();
}

/** The engine says "equal" only of a prompt that its cache holds token for token. */
export async function expectCached(server: Server, ids: number[], promptTokens: number) {
  const { timings } = await ask(server, '/v1/completions', { prompt: ids, max_tokens: 1 });
  expect([promptTokens, timings.prefill_tokens, timings.reuse_reason]).toEqual([ids.length, 1, 'equal']);
}

/** `fixture` is from test/oracles/rerank.py, whose long texts are these. */
export async function expectOracleScores(server: Server, fixture: string) {
  const expected = JSON.parse(readFileSync(join(packageRoot, 'test/fixtures/rerank', fixture), 'utf8'));
  const { query, documents } = expected;
  const repeated = (length: number, sentence: (number: number) => string) =>
    Array.from({ length }, (_, number) => sentence(number)).join(' ');
  const [longDocument, longQuery] = [
    repeated(120, (number) => `Room ${number} serves hot tea.`),
    repeated(101, (number) => `Is room ${number} warm?`),
  ];
  const close = (score: number) => expect.toSatisfy((actual) => Math.abs(actual / score - 1) < 2e-5, `near ${score}`);

  const reply = await ask(server, '/v1/rerank', { query, documents });
  const ranked = [...expected.scores.entries()].sort((a, b) => b[1] - a[1]);
  expect(reply.results).toEqual(ranked.map(([index, score]) => ({ index, relevance_score: close(score) })));
  expect(reply.usage).toEqual({ prompt_tokens: expected.tokens, total_tokens: expected.tokens });
  for (const [each, score] of [
    [query, expected.cutDocument],
    [longQuery, expected.cutBoth],
  ]) {
    const body = { query: each, documents: [longDocument], truncate_prompt_tokens: -1 };
    expect((await ask(server, '/v1/rerank', body)).results).toEqual([{ index: 0, relevance_score: close(score) }]);
  }
  return reply;
}
