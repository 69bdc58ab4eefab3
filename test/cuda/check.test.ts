/** The check of a card, with stand-ins for the programs that it runs. */
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { installed } from '../../scripts/steps.mjs';
import { packageRoot } from '../../src/paths.js';
import { scratchFolder } from '../support/server/serve.js';

let folder: ReturnType<typeof scratchFolder>;
beforeEach(() => {
  folder = scratchFolder();
  program('nvidia-smi', 'echo "NVIDIA Stand-in, 8.6, 24576 MiB, 535.1"');
});
afterEach(() => folder.remove());

const program = (name: string, body: string) => folder.file(name, `#!/bin/sh\n${body}\n`, 0o755);

function check(stages: string, ...options: string[]) {
  const args = [`-DSTAGES=${stages}`, `-DFOLDER=${folder.path}`, ...options, '-P', 'native/test/cuda/check.cmake'];
  const env = { ...process.env, PATH: `${folder.path}:${process.env.PATH}` };
  const { status } = spawnSync('cmake', args, { cwd: packageRoot, env });
  return { status, report: readFileSync(join(folder.path, 'report.txt'), 'utf8') };
}

describe.skipIf(!installed('cmake'))('the check of a card', () => {
  test('goes on after a failure, and reports the card, each result and each figure', () => {
    const tests = '--list*) echo cuda_bad; echo cuda_good;; *cuda_bad) echo "FAIL cuda_bad: a[0]; wrong"; exit 1;;';
    program('rekindle_test', `case "$*" in ${tests} esac`);
    program('rekindle_bench', 'echo "  overlap $REKINDLE_CUDA_OVERLAP: 2.5 ms"');
    const { status, report } = check('tests,switches');
    expect(status).toBe(1);
    expect(report).toContain('NVIDIA Stand-in, 8.6, 24576 MiB, 535.1');
    expect(report).toMatch(/FAILED: cuda_bad \(1\)\n +FAIL cuda_bad.*wrong\npassed: cuda_good/);
    expect(report).toMatch(/OVERLAP=1 .*\n +overlap 1: 2.5 ms\n.*OVERLAP=0 .*\n +overlap 0: 2.5 ms/);
  });

  test('times both settings of every switch that the back end reads', () => {
    program('rekindle_bench', 'true');
    const switches = readFileSync(join(packageRoot, 'native/device/cuda/switches.cpp'), 'utf8').match(/REKINDLE_\w+/g);
    const timed = check('switches,placement').report.match(/REKINDLE_CUDA_\w+=./g);
    expect(new Set(timed)).toEqual(new Set(switches.flatMap((name) => [`${name}=1`, `${name}=0`])));
  });

  test('ends a stage at its time, passes over a model that is too large, and keeps earlier stages', () => {
    program('rekindle_bench', 'exec sleep 60');
    expect(check('speed', '-DSECONDS=2').status).toBe(1);
    program('rekindle_bench', 'echo "rekindle_bench: the model does not fit in memory" >&2; exit 1');
    const { status, report } = check('goals');
    expect(status).toBe(0);
    expect(report.match(/^UNFINISHED/gm)).toHaveLength(3);
    expect(report).toContain('skipped: the goals: the model does not fit');
    expect(report).toContain('== cpu: not run');
  });
});
