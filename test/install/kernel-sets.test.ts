/** Which kernels a build gets. The package here has the real scripts, and an engine that only lists its options. */
import { spawnSync } from 'node:child_process';
import { cpSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { allKernels, kernelMacros, neededKernels } from '../../scripts/kernel-sets.mjs';
import { COMMAND, installed } from '../../scripts/steps.mjs';
import { packageRoot } from '../../src/paths.js';
import { scratchFolders } from '../checkpoint/scratch.js';

const ZEN_3 = 'flags\t\t: fpu fma f16c avx2';
const ALDER_LAKE = `${ZEN_3} avx_vnni`;
const ZEN_5 = `${ALDER_LAKE} avx512f avx512dq avx512bw avx512vl avx512_vnni`;
const GRAVITON_2 = 'Features\t: fp asimd asimddp ssbs';
const GRAVITON_3 = `${GRAVITON_2} svei8mm i8mm bf16`;

it.each([
  ['x64', ZEN_3, {}, 'avx2'],
  ['x64', `${ZEN_3} avx512f avx512dq avx512bw avx512vl`, {}, 'avx2'],
  ['x64', ALDER_LAKE, {}, 'avx-vnni'],
  ['x64', ZEN_5, {}, 'avx512'],
  ['x64', ZEN_5, { REKINDLE_CPU: 'avx2' }, 'avx2'],
  ['x64', ZEN_5, { REKINDLE_CPU: 'avx-vnni' }, 'avx-vnni'],
  ['x64', ZEN_5, { REKINDLE_CPU: 'avx512-vnni-paired' }, 'avx512'],
  ['x64', ZEN_3, { REKINDLE_CPU: 'avx512-vnni' }, 'avx2'],
  ['x64', ZEN_3, { REKINDLE_KERNELS: 'all' }, 'avx512 avx-vnni avx2'],
  ['x64', '', {}, 'avx512 avx-vnni avx2'],
  ['arm64', GRAVITON_2, {}, 'neon-dotprod'],
  ['arm64', GRAVITON_3, {}, 'neon-i8mm'],
  ['arm64', GRAVITON_3, { REKINDLE_CPU: 'neon-dotprod' }, 'neon-dotprod'],
  ['riscv64', '', {}, ''],
])('%s with "%s" and %o needs "%s"', (arch, flags, env, sets) => {
  expect(neededKernels({ arch, env, cpuInfo: `processor\t: 0\n${flags}\n` }).join(' ')).toBe(sets);
});

it('refuses another value of REKINDLE_KERNELS', () => {
  expect(() => neededKernels({ env: { REKINDLE_KERNELS: 'avx2' } })).toThrow('must be "all" or unset, not "avx2"');
});

it('knows the very sets that the engine can leave out', () => {
  const header = readFileSync(join(packageRoot, 'native/device/cpu/built_sets.h'), 'utf8');
  const macros = [...header.matchAll(/^#ifndef (\w+)/gm)].map(([, name]) => `${name}=0`);
  expect([...kernelMacros([], 'x64'), ...kernelMacros([], 'arm64')]).toEqual(macros);
});

describe.skipIf(!installed('cmake') || !allKernels().includes('avx2'))('an installed package', () => {
  const scratch = scratchFolders();

  it('builds for its CPU, and adds the kernels of another when it meets one', { timeout: 120_000 }, () => {
    const folder = scratch({
      'package.json': readFileSync(join(packageRoot, 'package.json')),
      'CMakeLists.txt': `cmake_minimum_required(VERSION 3.18)
        project(stand_in NONE)
        list(FILTER REKINDLE_KERNEL_MACROS INCLUDE REGEX .)
        file(WRITE \${CMAKE_BINARY_DIR}/Release/rekindle.node "\${REKINDLE_KERNEL_MACROS}")
        add_custom_target(rekindle)`,
      [COMMAND]: "process.stdout.write(require('fs').readFileSync('build/Release/rekindle.node'))",
      'other-cpu.cjs': `const fs = require('fs'), { openSync } = fs;
        fs.writeFileSync('cpuinfo', process.env.CPU_INFO);
        fs.openSync = (path, ...rest) => openSync(path === '/proc/cpuinfo' ? 'cpuinfo' : path, ...rest);
        require('module').syncBuiltinESMExports();`,
    });
    cpSync(join(packageRoot, 'scripts'), join(folder, 'scripts'), { recursive: true });
    symlinkSync(join(packageRoot, 'node_modules'), join(folder, 'node_modules'));
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('REKINDLE_'));
    const doctor = (CPU_INFO: string, env = {}) =>
      spawnSync(process.execPath, ['-r', './other-cpu.cjs', 'scripts/rekindle.mjs', 'doctor'], {
        cwd: folder,
        env: { ...Object.fromEntries(inherited), CPU_INFO, ...env },
        encoding: 'utf8',
      });
    const building = (sets: string) => expect.stringContaining(`for ${sets}, without CUDA: REKINDLE_CUDA turns it off`);

    const first = 'REKINDLE_AVX_VNNI=0;REKINDLE_AVX2=0';
    expect(doctor(ZEN_5, { REKINDLE_CUDA: '0' })).toMatchObject({ stdout: first, stderr: building('avx512') });
    expect(doctor(ZEN_3, { CXX: 'none' })).toMatchObject({
      stdout: first,
      stderr: expect.stringContaining('going on without the avx2 kernels, since no C++ compiler was found'),
    });
    expect(doctor(ZEN_5)).toMatchObject({ stdout: first, stderr: '' });
    expect(doctor(ZEN_3)).toMatchObject({ stdout: 'REKINDLE_AVX_VNNI=0', stderr: building('avx512, avx2') });
    expect(doctor(ZEN_5, { REKINDLE_CPU: 'avx2' })).toMatchObject({ status: 0, stderr: '' });
    expect(doctor(ZEN_5, { REKINDLE_CPU: 'avx-vnni' })).toMatchObject({
      stdout: '',
      stderr: building('avx512, avx-vnni, avx2'),
    });
  });
});
