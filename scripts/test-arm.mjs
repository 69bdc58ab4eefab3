/** `npm run test:arm [-- WORD...]`. Cross-compiles the native tests for 64-bit Arm, and runs them under qemu. */
import { execFileSync } from 'node:child_process';
import { buildTargets, UNITY } from './build.mjs';
import { installed, main, root, run, say } from './steps.mjs';

const FOLDER = '.cache/arm';
const COMPILER = 'aarch64-linux-gnu-g++';
const QEMU = 'qemu-aarch64';
/** The table of cases, and the tests of equal bits. */
const KERNEL_TESTS = ['device_agrees', 'the_same_bits'];
/** Code outside the kernels whose results could depend on the architecture. */
const HOST_TESTS = ['thread_pool', 'halves_', 'small_types', 'conversions_', 'digest_', 'sampler_', 'engine_restores'];
/** Each refuses the instructions that it lacks. The last has pages of 64 KiB, as some Arm servers do. */
const MACHINES = [
  { qemu: ['-cpu', 'neoverse-n1'], kernels: 'neon-dotprod', tests: KERNEL_TESTS },
  { qemu: ['-cpu', 'max'], kernels: 'neon-i8mm', tests: [...KERNEL_TESTS, 'bits_of_plain_ones'] },
  { qemu: ['-cpu', 'cortex-a72', '-p', '65536'], kernels: 'portable', tests: HOST_TESTS },
];
const TINY_BENCH = '--device cpu --shape tiny --layers 1 --depths 32 --widths 1 --prefill 0 --steps 1';

function build() {
  say('the native tests for Arm');
  const cross = ['-DCMAKE_SYSTEM_NAME=Linux', '-DCMAKE_SYSTEM_PROCESSOR=aarch64', `-DCMAKE_CXX_COMPILER=${COMPILER}`];
  // A static program needs no Arm libraries at run time.
  run('cmake', ['-S', '.', '-B', FOLDER, ...cross, '-DCMAKE_EXE_LINKER_FLAGS=-static', UNITY], { quiet: true });
  buildTargets(FOLDER, 'rekindle_test', 'rekindle_bench');
}

function testOn({ qemu, kernels, tests }, words) {
  const options = { cwd: root, env: { ...process.env, REKINDLE_CPU: '' } };
  const report = String(execFileSync(QEMU, [...qemu, `${FOLDER}/rekindle_bench`, ...TINY_BENCH.split(' ')], options));
  if (!report.includes(`cpu (${kernels},`)) throw new Error(`${qemu.join(' ')} should run ${kernels}, not:\n${report}`);
  say(`${qemu.join(' ')} runs ${kernels}`);
  run(QEMU, [...qemu, `${FOLDER}/rekindle_test`, ...(words.length > 0 ? words : tests)], options);
}

await main(() => {
  if (!['cmake', COMPILER, QEMU].every(installed)) {
    return say('SKIPPING the Arm tests: on Debian or Ubuntu, "apt install cmake g++-aarch64-linux-gnu qemu-user"');
  }
  build();
  for (const machine of MACHINES) testOn(machine, process.argv.slice(2));
});
