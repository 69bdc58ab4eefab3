/** The checks of compiled code must be able to fail. `npm run test:cuda` runs them on nvcc's real output. */
import { expect, test } from 'vitest';
import { lostPrefetches, ptxFaults, spills } from './compiled-code.mjs';

test('a spill fails only a kernel of one-token steps', () => {
  const entry = (name: string, bytes: number) => `Function properties for ${name}\n    ${bytes} bytes stack frame\n`;
  const report = entry('matmul_kernel_NarrowILi1E', 8) + entry('matmul_kernel_Wide', 64);
  expect(spills(report, 0)).toEqual([expect.stringMatching(/NarrowILi1E .* 8 bytes/)]);
  expect(spills(report, 16)).toEqual([]);
  expect(spills('', 0)).toHaveLength(1);
});

test.each([
  ['ld.global.L1::no_allocate.v4.u32 {%r1}, [%rd1]; mul.rn.f32 %f1, %f2, %f3; mul.lo.s32 %r1, %r2, 4;', 0],
  ['ld.global.nc.f32 %f1, [%rd1];', 1],
  ['add.f32 %f1, %f2, %f3;', 1],
])('%s has %i faults', (ptx, count) => {
  expect(ptxFaults(ptx)).toHaveLength(count);
});

test('a load of weights must come before its wait', () => {
  const kernel = (second: string) =>
    `\n.text._Z13matmul_kernel:\n@P0 BRA x;\nACQBULK;\n.L_x_1:\nLDG.E.NA.128 R4;\nACQBULK;\nLDG.E.NA.128 R8;\n@P0 BRA (.L_x_1);\n${second}`;
  expect(lostPrefetches(kernel('LDG.E.NA.128 R4;\nACQBULK;'))).toEqual([]);
  expect(lostPrefetches(kernel('ACQBULK;\nLDG.E.NA.128 R4;'))).toEqual([expect.stringMatching(/only 1 of its 3/)]);
});
