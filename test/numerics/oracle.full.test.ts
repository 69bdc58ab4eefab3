/** Checks the committed expected values against transformers. With REKINDLE_UPDATE=1 it rewrites them. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { peerFolder, runOracle } from '../support/peer.js';
import { realModel } from '../support/real-model.js';
import { tinyModel } from '../support/tiny-model.js';
import {
  expectedPath,
  expertCases,
  loadQuantizations,
  networkCases,
  type Reading,
  realProbe,
  tinyProbe,
  typeCases,
} from './cases.js';

const peer = peerFolder('the transformers oracle');
const real = peer && (await realModel());

test.skipIf(!real)('the expected values are what transformers computes', { timeout: 600_000 }, async () => {
  const jobs = [
    ...Object.entries({ ...networkCases, ...expertCases }).map(([name, options]) => ({
      name,
      folder: tinyModel(options),
      ...tinyProbe,
    })),
    ...Object.entries(typeCases).map(([name, options]) => ({
      name,
      folder: tinyModel({ ...options, format: 'folder', type: 'BF16' }),
      gguf: tinyModel(options),
      ...tinyProbe,
    })),
    ...loadQuantizations.map((quantize) => ({
      name: `qwen2 in ${quantize}`,
      folder: tinyModel(networkCases.qwen2),
      quantize,
      ...tinyProbe,
    })),
    { name: 'SmolLM2-135M', folder: real, ...realProbe },
    { name: 'SmolLM2-135M in q8_0', folder: real, quantize: 'q8_0', ...realProbe },
  ];
  const fresh: Record<string, Reading> = JSON.parse(
    await runOracle(peer as string, 'logits.py', [], JSON.stringify(jobs)),
  );
  if (process.env.REKINDLE_UPDATE) {
    const lines = Object.entries(fresh).map(([name, reading]) => `${JSON.stringify(name)}: ${JSON.stringify(reading)}`);
    writeFileSync(expectedPath, `{\n${lines.join(',\n')}\n}\n`);
  }
  const close = (values: number[]) => values.map((value) => expect.closeTo(value, 2));
  const committed: Record<string, Reading> = JSON.parse(readFileSync(expectedPath, 'utf8'));
  expect(Object.keys(committed)).toEqual(Object.keys(fresh));
  for (const [name, { logits, logprobs }] of Object.entries(fresh)) {
    expect(committed[name], name).toEqual({ logits: logits.map(close), logprobs: close(logprobs) });
  }
});
