/**
 * Counts the instructions that the Q4_K product executes on Arm, beside llama.cpp's repacked kernels.
 * Usage, after `npm run test:arm`: node dist/bench/arm/count.js LLAMA_CPP_SOURCE
 */
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { packageRoot } from '../../src/paths.js';

/** As in loop.cpp. */
const WEIGHTS = 32 * 2048;
const TOKENS = [1, 2, 3, 4, 8, 16, 64];
const MACHINES = [
  { name: 'sdot', cpu: 'neoverse-n1', features: '+dotprod', layout: '8x4' },
  { name: 'i8mm', cpu: 'max', features: '+dotprod+i8mm', layout: '8x8' },
];

const [source] = process.argv.slice(2);
if (!source) throw new Error("name the folder of llama.cpp's source");
const ggml = resolve(source, 'ggml');
const folder = mkdtempSync(join(tmpdir(), 'rekindle-count-'));

function compile(name: string, args: string[]): string {
  const program = join(folder, name);
  const flags = ['-O3', '-DNDEBUG', '-std=c++20', '-static', '-ffunction-sections', '-Wl,--gc-sections'];
  execFileSync('aarch64-linux-gnu-g++', [...flags, 'bench/arm/loop.cpp', ...args, '-o', program], { cwd: packageRoot });
  return program;
}

/** qemu logs a line for each instruction. A run without the product takes off the program's start and end. */
function perWeight(program: string, cpu: string, tokens: number): number {
  const log = join(folder, 'trace');
  const executed = (calls: number): number => {
    const trace = ['-cpu', cpu, '-singlestep', '-d', 'exec,nochain', '-D', log];
    execFileSync('qemu-aarch64', [...trace, program, String(tokens), String(calls)]);
    return readFileSync(log, 'latin1').match(/^Trace/gm)?.length ?? Number.NaN;
  };
  return (executed(1) - executed(0)) / WEIGHTS / tokens;
}

try {
  const ours = compile('ours', ['-Inative', '.cache/arm/librekindle_core.a']);
  for (const { name, cpu, features, layout } of MACHINES) {
    const peer = compile(name, [
      `-march=armv8.2-a${features}`,
      `-DPEER_GEMV=ggml_gemv_q4_K_${layout}_q8_K`,
      `-DPEER_GEMM=ggml_gemm_q4_K_${layout}_q8_K`,
      ...['include', 'src', 'src/ggml-cpu'].map((path) => `-I${join(ggml, path)}`),
      join(ggml, 'src/ggml-cpu/arch/arm/repack.cpp'),
    ]);
    for (const tokens of TOKENS) {
      const [own, other] = [ours, peer].map((program) => perWeight(program, cpu, tokens).toFixed(3));
      console.log(`${name}, ${tokens} at once: ${own} for each weight and token; llama.cpp ${other}`);
    }
  }
} finally {
  rmSync(folder, { recursive: true });
}
