import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { peerFolder, runOracle } from '../support/peer.js';

const peer = peerFolder('the digests of the gguf package');

test.skipIf(!peer)(
  'the digests that the engine is held to are those of the gguf package',
  async () => {
    const source = readFileSync(join(packageRoot, 'native/test/weight_types_test.cpp'), 'utf8');
    const held = [...source.matchAll(/\{"(\w+)", (0x\w{8})\}/g)].map(([, type, digest]) => [type, digest]);
    expect(held).toHaveLength(15);
    const fresh = await runOracle(
      peer as string,
      'dequantize.py',
      held.map(([type]) => type),
    );
    expect(JSON.parse(fresh)).toEqual(Object.fromEntries(held));
  },
  120_000,
);
