/** GGUF files that llama.cpp's own tools made, so that the conventions are not only our reading of them. */
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { llamaCpp } from '../../bench/peer/servers.js';
import { openCheckpoint } from '../../src/checkpoint/open.js';
import { scratchFolders } from '../checkpoint/scratch.js';
import { cudaAddon } from '../cuda/addons.js';
import { peerFolder, runOracle } from '../support/peer.js';
import { tinyModel } from '../support/tiny-model.js';
import { expertCases, formatsOf, networkCases, realProbe, tinyProbe } from './cases.js';
import { errorAgainst, expectRoundedRealModel, read, readExactly, tolerances, withEngine } from './engine.js';

const peer = peerFolder("the files of llama.cpp's converter") ?? '';

describe.skipIf(!peer)("llama.cpp's converter", () => {
  const cases = { ...networkCases, ...expertCases };
  // It writes no window for the dense Qwen families.
  const names = Object.keys(cases).filter(
    (name) => !/^qwen.*window/.test(name) && formatsOf(cases[name]).includes('gguf'),
  );
  const scratch = scratchFolders();
  let folder: string;
  const converted = (name: string) => join(folder, `${names.indexOf(name)}.gguf`);

  beforeAll(async () => {
    folder = scratch();
    const jobs = [
      ...names.map((name) => [
        tinyModel(cases[name]),
        '--outfile',
        converted(name),
        ...(cases[name].textOnly ? ['--no-mtp'] : []),
      ]),
      [tinyModel(networkCases.qwen2), '--outfile', join(folder, 'parts.gguf'), '--split-max-tensors', '10'],
    ];
    await runOracle(peer, 'convert.py', [join(peer, 'source')], JSON.stringify(jobs));
  });

  test.each(names)('%s has the rope and the special tokens of its folder', (name) => {
    const [gguf, source] = [converted(name), tinyModel(cases[name])].map((path) => openCheckpoint(path));
    const { tokenCount, bosId, eosId, addBos, chatTemplate } = source;
    // A GGUF's other stop tokens are found by spelling, and the tiny vocabulary spells only ChatML's.
    const stopTokenIds = /^(muse|gpt-oss|granite)/.test(name) ? [eosId] : source.stopTokenIds;
    expect(gguf).toMatchObject({ tokenCount, bosId, eosId, addBos, stopTokenIds, chatTemplate });
    const [found, wanted] = [gguf, source].map(({ spec }) =>
      spec.layers.flatMap(({ mixer }) => mixer.rope?.frequencies ?? []),
    );
    expect(found.map((frequency, pair) => frequency / wanted[pair])).toEqual(wanted.map(() => expect.closeTo(1, 5)));
  });

  test.each(names)('%s agrees with transformers', async (name) => {
    expect(errorAgainst(name, await readExactly(converted(name), tinyProbe))).toBeLessThan(tolerances.float);
  });

  test.skipIf(!cudaAddon).each(names.filter((name) => !/^(llama|qwen\d( |$))/.test(name)))(
    '%s agrees on CUDA',
    async (name) => {
      vi.stubEnv('REKINDLE_ADDON', cudaAddon);
      onTestFinished(() => void vi.unstubAllEnvs());
      const error = errorAgainst(name, await read(openCheckpoint(converted(name)), tinyProbe, { device: 'cuda' }));
      expect(error).toBeLessThan(cases[name].expertType ? tolerances.roundedWeights : tolerances.float);
    },
  );

  test.each(names.filter((name) => /^qwen3(\.5|-next)/.test(name)))(
    '%s agrees with llama.cpp on the same file',
    async (name) => {
      const server = await llamaCpp(join(peer, 'bin'), ['-fa', 'off']).start({
        model: converted(name),
        threads: 1,
        slots: 1,
        context: 256,
      });
      onTestFinished(() => server.stop());
      // The bias changes no reported value. It chooses a whole character, without which none are reported.
      const body = JSON.stringify({ prompt: tinyProbe.tokens, n_predict: 1, n_probs: 20, logit_bias: [[97, 100]] });
      const reply = await (await fetch(`${server.url}/completion`, { method: 'POST', body })).json();
      const theirs = reply.completion_probabilities[0].top_logprobs;
      const { tokens } = await withEngine(openCheckpoint(converted(name)), {}, (generate) =>
        generate(tinyProbe.tokens),
      );
      // llama.cpp's softmax also covers the embedding's spare rows.
      const [{ logits }] = tokens;
      const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
      expect(theirs).toHaveLength(20);
      expect(Math.max(...theirs.map(({ id, logprob }) => Math.abs(logits[id] - total - logprob)))).toBeLessThan(0.01);
    },
  );

  test('a model in parts agrees with transformers', async () => {
    const checkpoint = openCheckpoint(join(folder, 'parts-00001-of-00003.gguf'));
    expect(errorAgainst('qwen2', await read(checkpoint, tinyProbe))).toBeLessThan(tolerances.float);
  });

  const readReal = (quant: string) =>
    read(openCheckpoint(join(peer, 'gguf', `SmolLM2-135M-Instruct-${quant}.gguf`)), realProbe);

  test('SmolLM2-135M in F16 agrees with transformers', async () => {
    expect(errorAgainst('SmolLM2-135M', await readReal('F16'))).toBeLessThan(tolerances.float);
  });

  test('SmolLM2-135M in Q8_0 agrees with transformers', async () => {
    expectRoundedRealModel('SmolLM2-135M', await readReal('Q8_0'));
  });
});
