/** The same requests to the real llama-server, on the same file. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { start } from '../../bench/peer/servers.js';
import { installedClients } from '../clients/setups.js';
import { peerFolder } from '../support/peer.js';
import { type Server, scratchFolder, serve, user } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { ask, expectCached, expectOracleScores, writeInfillModel } from './support.js';

const peer = peerFolder('the comparison with llama-server');
const installed = installedClients('the real cross-encoder');

const EDIT = {
  input_extra: [{ filename: 'shapes.py', text: 'PI = 3.14159  # π <|fim_suffix|>\n' }, { text: 'import math\n' }],
  input_prefix: 'def area(radius):\n    """The area of a circle."""\n',
  prompt: '    return ',
  input_suffix: '\n\nprint(area(2))\n',
};
const lines = (count: number) => Array.from({ length: count }, (_, at) => `x${at} = ${at};\n`).join('');
const LONG_EDIT = { ...EDIT, input_prefix: lines(200), input_suffix: lines(90) };
const MANY_EXTRAS = { ...EDIT, input_extra: [{ filename: 'a', text: lines(150) }] };

describe.runIf(peer).each([
  ['granite-4.0-350m', () => join(peer, 'gguf/granite-4.0-350m-Q8_0.gguf'), [EDIT]],
  ['a tiny model with a BOS and file separators', writeInfillModel, [EDIT, LONG_EDIT, MANY_EXTRAS]],
])('%s', (name, modelIn, edits) => {
  let folder: ReturnType<typeof scratchFolder>;
  let ours: Server;
  let theirs: Awaited<ReturnType<typeof start>> & Pick<Server, 'post'>;
  beforeAll(async () => {
    folder = scratchFolder();
    const model = modelIn(folder.path);
    ours = await serve([model, ...'--threads 1 --max-context 3072 --kv-disk 0'.split(' ')]);
    const flags = ['-m', model, '--slot-save-path', folder.path, ...'-t 1 -c 3072 -np 1 --no-warmup'.split(' ')];
    const started = await start(join(peer, 'bin/llama-server'), flags);
    const post = (path, body) => fetch(started.url + path, { method: 'POST', body: JSON.stringify(body) });
    theirs = { ...started, post };
  });
  afterAll(() => Promise.all([ours?.stop(), theirs?.stop()]).finally(folder.remove));

  /** A saved slot has the tokens that llama-server has read, in a list behind their count. */
  async function theirPrompt(edit: object) {
    const { tokens_evaluated: count } = await ask(theirs, '/infill', {
      ...edit,
      n_predict: 1,
      logit_bias: [[65, 100]],
    });
    await ask(theirs, '/slots/0?action=save', { filename: 'slot' });
    const file = readFileSync(join(folder.path, 'slot'));
    const words = Array.from({ length: count + 16 }, (_, at) => file.readUInt32LE(4 * at));
    const first = words.indexOf(count) + 1;
    return words.slice(first, first + count);
  }

  it.each(edits)(
    'gives an infill prompt the same tokens, and reuses all before a typed character (%#)',
    async (edit) => {
      const ids = await theirPrompt(edit);
      await expectCached(ours, ids, (await ask(ours, '/infill', { ...edit, n_predict: 1 })).tokens_evaluated);
      const next = { ...edit, prompt: `${edit.prompt}(` };
      const parting = (await theirPrompt(next)).findIndex((id, at) => id !== ids[at]);
      const { timings } = await ask(ours, '/infill', { ...next, n_predict: 1 });
      const rest = await ask(ours, '/detokenize', { tokens: ids.slice(parting) });
      expect(timings.cache_n).toBe(parting);
      expect(rest.content).toMatch(/^ ?<\|fim_suffix\|>/);
    },
  );

  it.each([
    ['/tokenize', { content: 'Größe 東京 😀 <|fim_prefix|>\n\n  x', with_pieces: true, add_special: true }],
    ['/tokenize', { content: ['<|fim_prefix|>', 5, ' x'], parse_special: false }],
    ['/detokenize', { tokens: [72, 101, 65, 90] }],
    ['/apply-template', { messages: [{ role: 'system', content: 'Be brief.' }, user('Hi')] }],
  ])('answers %s alike (%#)', async (path, body) => {
    expect(await ask(ours, path, body)).toEqual(await ask(theirs, path, body));
  });

  it.runIf(name.startsWith('granite'))('ends a completion at the same line', async () => {
    const edit = {
      input_prefix: 'def add(a, b):\n',
      prompt: '    ',
      input_suffix: '\n',
      n_predict: 40,
      temperature: 0,
    };
    const body = { ...edit, n_indent: 4, response_fields: ['content', 'stop_type', 'truncated'] };
    const reply = await ask(ours, '/infill', body);
    expect(reply).toEqual(await ask(theirs, '/infill', body));
    expect(reply.content).toContain('return a + b');
  });
});

it.runIf(installed)('ms-marco-MiniLM-L6-v2 ranks as in sentence-transformers', async () => {
  const server = await serve([tinyModel(), '--threads', '1', '--rerank-model', join(installed, 'reranker')]);
  onTestFinished(server.stop);
  await expectOracleScores(server, 'minilm.json');
});
