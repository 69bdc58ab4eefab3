/** Decides which sets of CPU kernels are compiled. native/device/cpu/kernel_sets.cpp picks among them at run time. */
import { closeSync, openSync, readSync } from 'node:fs';

const AVX2 = ['avx2', 'fma', 'f16c'];
/** The fastest first, with the flags of /proc/cpuinfo that each needs. A value of REKINDLE_CPU starts with its set. */
const SETS = {
  x64: {
    avx512: [...AVX2, 'avx512_vnni', 'avx512bw', 'avx512vl', 'avx512dq'],
    'avx-vnni': [...AVX2, 'avx_vnni'],
    avx2: AVX2,
  },
  arm64: { 'neon-i8mm': ['asimddp', 'i8mm'], 'neon-dotprod': ['asimddp'] },
};

export const allKernels = (arch = process.arch) => Object.keys(SETS[arch] ?? {});

/** Only the first processor's part, since the whole file takes long on a large machine. */
function readCpuInfo() {
  try {
    const [buffer, file] = [Buffer.alloc(8192), openSync('/proc/cpuinfo')];
    const size = readSync(file, buffer);
    closeSync(file);
    return buffer.toString('utf8', 0, size);
  } catch {
    return '';
  }
}

/** The set that the engine would run here. All of them if REKINDLE_KERNELS says so, or if the CPU is not recognised. */
export function neededKernels({ env = process.env, arch = process.arch, cpuInfo = readCpuInfo() } = {}) {
  const { REKINDLE_KERNELS: wish, REKINDLE_CPU: forced } = env;
  if (wish && wish !== 'all') throw new Error(`REKINDLE_KERNELS must be "all" or unset, not "${wish}"`);
  const flags = cpuInfo.match(/^(?:flags|Features)\s*:(.*)/m)?.[1].split(' ') ?? [];
  const runnable = allKernels(arch).filter((set) => SETS[arch][set].every((flag) => flags.includes(flag)));
  if (wish || runnable.length === 0) return allKernels(arch);
  return [runnable.find((set) => forced?.startsWith(set)) ?? runnable[0]];
}

/** The macros of native/device/cpu/built_sets.h that leave out every set but these. */
export function kernelMacros(kernels, arch = process.arch) {
  const others = allKernels(arch).filter((set) => !kernels.includes(set));
  return others.map((set) => `REKINDLE_${set.toUpperCase().replace('-', '_')}=0`);
}
