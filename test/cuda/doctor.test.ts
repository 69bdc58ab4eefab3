/** `rekindle doctor`, and an addon without CUDA on machines that a stand-in driver describes. */
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { launch, scratchFolder } from '../support/server/serve.js';
import { tinyModel } from '../support/tiny-model.js';
import { ownAddon } from './addons.js';

describe.skipIf(!ownAddon)('the built addon', () => {
  test('reports the device, its memory and the check', async () => {
    const { status, stdout } = await launch(['doctor', '--device', 'cpu']).exited;
    expect(status).toBe(0);
    expect(stdout).toEqual([
      expect.stringMatching(/^Device: cpu/i),
      expect.stringMatching(/^Memory: \d+\.\d GiB free/),
      expect.stringMatching(/^Check: +[1-9]\d+ cases agree with the plain reference \(\d+ ms\)$/),
    ]);
  });
});

describe.skipIf(!ownAddon || readFileSync(ownAddon).includes('matmul_kernel'))('built without CUDA', () => {
  let folder: ReturnType<typeof scratchFolder>;
  const on = (card: string, args: string[]) =>
    launch(args, { LD_LIBRARY_PATH: folder.path, STAND_IN_CARD: card }).exited;
  const usable = '0 8 9 13000';

  beforeAll(() => {
    folder = scratchFolder();
    const source = join(packageRoot, 'test/cuda/driver-stand-in.cpp');
    execFileSync(process.env.CXX ?? 'c++', ['-shared', '-fPIC', source, '-o', join(folder.path, 'libcuda.so.1')]);
  });
  afterAll(() => folder.remove());

  test.each([
    ['100 0 0 13000', 'no GPU: the NVIDIA driver finds no card'],
    ['0 7 5 13000', 'the GPU is too old: Stand-in has compute capability 7.5, and 8.0 is needed'],
    ['0 8 6 11080', 'the NVIDIA driver is too old: it supports CUDA 11.8, and 12.0 is needed'],
  ])('with the card "%s", cuda fails and auto takes the CPU', async (card, reason) => {
    expect(await on(card, ['doctor', '--device', 'cuda'])).toMatchObject({
      status: 1,
      stderr: [`rekindle: ${reason}`],
    });
    const { status, stdout } = await on(card, ['doctor']);
    expect([status, stdout[1]]).toEqual([0, `Note:   running on the CPU: ${reason}`]);
  });

  test('a usable GPU stops the server with what to install, unless the CPU is asked for', async () => {
    const { status, stderr } = await on(usable, ['serve', '--port', '0', '--model-path', tinyModel()]);
    expect(status).toBe(1);
    expect(stderr.at(-1)).toMatch(
      /usable GPU, Stand-in \(compute capability 8.9.*install the CUDA toolkit.*--device cpu/,
    );
    expect((await on(usable, ['doctor', '--device', 'cpu'])).status).toBe(0);
  });
});
